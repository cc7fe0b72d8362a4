"""The entries of a group's journal, and the history of one log that they add up to.

A claim's offset is its owner's epoch. What an owner writes counts only while its claim is the latest, so every reader
agrees on which commands were pinned, and where, even if an evicted worker writes late.
"""

from dataclasses import dataclass, field

import msgspec

from stream_outliers.kafka.drivers.base import Partition
from stream_outliers.pipeline.commands import Command
from stream_outliers.pipeline.settings import PipelineSettings

_KEPT_ANSWERS = 64  # for operators who are still waiting


class Layout(msgspec.Struct, tag=True):
    """How a topic was found, and whether it was being re-keyed."""

    topic: str
    identity: int
    partitions: int
    rekey: bool


class Claim(msgspec.Struct, tag=True):
    log: Partition
    owner: str


class Request(msgspec.Struct, tag=True):
    """An operator's command, for the owner to pin. A model to import is in `chunks`, from offset `start` on."""

    log: Partition
    command: Command
    chunks: list[bytes]
    start: int


class _ByOwner(msgspec.Struct, tag=True):
    log: Partition
    epoch: int


class Begin(_ByOwner):
    """Where the log's history starts, and under which settings."""

    offset: int
    settings: PipelineSettings


class Pin(_ByOwner):
    command: Command


class Answer(_ByOwner):
    id: str
    done: bool
    message: str


class Release(_ByOwner):
    """The owner has saved and stopped. No worker has judged anything at or past `horizon`."""

    horizon: int


class Pins(_ByOwner):
    """Some of those of the summary that follows."""

    commands: list[Command]


class Summary(_ByOwner):
    """Stands for the log's entries below the journal's offset `before`, but for the owner's claim and some requests.

    A reader may meet any part of those entries, as compaction goes on, and still ends with the same history.
    """

    before: int
    begin: Begin | None
    pins: int
    forgotten: int
    pending: list[str]


LogEntry = Claim | Request | Begin | Pin | Answer | Release | Pins | Summary
Entry = Layout | LogEntry


@dataclass
class History:
    """What the journal says of one log. A horizon of None is unknown: that owner did not stop in good order."""

    epoch: int = -1
    owner: str = ""
    horizon: int | None = 0
    inherited_horizon: int | None = 0
    begin: Begin | None = None
    pins: list[Command] = field(default_factory=list)
    forgotten: int = 0  # pins that came before those
    pending: dict[str, Command] = field(default_factory=dict)
    requests: dict[str, tuple[int, Request]] = field(default_factory=dict)  # with their offsets
    answers: dict[str, Answer] = field(default_factory=dict)
    growth: int = 0  # entries and chunks since the last summary
    _summed_pins: list[Command] = field(default_factory=list)

    @property
    def owned(self) -> bool:
        return self.horizon is None

    @property
    def settings(self) -> PipelineSettings | None:
        """Those that were pinned last."""
        return self.settings_after(len(self.pins))

    def settings_after(self, pins: int) -> PipelineSettings | None:
        first = self.begin.settings if self.begin else None
        return [first, *(pin.settings for pin in self.pins[:pins] if pin.settings)][-1]

    def apply(self, offset: int, entry: LogEntry) -> None:
        self.growth += 1
        match entry:
            case Claim():
                self.epoch, self.owner = offset, entry.owner
                self.inherited_horizon, self.horizon = self.horizon, None
            case Request():
                self.pending[entry.command.id] = entry.command
                self.requests[entry.command.id] = offset, entry
                self.growth += len(entry.chunks)
            case _ if entry.epoch != self.epoch:
                pass
            case Begin():
                self.begin, self.pins, self.forgotten = entry, [], 0
            case Pin():
                self.pins.append(entry.command)
                self.pending.pop(entry.command.id, None)
            case Answer():
                self.answers[entry.id] = entry
                self.pending.pop(entry.id, None)
            case Release():
                self.horizon = entry.horizon
            case Pins():
                self._summed_pins += entry.commands
            case Summary():
                self._sum_up(entry)

    def _sum_up(self, summary: Summary) -> None:
        self.begin, self.forgotten, self.growth = summary.begin, summary.forgotten, 0
        self.pins, self._summed_pins = self._summed_pins[len(self._summed_pins) - summary.pins :], []
        self.answers = dict(list(self.answers.items())[-_KEPT_ANSWERS:])
        self.pending = {
            name: command
            for name, command in self.pending.items()
            if name in summary.pending or self.requests[name][0] >= summary.before
        }

    def needs_request(self, name: str) -> bool:
        """An import's request leads to its model, which a replay needs."""
        return name in self.pending or any(pin.id == name for pin in self.pins if pin.action == "import")
