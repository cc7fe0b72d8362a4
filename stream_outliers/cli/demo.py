"""`demo`: the whole product on real, labelled data that river ships."""

import itertools
import logging
import signal
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import click
import numpy as np
from threadpoolctl import threadpool_limits

from stream_outliers.cli.display import Display
from stream_outliers.cli.settings import Config, load_config
from stream_outliers.features.records import Floats
from stream_outliers.formats.files import FileReader
from stream_outliers.formats.messages import Messages
from stream_outliers.formats.sending import encode_vectors
from stream_outliers.formats.source import open_source
from stream_outliers.pipeline.output import Output
from stream_outliers.pipeline.pipeline import Pipeline
from stream_outliers.web.monitor import Monitor
from stream_outliers.web.server import serve

log = logging.getLogger(__name__)

_BEAT = 0.1  # seconds between batches
_TALLY_ROWS = 2000


@click.command(epilog="Example: stream-outliers demo --listen 127.0.0.1:9464")
@click.option("--listen", metavar="HOST:PORT", help="Where to serve metrics and health.  [default: 127.0.0.1:9464]")
@click.option("--brokers", metavar="HOST:PORT", help="Go through this Kafka, in new topics named demo-*.")
@click.option("--rate", type=click.IntRange(10, 10**6), default=100, show_default=True, help="Rows a second.")
@click.option("--rows", type=click.IntRange(1), help="Stop after this many rows.  [default: go on until stopped]")
def command(listen: str | None, brokers: str | None, rate: int, rows: int | None) -> None:
    """Stream the Statlog (Shuttle) sensor readings through the pipeline, and show what it catches.

    The data is real and labelled: about 7% of its rows are anomalous. The model never sees the labels.
    """
    flags = {"web.listen": listen, "kafka.brokers": brokers, "kafka.topic": f"demo-{uuid.uuid4().hex[:8]}"}
    config = load_config(None, flags)
    values, labels = shuttle(config)
    audience, stop = Audience(config, labels, rows), threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    with threadpool_limits(1), serve(audience, config.web.listen) as url:
        log.info("streaming the Shuttle sensor readings at %d rows a second; Ctrl-C stops", rate)
        log.info(
            "metrics are at %s/metrics; the first %d rows are the warm-up", url.rstrip("/"), config.detector.warmup
        )
        batches = _paced(values, rate, rows, stop)
        if brokers:
            _through_kafka(config, batches, audience, stop)
        else:
            _directly(config, batches, audience)
    audience.tally()


def shuttle(config: Config) -> tuple[list[bytes], Floats]:
    from river.datasets import Shuttle

    with open_source(Shuttle().path) as source:
        source.name = "Shuttle"
        reader = FileReader(config.input, config.limits, label="anomaly")
        runs = [run for produced in reader.read(source) for run in produced.runs]
    values = [value for run in runs for value in encode_vectors(run, config.input)]
    return values, np.concatenate([run.labels for run in runs if run.labels is not None])


class Audience(Monitor):
    """Feeds the endpoints, prints the events, and counts how many flags the labels agree with."""

    def __init__(self, config: Config, labels: Floats, rows: int | None) -> None:
        super().__init__(config.web)
        self.done = threading.Event()
        self._display, self._truth, self._last_row = Display(), labels > 0, rows
        self._seen = self._flagged = self._anomalous = self._caught = 0

    def record(self, log: str, output: Output) -> None:
        super().record(log, output)
        self._display.show(output.events)
        before = self._seen
        for scored in output.scored:
            truth = self._truth[scored.offsets % len(self._truth)] & ~np.isnan(scored.score)
            self._seen += len(truth)
            self._flagged += int(scored.outlier.sum())
            self._anomalous += int(truth.sum())
            self._caught += int((truth & scored.outlier).sum())
        if self._last_row is not None and self._seen >= self._last_row:
            self.done.set()
        elif self._seen // _TALLY_ROWS > before // _TALLY_ROWS:
            self.tally()

    def tally(self) -> None:
        caught = f"caught {self._caught:,} of the {self._anomalous:,} labelled anomalies since the warm-up"
        log.info(f"{self._seen:,} rows: {caught}, and flagged {self._flagged - self._caught:,} other rows")


def _paced(values: list[bytes], rate: int, rows: int | None, stop: threading.Event) -> Iterator[list[bytes]]:
    """The data set, over and over."""
    stream, start, sent = itertools.islice(itertools.cycle(values), rows), time.monotonic(), 0
    while batch := list(itertools.islice(stream, round(rate * _BEAT))):
        if stop.wait(max(0.0, start + sent / rate - time.monotonic())):
            return
        sent += len(batch)
        yield batch


def _directly(config: Config, batches: Iterator[list[bytes]], audience: Audience) -> None:
    pipeline = Pipeline(config.pipeline, "demo")
    for batch in batches:
        offsets, now = pipeline.position + np.arange(len(batch)), np.full(len(batch), time.time_ns() // 10**6)
        audience.record("demo/0", pipeline.feed(Messages("demo", 0, offsets, now, [], [*batch])))
        audience.report("demo/0", pipeline.statuses(), lag=0)
        audience.beat(ready=True)


def _through_kafka(config: Config, batches: Iterator[list[bytes]], audience: Audience, stop: threading.Event) -> None:
    from stream_outliers.kafka.sending import send_values
    from stream_outliers.kafka.worker import run_worker

    def send() -> None:
        try:
            send_values(config.kafka, config.pipeline, batches)
            while not (audience.done.is_set() or stop.wait(_BEAT)):
                pass
        finally:
            stop.set()

    send_values(config.kafka, config.pipeline, [next(batches, [])])  # creates the topic
    log.info("the rows go to the topic %s, and the alerts to %s", config.kafka.topic, config.kafka.alerts)
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(send)
        try:
            run_worker(config.kafka, config.pipeline, audience, stop)
        finally:
            stop.set()
        sending.result()
