"""A group's models as an operator reaches them: read from its snapshots, steered through its journal."""

import logging
import time
import uuid
from typing import IO

import msgspec

from stream_outliers.errors import UserError
from stream_outliers.kafka import topics
from stream_outliers.kafka.cluster import Cluster
from stream_outliers.kafka.drivers.base import Partition
from stream_outliers.kafka.intake import Intake
from stream_outliers.kafka.journal import Journal
from stream_outliers.kafka.steering import Outcome
from stream_outliers.kafka.store import SnapshotStore
from stream_outliers.pipeline.commands import Command
from stream_outliers.pipeline.dump import DumpWriter
from stream_outliers.pipeline.pipeline import Pipeline
from stream_outliers.pipeline.settings import PipelineSettings

logger = logging.getLogger(__name__)


class GroupControl:
    def __init__(self, cluster: Cluster, settings: PipelineSettings, *, create: bool = False) -> None:
        """`create` is for an import into a group that has not run yet."""
        self._cluster = cluster
        self._kafka = kafka = cluster.settings
        self.settings = settings
        if create:
            for need in topics.needs(cluster, grouped=settings.grouped):
                topics.provide(cluster, need)
        elif cluster.describe(kafka.state) is None:
            raise UserError(f"group {kafka.group_id} has no state in {kafka.state}: check --topic and --group")
        self._journal = Journal(cluster)
        # The workers' own settings count, so that an operator need not have their config at hand.
        for layout in self._journal.layouts[kafka.topic][-1:]:
            self._kafka = msgspec.structs.replace(kafka, rekey=layout.rekey)
        for log, history in self._journal.logs.items():
            if log.topic == self._kafka.log and history.settings:
                self.settings = history.settings

    def partitions(self) -> list[int]:
        layouts = self._journal.layouts[self._kafka.log]
        found = len(self._cluster.partitions(self._kafka.log)) or (layouts[-1].partitions if layouts else 0)
        return list(range(found))

    def pipeline(self, partition: int) -> Pipeline | None:
        log = Partition(self._kafka.log, partition)
        begin = self._journal.logs[log].begin
        restored = SnapshotStore(self._cluster, log).load(Pipeline.restore, since_epoch=begin.epoch if begin else 0)
        return restored.state if restored else None

    def home_of(self, key: str) -> int | None:
        width = len(self.partitions())
        if self._kafka.rekey and self._journal.layouts[self._kafka.log]:
            width = self._journal.first_width(self._kafka.log)
        known = width == 1 or self._kafka.rekey or self.settings.input.group_by_message_key
        return topics.partition_of(key.encode(), width) if known else None

    def submit(self, command: Command, partitions: list[int], wait: float) -> dict[int, Outcome]:
        command = msgspec.structs.replace(command, id=uuid.uuid4().hex)
        logs = [Partition(self._kafka.log, number) for number in partitions]
        self._journal.request(logs, command)
        histories = {log.number: self._journal.logs[log] for log in logs}
        running = any(history.owned for history in self._journal.logs.values())
        deadline = time.monotonic() + wait * running
        while time.monotonic() < deadline and any(command.id not in each.answers for each in histories.values()):
            time.sleep(0.1)
            self._journal.catch_up()

        outcomes = {}
        for number, history in histories.items():
            if answer := history.answers.get(command.id):
                outcomes[number] = Outcome(answer.done, answer.message)
            elif command.id not in history.pending:
                outcomes[number] = Outcome(True, "saved; its worker has not yet reported the result")
            elif running:
                outcomes[number] = Outcome(False, f"no worker answered in {wait:g} s; it stays queued, and will act")
            else:
                outcomes[number] = Outcome(True, "queued: it acts when a worker starts")
        return outcomes

    def dump(self, partition: int, file: IO[bytes]) -> None:
        """The log and its pinned commands, as far as it goes now."""
        log = Partition(self._kafka.log, partition)
        end = self._cluster.offset(log, "end")
        self._journal.catch_up()
        history = self._journal.logs[log]
        if history.begin is None:
            raise UserError(f"no worker of group {self._kafka.group_id} has read {log} yet")
        if (start := self._cluster.offset(log, "start")) > history.begin.offset:
            logger.warning("retention removed %s up to offset %d, so a replay will differ from the run", log, start)
        elif history.forgotten:
            logger.warning("the oldest commands and ticks of %s are no longer kept, so a replay may differ", log)
        writer, intake = DumpWriter(file, *log, history.begin.settings), Intake(self._kafka)
        for command in history.pins:
            writer.command(self._journal.with_model(log, command))
        for messages in self._cluster.read(log, history.begin.offset, end):
            writer.messages(intake.prepare(messages))
