"""The task that copies an input partition to the re-key topic, so that each model's records meet in one log."""

from collections import Counter
from dataclasses import replace

import numpy as np

from stream_outliers.formats.messages import Messages
from stream_outliers.kafka.drivers.base import Partition, Record
from stream_outliers.kafka.intake import ORIGIN
from stream_outliers.kafka.session import Session
from stream_outliers.kafka.task import Task
from stream_outliers.kafka.topics import partition_of
from stream_outliers.pipeline.output import Output, Snapshot
from stream_outliers.pipeline.routing import Router


class Rekeying(Task):
    """After a crash it copies some messages again. Each carries its origin, by which the pipeline drops those."""

    def __init__(self, session: Session, log: Partition, epoch: int) -> None:
        super().__init__(session, log, epoch)
        self._router = Router(session.settings)
        self._target = session.cluster.settings.log
        # The width that the topic first had: were it to grow, no key would move away from its model.
        self._width = session.journal.first_width(self._target)
        restored = self.store.load(lambda parts: parts)
        self.position = restored.position if restored else (self.history.begin or self.begin()).offset
        session.observer.count("damaged_snapshots", restored.passed_over if restored else 0)

    def handle(self, messages: Messages) -> None:
        readable = self.session.intake.prepare(messages)
        if refused := readable.refused:
            output = Output(rejects=list(refused.values()), counts=Counter(messages=len(refused)))
            self.session.outbox.publish(output, self.name, messages)
            self.session.observer.record(self.name, output)
            readable = replace(readable.take(np.flatnonzero(~np.isin(readable.offsets, list(refused)))), refused={})
        routed = self._router.route(readable)
        assert routed.sources is not None and routed.source_positions is not None
        columns = routed.keys, routed.values, routed.timestamps, routed.sources, routed.source_positions
        records = [
            Record(ORIGIN.pack(source, place, at) + (key or b""), value, partition_of(key or b"", self._width))
            for key, value, at, source, place in zip(*columns, strict=True)
        ]
        self.session.outbox.send(self._target, records)
        self.session.observer.count("rekeyed_messages", len(records))

    def snapshot(self) -> Snapshot:
        return Snapshot(self.position, {}, [])
