import json
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from river.datasets import Shuttle

from stream_outliers import Detector
from tests.kafka.fixtures import broker  # noqa: F401
from tests.kafka.harness import cli
from tests.pipeline.logs import START
from tests.web.tools import PATIENT, get

DEMO = [str(Path(sys.executable).with_name("stream-outliers")), "demo", "--listen", "127.0.0.1:0"]


def assert_tally(errors):
    """The last tally is what a bare detector finds in that many rows. Returns the rows, recall and precision."""
    found = re.findall(r"([\d,]+) rows: caught ([\d,]+) of .* flagged ([\d,]+) other", errors)[-1]
    rows, hits, others = (int(number.replace(",", "")) for number in found)
    data = np.resize(np.loadtxt(Shuttle().path, delimiter=",", skiprows=1), (rows, 10))
    truth = data[Detector(false_alarm_rate=0.07).process(data[:, :-1]).outlier, -1]
    assert (hits, others) == (truth.sum(), (truth == 0).sum())
    return rows, hits / data[256:, -1].sum(), hits / max(hits + others, 1)


def test_it_serves_and_shows_what_it_catches_until_stopped():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*DEMO, "--rate", "2000"], **pipes) as process:
        try:
            url = next(found[0] for line in process.stderr if (found := re.search(r"http://\S+/metrics", line)))
            next(event for event in map(json.loads, process.stdout) if event.get("row", 0) > 300)
            assert re.search(r"(?m)^stream_outliers_outliers_total\S* [1-9]", get(url)[1])
        finally:
            process.terminate()
        errors = process.communicate()[1]
    assert process.returncode == 0
    assert_tally(errors)


@pytest.mark.xdist_group("kafka")
def test_it_goes_through_kafka(broker):  # noqa: F811
    arguments = ["--brokers", broker.address, "--rate", "5000", "--rows", "3000"]
    done = subprocess.run([*DEMO, *arguments], capture_output=True, text=True, timeout=300, env=os.environ | PATIENT)
    assert done.returncode == 0, done.stderr
    rows, recall, precision = assert_tally(done.stderr)
    # With 7% anomalous and 7% false alarms, precision is near a half.
    assert rows == 3000 and recall > 0.5 and precision > 1 / 3
    assert json.loads(done.stdout.splitlines()[0])["id"].startswith("demo-")


@pytest.mark.parametrize(
    ("story", "culprits"),
    [
        ("network", ["10.0.1.2", "203.0.113.66", "10.0.2.17"]),
        ("metrics", ["payment_calls", "cache_hits", "db_latency_ms"]),
        ("raters", ["film-311", "film-204", "film-457"]),
    ],
)
def test_a_storys_incidents_are_called_injected_and_their_culprits_named(story, culprits, monkeypatch):
    monkeypatch.setattr("stream_outliers.cli.demo.stop_on_signal", threading.Event)
    # Stories are dated by the wall clock, and a stall of a second or two would close their windows early.
    stopped = vars(time) | {"time": lambda: START, "time_ns": lambda: int(START) * 10**9}
    monkeypatch.setattr("stream_outliers.cli.demo.time", SimpleNamespace(**stopped))
    done = cli(None, "demo", story, "--listen", "127.0.0.1:0", "--rows", 870, "--rate", 1000)
    episodes = [event for event in map(json.loads, done.stdout.splitlines()) if event["type"] == "episode"]
    named = " ".join(part["feature"] for event in episodes for part in event["features"][:2])
    assert [culprit for culprit in culprits if culprit not in named] == []
    assert done.exit_code == 0 and len(re.findall("(?m)^injected at ", done.stderr)) == 3
