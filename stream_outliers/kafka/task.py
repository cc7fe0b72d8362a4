"""The work on one partition, from taking it over to handing it on: its position and its checkpoints."""

import logging
import time
from abc import ABC, abstractmethod
from concurrent.futures import Future

from stream_outliers.errors import UserError
from stream_outliers.formats.messages import Messages
from stream_outliers.kafka.drivers.base import Partition, Receipt
from stream_outliers.kafka.entries import Begin, Release
from stream_outliers.kafka.layout import MOVE_ON
from stream_outliers.kafka.session import Session
from stream_outliers.kafka.store import SnapshotStore
from stream_outliers.pipeline.output import ModelStatus, Snapshot

logger = logging.getLogger(__name__)

# Large state is saved less often, so that one partition writes no more than this on average.
STATE_BYTES_PER_SECOND = 2e6
LEAST_GROWTH = 100  # of a log's part of the journal, before it is summed up


class Task(ABC):
    position: int  # the next offset to read

    def __init__(self, session: Session, log: Partition, epoch: int) -> None:
        self.session = session
        self.log = log
        self.name = str(log)
        self.epoch = epoch
        self.history = session.journal.logs[log]
        # An earlier owner may have judged, and sent alerts for, anything below the horizon.
        inherited = self.history.inherited_horizon
        self.horizon = session.cluster.offset(log, "end") if inherited is None else inherited
        self.store = SnapshotStore(session.cluster, log, epoch)
        self.unsaved = False
        self._saving: Future[int] | None = None
        self._saved_at = time.monotonic()
        self._last_size = 0

    @abstractmethod
    def handle(self, messages: Messages) -> None: ...

    @abstractmethod
    def snapshot(self) -> Snapshot: ...

    def statuses(self) -> list[ModelStatus]:
        return []

    def needless_pins(self) -> int:
        """How many of the oldest the journal may forget."""
        return 0

    @property
    def fenced(self) -> bool:
        return self.history.epoch != self.epoch

    def begin(self, offset: int | None = None) -> Begin:
        """Starts the log's history. Where and how is saved first, so that a crash repeats the same start."""
        cluster, journal = self.session.cluster, self.session.journal
        if offset is None:
            # All that a partition holds is news if it was added after the group began.
            original = self.log.topic == cluster.settings.topic and self.log.number < journal.first_width(
                self.log.topic
            )
            offset = cluster.offset(self.log, "end" if original and cluster.settings.start == "latest" else "start")
        begin = Begin(self.log, self.epoch, offset, self.session.settings)
        journal.append(begin)
        return begin

    def feed(self, messages: Messages) -> None:
        self.handle(messages)
        self.advance(int(messages.offsets[-1]) + 1)

    def advance(self, position: int) -> None:
        if position > self.position:
            self.position, self.unsaved = position, True

    def keep_within(self, start: int, end: int) -> None:
        """Moves a position that the partition no longer holds."""
        if self.position < start:
            logger.error("retention removed %d offsets of %s before they were read", start - self.position, self.log)
            self.session.observer.count("expired_records", start - self.position)
            self.advance(start)
        elif self.position > end:
            raise UserError(
                f"{self.log} was cut back to offset {end}, before the saved position {self.position}: {MOVE_ON}"
            )

    def upkeep(self, end: int) -> None:
        """Called about twice a second, with the end of the partition."""
        if self._saving and self._saving.done():
            self._finish_checkpoint()
        pause = max(self.session.cluster.settings.checkpoint_seconds, self._last_size / STATE_BYTES_PER_SECOND)
        # A snapshot waits for its models' refits, and alerts would wait with it.
        pause *= 2 if self.session.refits.busy else 1
        if self.unsaved and not self._saving and time.monotonic() - self._saved_at >= pause:
            self._start_checkpoint()
        if self.history.growth > max(LEAST_GROWTH, len(self.history.pins) // 2):
            self.session.journal.sum_up(self.log, self.epoch, self.needless_pins())

    def checkpoint_now(self) -> None:
        self._finish_checkpoint()
        self._start_checkpoint()
        self._finish_checkpoint()

    def release(self) -> Release:
        self._finish_checkpoint()
        if self.unsaved:
            self.checkpoint_now()
        return Release(self.log, self.epoch, max(self.horizon, self.position))

    def _start_checkpoint(self) -> None:
        receipts = self.session.outbox.receipts()
        self._saving = self.session.checkpoints.submit(self._save, receipts, self.snapshot(), self.position)
        self._saved_at, self.unsaved = time.monotonic(), False

    def _save(self, receipts: list[Receipt], snapshot: Snapshot, position: int) -> int:
        """The steps of a checkpoint, in the order that the guarantees rest on. It runs beside scoring."""
        for receipt in receipts:
            receipt.wait(self.session.cluster.timeout)
        size = self.store.save(position, snapshot.parts, snapshot.names)
        self.session.membership.commit(self.log, position)
        return size

    def _finish_checkpoint(self) -> None:
        if self._saving:
            self._last_size = self._saving.result()
            self._saving = None
            self.session.observer.count("checkpoints")
            self.session.observer.count("checkpoint_bytes", self._last_size)
