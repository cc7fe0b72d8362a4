"""What the runs on a real broker share: a stream with injected outliers, worker processes, and both sides' events."""

import json
import math
import signal
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import msgspec
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from deploy.kafka.broker import free_ports
from stream_outliers.formats.events import encode_event
from stream_outliers.kafka.cluster import Cluster
from stream_outliers.kafka.control import GroupControl
from stream_outliers.kafka.drivers.base import Partition, Record
from stream_outliers.kafka.store import SnapshotStore
from stream_outliers.kafka.worker import run_worker
from stream_outliers.pipeline.dump import replay
from stream_outliers.pipeline.settings import PipelineSettings
from stream_outliers.web.monitor import Monitor

COMMAND = [sys.executable, "-c", "from stream_outliers.cli.main import main; main()"]


class Stream:
    """Rank 3 with noise. The share `spikes` of the rows has an injected spike."""

    def __init__(self, features=12, seed=0, spikes=0.005):
        self._spikes = spikes
        self._random = np.random.default_rng(seed)
        self._basis = self._random.normal(size=(3, features))

    def rows(self, count):
        random, features = self._random, self._basis.shape[1]
        rows = random.normal(size=(count, 3)) @ self._basis + 0.05 * random.normal(size=(count, features))
        spiked = np.flatnonzero(random.random(count) < self._spikes)
        rows[spiked, random.integers(features, size=len(spiked))] += 5
        return rows.round(4)

    def values(self, count, **fields):
        """JSON arrays, or with `fields`, flat objects that hold those too."""
        rows = self.rows(count).tolist()
        if fields:
            rows = [fields | {f"f{column}": value for column, value in enumerate(row)} for row in rows]
        return [msgspec.json.encode(row) for row in rows]


def wait_until(condition, what, seconds=180, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(pause)
    return result


def write_config(path, **tables):
    def toml(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items() if v is not None) + "}"
        return json.dumps(value)

    path.write_text("".join(f"{name} = {toml(msgspec.to_builtins(table))}\n" for name, table in tables.items()))
    return path


class WorkerProcess:
    """`stream-outliers run`, with its log in a file."""

    def __init__(self, folder, command=COMMAND, **tables):
        (port,) = free_ports(1)
        self.url = f"http://127.0.0.1:{port}"
        handle = tempfile.mkdtemp(prefix="worker-", dir=folder)
        self.log = Path(handle) / "log"
        config = write_config(Path(handle) / "config.toml", **tables)
        with self.log.open("wb") as log:
            flags = ["--listen", f"127.0.0.1:{port}", "--stop-seconds", "150"]
            self.process = subprocess.Popen([*command, "run", config, *flags], stderr=log)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)

    def get(self, path):
        """The body, or None unless the answer is 200."""
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                self.url + path, timeout=60
            ) as reply:
                return reply.read().decode()
        except OSError:
            if self.process.poll() is not None:
                raise RuntimeError(
                    f"the worker ended with {self.process.returncode}:\n{self.log.read_text()}"
                ) from None
            return None

    def metric(self, name):
        families = text_string_to_metric_families(self.get("/metrics") or "")
        return sum(sample.value for family in families for sample in family.samples if sample.name == name)

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(180)


class Watched(Monitor):
    running = None

    def wait(self, condition, what="the worker", seconds=180):
        wait_until(lambda: (self.running.done() and self.running.result()) or condition(), what, seconds)

    def reaches(self, seconds=180, **counts):
        def reached():
            with self.lock:  # so that all else of the same batch has been noted too
                return all(self.counts.get(name, 0) >= least for name, least in counts.items())

        self.wait(reached, str(counts), seconds)


@contextmanager
def worker(kafka, monitor=None, **tables):
    """On a thread, which starts far sooner than a process."""
    monitor, stop = monitor or Watched(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        monitor.running = pool.submit(run_worker, kafka, msgspec.convert(tables, PipelineSettings), monitor, stop)
        try:
            monitor.wait(lambda: monitor.ready)
            yield monitor
        finally:
            stop.set()
        monitor.running.result()


class Probe(Cluster):
    """A cluster as seen from outside the workers."""

    def create_input(self, partitions=1, replicas=1):
        quorum = {"min.insync.replicas": "2"} if replicas > 2 else {}
        self.admin.create(self.settings.topic, partitions, quorum, replicas=replicas)
        width = self.existing(self.settings.topic).partitions
        self.offsets([Partition(self.settings.topic, number) for number in range(width)], "end")
        return self

    def produce(self, values, partition=0, key=None):
        self._producer.send(self.settings.topic, [Record(key, value, partition) for value in values]).wait(300)

    def values(self, topic):
        return [value for each in self.partitions(topic) for messages in self.read(each) for value in messages.values]

    def alerts(self):
        return [json.loads(value) for value in self.values(self.settings.alerts)]

    def saved_everything(self):
        """Has every partition a snapshot at its end?"""
        if not self.describe(self.settings.state):
            return False
        for topic in dict.fromkeys([self.settings.topic, self.settings.log]):
            if not (logs := self.partitions(topic)):
                return False
            for log, end in self.offsets(logs, "end").items():
                restored = SnapshotStore(self, log).load(dict)
                if (restored.position if restored else 0) < end:
                    return False
        return True

    def replayed(self):
        """The events that `scan` finds in a dump of each log, and its counts."""
        control, events, counts = GroupControl(self, PipelineSettings()), [], Counter()
        for number in control.partitions():
            with tempfile.NamedTemporaryFile(suffix=".dump") as file:
                control.dump(number, file)
                file.flush()
                for output in replay(file.name):
                    events += [json.loads(encode_event(event)) for event in output.events]
                    counts += output.counts
        return events, counts


def compare(alerts, expected):
    """Ids that were lost, that were invented, and whose copies say something else than `scan` does."""
    wanted = {event["id"]: event for event in expected}
    got = {event["id"] for event in alerts}
    altered = {event["id"] for event in alerts if event["id"] in wanted and not _agree(event, wanted[event["id"]])}
    return {"lost": sorted(wanted.keys() - got), "invented": sorted(got - wanted.keys()), "altered": sorted(altered)}


def _agree(event, other):
    same = all(event.get(field) == other.get(field) for field in ("type", "key", "row", "time", "model", "count"))
    return same and math.isclose(event.get("score") or 0, other.get("score") or 0, rel_tol=1e-3)
