"""The worker: it takes the partitions that its group gives it, feeds them to their tasks, and hands them on."""

import gc
import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

from threadpoolctl import threadpool_limits

from stream_outliers.kafka import topics
from stream_outliers.kafka.batching import gather
from stream_outliers.kafka.cluster import Cluster
from stream_outliers.kafka.drivers.base import BrokerError, OutOfRangeError, Partition
from stream_outliers.kafka.intake import Intake
from stream_outliers.kafka.journal import Journal
from stream_outliers.kafka.layout import watch_topics
from stream_outliers.kafka.membership import Membership
from stream_outliers.kafka.observer import Observer
from stream_outliers.kafka.outbox import Outbox
from stream_outliers.kafka.pacing import PacedReader
from stream_outliers.kafka.refits import Refits
from stream_outliers.kafka.rekeying import Rekeying
from stream_outliers.kafka.scoring import Scoring
from stream_outliers.kafka.session import Session
from stream_outliers.kafka.settings import KafkaSettings
from stream_outliers.kafka.task import Task
from stream_outliers.pipeline.settings import PipelineSettings

logger = logging.getLogger(__name__)

REVIEW_SECONDS = 0.5
HANDOVER_SHARE = 1 / 3  # of a session


@contextmanager
def tuned_process() -> Iterator[None]:
    """One BLAS thread suits small matrices. A batch's short-lived objects hold no cycles, and are not worth a sweep."""
    thresholds = gc.get_threshold()
    gc.set_threshold(10_000)
    try:
        with threadpool_limits(1):
            yield
    finally:
        gc.set_threshold(*thresholds)


def run_worker(
    kafka: KafkaSettings,
    settings: PipelineSettings,
    observer: Observer,
    stop: threading.Event,
    on_start: Callable[[], None] = lambda: None,
) -> None:
    """Works until `stop` is set. A cluster that is away at the start is an error; later it is waited for.

    An outage is handled as a crash is: all that was not saved is dropped, and done again from the last checkpoint.
    """
    started = False
    while not stop.is_set():
        observer.beat(ready=False)
        try:
            with _connect(kafka, settings, observer) as session, closing(Worker(session)) as worker:
                if not started:
                    started = True
                    on_start()
                worker.run(stop)
        except BrokerError as error:
            if not started:
                raise
            then = "stopping unsaved: the next start goes on" if stop.is_set() else "work will resume"
            logger.warning("%s; %s from the last checkpoint", str(error), then)
            observer.beat(ready=False)
            observer.count("reconnects")
            stop.wait(1)
        gc.collect()  # the clients' callbacks form cycles, which hold their buffers


@contextmanager
def _connect(kafka: KafkaSettings, settings: PipelineSettings, observer: Observer) -> Iterator[Session]:
    intake = Intake(kafka)
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster(kafka))
        for need in topics.needs(cluster, grouped=settings.grouped):
            topics.provide(cluster, need)
        logger.info(
            "reading %s at %s as group %s with %s; alerts go to %s",
            *(kafka.topic, kafka.brokers, kafka.group_id, cluster.driver.name, kafka.alerts),
        )
        yield Session(
            settings,
            observer,
            cluster,
            Journal(cluster),
            stack.enter_context(closing(Membership(cluster.driver, sorted({kafka.topic, kafka.log})))),
            intake,
            Outbox(cluster, {kafka.alerts, kafka.dead_letters, kafka.log} - {kafka.topic}),
            refits=stack.enter_context(Refits()),
            checkpoints=stack.enter_context(ThreadPoolExecutor(1, "checkpoint")),
        )


