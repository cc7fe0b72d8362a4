"""Every speed table, each from a process of its own: python -m benchmarks.speed [DATA_FOLDER]"""

import subprocess
import sys

OTHER_WIDTH = ["daemon", "--only", "arrays", "--drivers", "confluent-kafka", "--scale", "0.2", "--features"]

if __name__ == "__main__":
    data, widths = sys.argv[1:], [[*OTHER_WIDTH, features] for features in ("10", "1000", "10000")]
    tables = ["library", *data], ["sketch"], ["files", *data], ["daemon", *data], *widths, ["latency"], ["scaling"]
    for module, *arguments in tables:
        subprocess.run([sys.executable, "-m", f"benchmarks.speed.{module}", *arguments], check=True)
        print(flush=True)
    subprocess.run([sys.executable, "-m", "benchmarks.papers", "--only", "speed"], check=True)
