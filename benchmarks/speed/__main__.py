"""Every speed table, each from a process of its own: python -m benchmarks.speed [DATA_FOLDER]"""

import subprocess
import sys

if __name__ == "__main__":
    for module, *arguments in (["library", *sys.argv[1:]], ["sketch"], ["files"], ["daemon"], ["latency"], ["scaling"]):
        subprocess.run([sys.executable, "-m", f"benchmarks.speed.{module}", *arguments], check=True)
        print(flush=True)
    subprocess.run([sys.executable, "-m", "benchmarks.papers", "--only", "speed"], check=True)
