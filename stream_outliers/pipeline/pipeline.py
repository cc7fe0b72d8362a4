"""One ordered log in, events out. They depend on the log, its pinned commands and the settings, and on nothing else."""

import zlib
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace

import msgspec
import numpy as np

from stream_outliers.errors import UserError
from stream_outliers.features.records import Produced, Records
from stream_outliers.formats.messages import Messages
from stream_outliers.pipeline import operations
from stream_outliers.pipeline.commands import Command
from stream_outliers.pipeline.fleet import Fleet
from stream_outliers.pipeline.intake import Intake
from stream_outliers.pipeline.monitor import Monitor, Surroundings
from stream_outliers.pipeline.output import ModelStatus, Output, Snapshot
from stream_outliers.pipeline.report import Report, finite
from stream_outliers.pipeline.settings import PipelineSettings
from stream_outliers.pipeline.snapshots import HEAD, Head, part_name, read_parts
from stream_outliers.pipeline.stages import check_change

_REMEMBERED_COMMANDS = 256


class Pipeline:
    """`every_row` gives an event for each vector. `finite` is for files: call `finish` at the end."""

    def __init__(
        self,
        settings: PipelineSettings,
        topic: str,
        partition: int = 0,
        *,
        executor: Executor | None = None,
        every_row: bool = False,
        finite: bool = False,
    ) -> None:
        self._head = Head(settings, topic, partition, settings.limits.state_bytes)
        self._intake = Intake(settings)
        self._fleet = Fleet(Surroundings(settings, self._head.budget, executor, every_row, finite))

    @classmethod
    def restore(cls, parts: Mapping[str, bytes], *, executor: Executor | None = None) -> "Pipeline":
        """It goes on under the stored settings; `reconfigure` changes them."""
        head, models = read_parts(parts)
        pipeline = cls(head.settings, head.topic, head.partition)
        pipeline._head = head
        pipeline._intake = Intake(head.settings, head.decoder, head.marks)
        pipeline._fleet = fleet = Fleet(Surroundings(head.settings, head.budget, executor))
        for data in models:
            monitor = Monitor.from_bytes(data, fleet.around)
            fleet.monitors[monitor.key], monitor.changed = monitor, False
        return pipeline

    @property
    def settings(self) -> PipelineSettings:
        return self._head.settings

    @property
    def position(self) -> int:
        """The next offset to read."""
        return self._head.position

    @property
    def stream_time(self) -> float | None:
        return finite(self._head.clock.time)

    @property
    def pinned(self) -> int:
        """The sequence number of the next command."""
        return self._head.sequence

    @property
    def command_ids(self) -> list[str]:
        return self._head.command_ids

    def feed(self, messages: Messages) -> Output:
        """Offsets must ascend. Messages before `position` are skipped."""
        head, report = self._head, self._report()
        start = int(np.searchsorted(messages.offsets, head.position))
        while start < len(messages):
            self._act(int(messages.offsets[start]), report)
            stop = int(np.searchsorted(messages.offsets, head.queue[0].offset)) if head.queue else len(messages)
            self._process(self._intake.read(messages.slice(start, stop)), report)
            head.position, start = int(messages.offsets[stop - 1]) + 1, stop
        self._act(head.position, report)
        return report.finish()

    def feed_records(self, produced: Produced) -> Output:
        """Records that a file's reader has decoded."""
        report = self._report()
        self._process(produced, report)
        if produced.runs:
            self._head.position = int(produced.runs[-1].offsets[-1]) + 1
        return report.finish()

    def finish(self) -> Output:
        """The input has ended: score what was waiting for more, and close the episodes."""
        report = self._report()
        for monitor in self._fleet.monitors.values():
            monitor.end("end_of_input", self._here(self.position), report)
        return report.finish()

    def pin(self, command: Command) -> Command:
        """Queue a command at the present position. Save a snapshot, then call `settle`."""
        if command.action == "configure":
            self._reconfigured(command)
        elif command.action != "tick":
            operations.check(command, self._fleet)
        offset = max([self.position, *(queued.offset for queued in self._head.queue)])
        pinned = msgspec.structs.replace(command, offset=offset, sequence=self._head.sequence)
        self.schedule(pinned)
        return pinned

    def schedule(self, command: Command) -> None:
        """Queue a command that was pinned before, unless it has been seen. They must come in sequence."""
        head = self._head
        if command.sequence >= head.sequence:
            head.queue.append(command)
            head.sequence = command.sequence + 1
            if command.id:
                head.command_ids = [*head.command_ids, command.id][-_REMEMBERED_COMMANDS:]

    def settle(self) -> Output:
        """Act on the queued commands that are due."""
        report = self._report()
        self._act(self.position, report)
        return report.finish()

    def wants_tick(self, seconds: float) -> bool:
        return operations.wants_tick(self._head.clock.age + round(seconds * 1000), self._fleet)

    def reconfigure(self, settings: PipelineSettings) -> Command | None:
        queued = [command.settings for command in self._head.queue if command.settings]
        return (
            None
            if settings == [self.settings, *queued][-1]
            else self.pin(Command(action="configure", settings=settings))
        )

    def snapshot(self, everything: bool = False) -> Snapshot:
        head, parts, checksums = self._head, {}, {}
        for key, monitor in self._fleet.monitors.items():
            name = part_name(key)
            if everything or monitor.changed:
                parts[name], monitor.changed = monitor.to_bytes(), False
            checksums[name] = zlib.crc32(parts[name]) if name in parts else head.checksums[name]
        head.checksums, head.budget = checksums, self._fleet.around.budget
        head.decoder, head.marks = self._intake.decoder.to_bytes(), self._intake.marks
        return Snapshot(head.position, {HEAD: head.to_bytes(), **parts}, [HEAD, *checksums])

    def export(self, key: str = "") -> bytes:
        operations.check(Command(action="freeze", key=key), self._fleet)
        return self._fleet.monitors[key].model.to_bytes()

    def keys(self) -> list[str]:
        return list(self._fleet.monitors)

    def statuses(self) -> list[ModelStatus]:
        return [monitor.status() for monitor in self._fleet.monitors.values()]

    def _report(self) -> Report:
        return Report(f"{self._head.topic}/{self._head.partition}")

    def _process(self, produced: Produced, report: Report) -> None:
        report.tally(produced)
        notes = produced.notes
        for records in produced.runs:
            records.stamps = records.times if records.stamps is None else records.stamps
            before = self._head.clock.age
            records.ages = self._head.clock.advance(records.stamps, self.settings.limits.idle_key_seconds / 4)
            notes = [note for note in notes if not report.note(note, records, "")]
            self._fleet.process(records, report, before)

    def _here(self, offset: int, silence: float = 0.0) -> Records:
        """A place just before the message at `offset`, for events that no record caused."""
        clock = self._head.clock
        times, ages = np.array([clock.time + silence]), np.array([clock.age])
        return Records(np.array([offset]), np.array([-1]), times, stamps=times, ages=ages)

    def _act(self, position: int, report: Report) -> None:
        queue = self._head.queue
        while queue and queue[0].offset <= position:
            command = queue.pop(0)
            at = self._here(command.offset, command.seconds)
            report.flush()
            if command.action == "tick":
                operations.tick(self._head.clock.age + round(command.seconds * 1000), self._fleet, at, report)
            elif command.action == "configure":
                self._intake, self._fleet = self._reconfigured(command)
                self._head.settings = self._fleet.around.settings
                report.notice(at, 0, "", "configured", "the settings changed", tag=str(command.sequence))
            else:
                operations.obey(command, self._fleet, at, report)
            report.flush()

    def _reconfigured(self, command: Command) -> tuple[Intake, Fleet]:
        old, new = self.settings, command.settings
        if new is None:
            raise UserError("a configure command needs settings")
        if self._fleet.monitors:
            check_change(old, new)
        learned = self._intake.decoder.to_bytes() if new.input.format == old.input.format else b""
        return Intake(new, learned, self._intake.marks), self._fleet.moved(replace(self._fleet.around, settings=new))
