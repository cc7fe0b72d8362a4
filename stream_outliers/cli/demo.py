"""`demo`: the whole product, on real data that river ships or on a generated story."""

import importlib
import itertools
import logging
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
from stream_outliers.cli.signals import stop_on_signal
from stream_outliers.cli.stories.story import Story
from stream_outliers.formats.events import VectorEvent
from stream_outliers.formats.messages import Messages
from stream_outliers.pipeline.output import Output
from stream_outliers.pipeline.pipeline import Pipeline
from stream_outliers.web.monitor import Monitor
from stream_outliers.web.server import serve

log = logging.getLogger(__name__)

STORIES = ("shuttle", "network", "metrics", "raters")
_BEAT = 0.1  # seconds
_TALLY_ROWS = 2000


@click.command(epilog="Example: stream-outliers demo network")
@click.argument("name", type=click.Choice(STORIES), default="shuttle")
@click.option("--listen", metavar="HOST:PORT", help="Where to serve the page and metrics.  [default: 127.0.0.1:9464]")
@click.option("--brokers", metavar="HOST:PORT", help="Go through this Kafka, in new topics named demo-*.")
@click.option("--feed", metavar="TOPIC", help="Only send the story to this topic, for a daemon of your own.")
@click.option(
    "--rate", metavar="N", type=click.IntRange(1, 10**6), help="Steps a second.  [default: 100 for shuttle, else 1]"
)
@click.option(
    "--rows", metavar="N", type=click.IntRange(1), help="Stop after this many steps.  [default: go on until stopped]"
)
def command(
    name: str, listen: str | None, brokers: str | None, feed: str | None, rate: int | None, rows: int | None
) -> None:
    """Stream a story through the pipeline, and show what it catches, here and on the live page.

    \b
    shuttle  real sensor readings with labelled anomalies, a row a step (the default)
    network  generated flows, with injected attacks
    metrics  generated Prometheus samples, with injected incidents
    raters   generated ratings, with injected rings of accounts
    """
    story: Story = importlib.import_module(f"{__package__}.stories.{name}").story()
    flags = {"web.listen": listen, "kafka.brokers": brokers, "kafka.topic": feed or f"demo-{uuid.uuid4().hex[:8]}"}
    # One sender keeps each model's records in one partition, so there is nothing to re-key.
    config = load_config(None, {**story.settings, **flags, "kafka.rekey": False}, story.connector)
    audience, stop = Audience(config, story), stop_on_signal()
    batches = _paced(story, audience, rate or story.rate, rows, stop)
    log.info("%s Ctrl-C stops.", story.caption)
    if feed:
        from stream_outliers.kafka.sending import send_values

        send_values(config.kafka, config.pipeline, batches)
        return
    with threadpool_limits(1), serve(audience, config.web.listen) as url:
        log.info("the live page is at %s/, with metrics at %s/metrics", url, url)
        if brokers:
            _through_kafka(config, batches, audience, stop)
        else:
            _directly(config, batches, audience)
    audience.tally()


class Audience(Monitor):
    """Feeds the endpoints, prints the events, and sets what was caught against what is known to be there."""

    def __init__(self, config: Config, story: Story) -> None:
        super().__init__(config.web)
        self.caption = story.caption
        self._story, self._display, self._truth = story, Display(), np.array(story.truth, bool)
        self._seen = self._flagged = self._anomalous = self._caught = self._injected = 0

    def announce(self, incident: str, when: float) -> None:
        self._injected += 1
        news = f"injected at {time.strftime('%H:%M:%S', time.gmtime(when))} UTC: {incident}"
        self.caption = f"{self._story.caption} Last {news}."
        log.info("%s", news)

    def record(self, log: str, output: Output) -> None:
        super().record(log, output)
        # An injected incident is told better by its episode than by each of its flags.
        self._display.show([e for e in output.events if len(self._truth) or not isinstance(e, VectorEvent)])
        before = self._seen
        for scored in output.scored if len(self._truth) else ():
            truth = self._truth[scored.offsets % len(self._truth)] & ~np.isnan(scored.score)
            self._seen += len(truth)
            self._flagged += int(scored.outlier.sum())
            self._anomalous += int(truth.sum())
            self._caught += int((truth & scored.outlier).sum())
            self.caption = f"{self._story.caption} So far, {self._score()}."
        if self._seen // _TALLY_ROWS > before // _TALLY_ROWS:
            self.tally()

    def tally(self) -> None:
        log.info("%s", self._score())

    def _score(self) -> str:
        if not len(self._truth):
            return f"incidents injected: {self._injected}; episodes opened: {self.counts.get('episodes', 0):.0f}"
        caught = f"caught {self._caught:,} of the {self._anomalous:,} labelled anomalies since the warm-up"
        recall, precision = self._caught / max(self._anomalous, 1), self._caught / max(self._flagged, 1)
        others = f"flagged {self._flagged - self._caught:,} other rows"
        return f"{self._seen:,} rows: {caught} (recall {recall:.0%}), and {others} (precision {precision:.0%})"


def _paced(
    story: Story, audience: Audience, rate: int, rows: int | None, stop: threading.Event
) -> Iterator[list[bytes]]:
    first_time, start, incident = int(time.time()) - story.past, time.monotonic(), None
    steps, sent = enumerate(itertools.islice(story.steps(first_time), rows)), 0
    while batch := list(itertools.islice(steps, min(100, story.past - sent) if sent < story.past else -(-rate // 10))):
        if stop.wait(max(0.0, start + (sent - story.past) / rate - time.monotonic())):
            return
        for number, step in batch:
            if step.injected and step.injected != incident:
                audience.announce(step.injected, first_time + number)
            incident = step.injected
        sent += len(batch)
        yield [value for _, step in batch for value in step.values]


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
            sent = first + send_values(config.kafka, config.pipeline, batches)
            while audience.counts.get("messages", 0) < sent and not stop.wait(_BEAT):
                pass
        finally:
            stop.set()

    first = send_values(config.kafka, config.pipeline, [next(batches, [])])  # creates the topic
    log.info("the rows go to the topic %s, and the alerts to %s", config.kafka.topic, config.kafka.alerts)
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(send)
        try:
            run_worker(config.kafka, config.pipeline, audience, stop)
        finally:
            stop.set()
        sending.result()
