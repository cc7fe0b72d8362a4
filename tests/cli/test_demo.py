import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

DEMO = [str(Path(sys.executable).with_name("stream-outliers")), "demo", "--listen", "127.0.0.1:0"]


def caught(errors):
    found = re.findall(r"caught ([\d,]+) of the ([\d,]+)", errors)[-1]
    return [int(number.replace(",", "")) for number in found]


def test_it_serves_and_shows_what_it_catches_until_stopped():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*DEMO, "--rate", "2000"], **pipes) as process:
        try:
            url = next(found[0] for line in process.stderr if (found := re.search(r"http://\S+/metrics", line)))
            next(event for event in map(json.loads, process.stdout) if event.get("row", 0) > 2000)
            with urlopen(url) as page:
                assert re.search(r"(?m)^stream_outliers_outliers_total\S* [1-9]", page.read().decode())
        finally:
            process.terminate()
        hits, anomalies = caught(process.communicate()[1])
    assert process.returncode == 0
    assert hits > anomalies / 2
