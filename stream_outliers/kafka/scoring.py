"""The task that runs a pipeline on a log, and pins to that log whatever acts on it from outside."""

import logging
import time
from bisect import bisect_left, bisect_right
from collections import deque
from functools import partial
from operator import attrgetter

from stream_outliers.errors import SnapshotError, UserError
from stream_outliers.formats.events import NoticeEvent
from stream_outliers.formats.messages import Messages
from stream_outliers.kafka.drivers.base import BrokerError, Partition
from stream_outliers.kafka.entries import Answer, Pin
from stream_outliers.kafka.journal import without_model
from stream_outliers.kafka.session import Session
from stream_outliers.kafka.task import Task
from stream_outliers.pipeline.commands import Command
from stream_outliers.pipeline.output import ModelStatus, Output, Snapshot
from stream_outliers.pipeline.pipeline import Pipeline

logger = logging.getLogger(__name__)

STATUSES_A_SECOND = 500  # with more models than this, the metrics on each are renewed less often
KEPT_PINS = 10_000  # for a dump, where retention never removes the log


class Scoring(Task):
    def __init__(self, session: Session, log: Partition, epoch: int) -> None:
        super().__init__(session, log, epoch)
        self._whole = True  # snapshots share no chunk with those of another owner
        self._last_message = self._listed_at = time.monotonic()
        self._statuses: list[ModelStatus] = []
        # How many pins each of the last snapshots holds. The newest may be unfinished, and two are kept.
        self._saved_pins = deque([0] * 3, maxlen=3)
        self._restore()
        for command in self.history.pins:
            if command.offset >= self.pipeline.position:
                self.pipeline.schedule(session.journal.with_model(log, command))
        session.observer.report(self.name, self.statuses())
        self._emit(self.pipeline.settle())
        if self.pipeline.settings != session.settings:
            # On a copy, so that settings which cannot be kept are refused now and not after the replay.
            Pipeline.restore(self.pipeline.snapshot(everything=True).parts).reconfigure(session.settings)
            logger.info("%s: the changed settings act from offset %d", log, max(self.position, self.horizon))
        self._steer()

    def _restore(self) -> None:
        begin, restore = self.history.begin, partial(Pipeline.restore, executor=self.session.refits)
        try:
            restored = self.store.load(restore, since_epoch=begin.epoch if begin else 0)
        except SnapshotError:
            if not any(each.action == "reset" and each.key is None for each in self.history.pending.values()):
                raise
            logger.warning("%s: giving up its damaged state, as `model reset` asked", self.log)
            restored, begin, self.horizon = None, self.begin(self.store.last_position), 0
        if restored:
            self.pipeline, self.position = restored.state, restored.position
            self.session.observer.count("damaged_snapshots", restored.passed_over)
            logger.info("%s: resuming from its snapshot at offset %d", self.log, self.position)
        else:
            begin = begin or self.begin()
            self.pipeline = Pipeline(begin.settings, *self.log, executor=self.session.refits)
            self.position = begin.offset
            logger.info("%s: starting new models at offset %d", self.log, self.position)

    def handle(self, messages: Messages) -> None:
        self._emit(self.pipeline.feed(self.session.intake.prepare(messages)), messages)
        self._last_message = time.monotonic()

    def snapshot(self) -> Snapshot:
        whole, self._whole = self._whole, False
        self._saved_pins.append(self.pipeline.pinned)
        return self.pipeline.snapshot(everything=whole)

    def needless_pins(self) -> int:
        """No restore needs them, as both snapshots hold them. Nor does a dump, once their place in the log is gone."""
        pins, start = self.history.pins, self.session.cluster.offset(self.log, "start")
        cut = self.history.begin and start > self.history.begin.offset
        expired = bisect_right(pins, start, key=attrgetter("offset")) if cut else 0
        saved = bisect_left(pins, self._saved_pins[0], key=attrgetter("sequence"))
        return min(saved, max(expired, len(pins) - KEPT_PINS))

    def statuses(self) -> list[ModelStatus]:
        if time.monotonic() - self._listed_at >= len(self._statuses) / STATUSES_A_SECOND:
            self._statuses, self._listed_at = self.pipeline.statuses(), time.monotonic()
        return self._statuses

    def upkeep(self, end: int) -> None:
        self._steer()
        silence = time.monotonic() - self._last_message
        if self.position >= max(end, self.horizon) and self.pipeline.wants_tick(silence):
            self._act(self.pipeline.pin(Command(action="tick", seconds=silence)))
        super().upkeep(end)

    def _steer(self) -> None:
        # Below the horizon we repeat what another worker did, and a command there would contradict its alerts.
        if self.position < self.horizon:
            return
        if pinned := self.pipeline.reconfigure(self.session.settings):
            self._act(pinned)
        for command in list(self.history.pending.values()):
            self._obey(command)

    def _obey(self, command: Command) -> None:
        journal = self.session.journal
        try:
            pinned = self.pipeline.pin(journal.with_model(self.log, command))
        except BrokerError:
            raise
        except UserError as error:
            journal.append(Answer(self.log, self.epoch, command.id, False, str(error)))
            return
        output = self._act(pinned)
        self.checkpoint_now()  # so that `model show` has it when the operator is told
        notices = [
            event for event in output.events if isinstance(event, NoticeEvent) and event.kind.startswith("command")
        ]
        failures = [notice for notice in notices if notice.kind == "command_failed"]
        message = (failures or notices)[0].message if notices else "there is no model yet"
        scope = f"{len(failures or notices)} of {len(notices)} models, " if len(notices) > 1 else ""
        journal.append(
            Answer(self.log, self.epoch, command.id, not failures, f"{message} ({scope}at offset {pinned.offset})")
        )
        logger.info("%s: %s at offset %d", self.log, command.action, pinned.offset)

    def _act(self, pinned: Command) -> Output:
        """A command is saved before it acts, and acts only if it was saved while this worker owned the log."""
        self.session.journal.append(Pin(self.log, self.epoch, without_model(pinned)))
        if self.fenced:
            raise BrokerError(f"another worker took {self.log} over while a command was being saved")
        self.unsaved = True
        return self._emit(self.pipeline.settle())

    def _emit(self, output: Output, messages: Messages | None = None) -> Output:
        self.session.outbox.publish(output, self.name, messages)
        self.session.observer.record(self.name, output)
        return output