class Worker:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._kafka = session.cluster.settings
        self._reader = PacedReader(session, session.cluster.new_reader())
        self._tasks: dict[Partition, Task] = {}
        self._assigned: frozenset[Partition] | None = None
        self._awaited: dict[Partition, float] = {}  # since when we have waited for each one's last owner
        self._ends: dict[Partition, int] = {}
        self._reviewed = self._measured = 0.0
        self._models = 0
        session.refits.on_submit = self._show_life
        self._measure_topics()

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            backlog = sum(max(0, self._ends.get(log, 0) - task.position) for log, task in self._tasks.items())
            try:
                batches = gather(self._reader, 0.05, self._models, backlog)
            except OutOfRangeError:
                self._seek()
                continue
            # After the poll, so that a worker which was frozen learns of its successor before it judges anything new.
            due = time.monotonic() - self._reviewed > REVIEW_SECONDS
            due = due or self._session.membership.assigned() != self._assigned
            if due and self._review():
                self._seek()
                continue
            for log, messages in self._reader.abreast(batches, self._ends):
                self._tasks[log].feed(messages)
            if due:
                self._upkeep()
        self._session.observer.beat(ready=False)
        self._release(list(self._tasks))
        logger.info("stopped; all work is saved")

    def close(self) -> None:
        for task in self._tasks.values():
            self._session.observer.forget(task.name)
        self._tasks.clear()  # the caller may hold on to this worker for as long as the outage lasts

    def _review(self) -> bool:
        """Brings the tasks in line with the journal and the group. True if they changed."""
        session, before = self._session, dict(self._tasks)
        self._reviewed = time.monotonic()
        self._assigned = session.membership.assigned()
        assigned = self._assigned or frozenset()
        self._ends = session.cluster.offsets([session.journal.partition, *self._tasks], "end")
        session.journal.catch_up(self._ends[session.journal.partition])
        for log in [log for log, task in self._tasks.items() if task.fenced]:
            logger.warning("%s was taken over by another worker, which goes on from its last checkpoint", log)
            session.observer.forget(self._tasks.pop(log).name)
        self._release([log for log in self._tasks if log not in assigned])
        self._adopt(assigned - self._tasks.keys())
        self._show_life()
        return self._tasks != before

    def _show_life(self) -> None:
        self._session.membership.show_life()
        self._session.observer.beat(ready=self._assigned is not None and not self._awaited)

    def _release(self, logs: list[Partition]) -> None:
        if logs:
            self._session.journal.append(*[self._tasks[log].release() for log in logs])
        for log in logs:
            self._session.observer.forget(self._tasks.pop(log).name)
            logger.info("%s: saved and handed on", log)

    def _adopt(self, wanted: frozenset[Partition]) -> None:
        """The last owner gets a moment to save, which spares a replay and its duplicate alerts."""
        journal, now = self._session.journal, time.monotonic()
        self._awaited = {log: self._awaited.get(log, now) for log in sorted(wanted)}
        grace = self._kafka.session_seconds * HANDOVER_SHARE
        free = [log for log, since in self._awaited.items() if not journal.logs[log].owned or now - since > grace]
        claimed = journal.claim(free) if free else {}
        if any(journal.logs[log].inherited_horizon is None for log in claimed):
            # An owner that is still alive reads on until its next review. The new horizon must lie past all of that.
            time.sleep(REVIEW_SECONDS)
        for log, epoch in claimed.items():
            kind = Scoring if log.topic == self._kafka.log else Rekeying
            self._tasks[log] = kind(self._session, log, epoch)
            del self._awaited[log]
            self._session.observer.beat(ready=False)

    def _seek(self) -> None:
        if self._tasks:
            starts, ends = (self._session.cluster.offsets(list(self._tasks), edge) for edge in ("start", "end"))
            for log, task in self._tasks.items():
                task.keep_within(starts[log], ends[log])
        self._reader.seek({log: task.position for log, task in self._tasks.items()})

    def _upkeep(self) -> None:
        self._models = 0
        for log, task in self._tasks.items():
            task.advance(min(self._reader.position(log), self._ends[log]))
            task.upkeep(self._ends[log])
            statuses = task.statuses()
            self._session.observer.report(task.name, statuses, max(0, self._ends[log] - task.position))
            self._models += len(statuses)
        if time.monotonic() - self._measured > self._kafka.session_seconds:
            self._measure_topics()

    def _measure_topics(self) -> None:
        self._measured = time.monotonic()
        watch_topics(self._session)
