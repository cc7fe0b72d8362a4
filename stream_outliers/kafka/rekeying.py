"""The task that copies an input partition to the re-key topic, so that each model's records meet in one log."""

import logging
from collections import Counter
from dataclasses import replace

import numpy as np

from stream_outliers.errors import SnapshotError
from stream_outliers.formats.messages import Messages, Reject
from stream_outliers.kafka.drivers.base import Partition, Record
from stream_outliers.kafka.intake import ORIGIN
from stream_outliers.kafka.session import Session
from stream_outliers.kafka.store import SnapshotStore
from stream_outliers.kafka.task import Task
from stream_outliers.kafka.topics import partition_of
from stream_outliers.pipeline.output import Output, Snapshot
from stream_outliers.pipeline.pipeline import Pipeline
from stream_outliers.pipeline.routing import Router

logger = logging.getLogger(__name__)


class Rekeying(Task):
    """After a crash it copies some messages again. Each carries its origin, by which the pipeline drops those."""

    def __init__(self, session: Session, log: Partition, epoch: int) -> None:
        super().__init__(session, log, epoch)
        self._router = Router(session.settings)
        self._target = session.cluster.settings.log
        # The width that the topic first had: were it to grow, no key would move away from its model.
        self._width = session.journal.first_width(self._target)
        self._check_settings()
        self.position = self._saved_position()

    def _check_settings(self) -> None:
        """This worker may hold no model to refuse them, and a copy under another key is lost to its model."""
        session = self.session
        for log, history in session.journal.logs.items():
            if log.topic != self._target or not history.begin or not history.settings:
                continue
            if history.settings.input != session.settings.input and (
                saved := SnapshotStore(session.cluster, log).load(Pipeline.restore, since_epoch=history.begin.epoch)
            ):
                saved.state.reconfigure(session.settings)

    def _saved_position(self) -> int:
        begin = self.history.begin or self.begin()
        try:
            restored = self.store.load(dict)
        except SnapshotError:
            logger.error("%s has no sound snapshot, so it is copied again; the models drop what they know", self.log)
            self.session.observer.count("damaged_snapshots")
            return self.store.last_position or max(begin.offset, self.session.cluster.offset(self.log, "start"))
        self.session.observer.count("damaged_snapshots", restored.passed_over if restored else 0)
        return restored.position if restored else begin.offset

    def handle(self, messages: Messages) -> None:
        readable = self.session.intake.prepare(messages)
        routed = self._router.route(self._without(readable.refused, readable, messages))
        routed = self._without(self._too_large(routed), routed, messages)
        assert routed.sources is not None and routed.source_positions is not None
        columns = routed.keys, routed.values, routed.timestamps, routed.sources, routed.source_positions
        records = [
            Record(ORIGIN.pack(source, place, at) + (key or b""), value, partition_of(key or b"", self._width))
            for key, value, at, source, place in zip(*columns, strict=True)
        ]
        self.session.outbox.send(self._target, records)
        self.session.observer.count("rekeyed_messages", len(records))

    def _too_large(self, routed: Messages) -> dict[int, Reject]:
        """A message may have fitted the input only because it was compressed there."""
        sizes = ORIGIN.size + routed.sizes + [len(key or b"") for key in routed.keys]
        offsets = routed.offsets[sizes >= self.session.outbox.room[self._target]].tolist()
        detail = f"it does not fit the re-key topic {self._target}: raise that topic's max.message.bytes"
        return {offset: Reject(offset, "too_large", detail) for offset in offsets}

    def _without(self, refused: dict[int, Reject], messages: Messages, originals: Messages) -> Messages:
        """The refused ones become dead letters."""
        if not refused:
            return messages
        output = Output(rejects=list(refused.values()), counts=Counter(messages=len(refused)))
        self.session.outbox.publish(output, self.name, originals)
        self.session.observer.record(self.name, output)
        return replace(messages.take(np.flatnonzero(~np.isin(messages.offsets, list(refused)))), refused={})

    def snapshot(self) -> Snapshot:
        return Snapshot(self.position, {}, [])
