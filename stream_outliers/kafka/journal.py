"""One ordered record, for the whole group, of who owns each log and of what acted on it from outside.

A claim's offset is its owner's epoch. What an owner writes counts only while its claim is the latest, so every reader
agrees on which commands were pinned, and where, even if an evicted worker writes late.
"""

import uuid
from collections import defaultdict
from dataclasses import dataclass, field

import msgspec

from stream_outliers.errors import SnapshotError
from stream_outliers.kafka.cluster import Cluster
from stream_outliers.kafka.drivers.base import Partition
from stream_outliers.kafka.store import join, split
from stream_outliers.kafka.topics import IMPORTS, JOURNAL
from stream_outliers.pipeline.commands import Command
from stream_outliers.pipeline.settings import PipelineSettings
from stream_outliers.storage import seal, unseal

_VERSION = 1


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


Entry = Layout | Claim | Request | Begin | Pin | Answer | Release


@dataclass
class History:
    """What the journal says of one log. A horizon of None is unknown: that owner did not stop in good order."""

    epoch: int = -1
    owner: str = ""
    horizon: int | None = 0
    inherited_horizon: int | None = 0
    begin: Begin | None = None
    pins: list[Command] = field(default_factory=list)
    pending: dict[str, Command] = field(default_factory=dict)
    answers: dict[str, Answer] = field(default_factory=dict)

    @property
    def owned(self) -> bool:
        return self.horizon is None

    @property
    def settings(self) -> PipelineSettings | None:
        """Those that were pinned last."""
        first = self.begin.settings if self.begin else None
        return [first, *(pin.settings for pin in self.pins if pin.settings)][-1]


class Journal:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.partition = Partition(cluster.settings.state, JOURNAL)
        self._imports = Partition(cluster.settings.state, IMPORTS)
        self._position = 0
        self._requests: dict[str, Request] = {}
        self.logs: defaultdict[Partition, History] = defaultdict(History)
        self.layouts: defaultdict[str, list[Layout]] = defaultdict(list)
        self.catch_up()

    def catch_up(self, end: int | None = None) -> None:
        end = self._cluster.offset(self.partition, "end") if end is None else end
        if end <= self._position:
            return
        for messages in self._cluster.read(self.partition, self._position, end):
            for offset, value in zip(messages.offsets.tolist(), messages.values, strict=True):
                try:
                    self._apply(offset, unseal(value or b"", Entry, kind=b"JRNL", version=_VERSION))  # type: ignore[arg-type]
                except SnapshotError as error:
                    raise SnapshotError(
                        f"cannot read offset {offset} of {self.partition} ({error}):"
                        " did a newer release write it, or is it another program's topic?"
                    ) from None
        self._position = end

    def append(self, *entries: Entry) -> None:
        """Returns once they, and all before them, have been read back."""
        # The keys are unique, so compaction removes none.
        pairs = [(uuid.uuid4().hex.encode(), seal(entry, kind=b"JRNL", version=_VERSION)) for entry in entries]
        self._cluster.write(self.partition, pairs)
        self.catch_up()

    def claim(self, logs: list[Partition]) -> dict[Partition, int]:
        """Takes these logs over. Returns the epoch of each, but for any that another worker claimed just after."""
        owner = uuid.uuid4().hex
        self.append(*(Claim(log, owner) for log in logs))
        return {log: self.logs[log].epoch for log in logs if self.logs[log].owner == owner}

    def request(self, logs: list[Partition], command: Command) -> None:
        chunks: dict[bytes, memoryview] = {}
        keys = split(command.model, f"{command.id}/".encode(), chunks)
        start = self._cluster.offset(self._imports, "end")
        self._cluster.write(self._imports, chunks.items())
        self.append(*(Request(log, without_model(command), keys, start) for log in logs))

    def with_model(self, command: Command) -> Command:
        if command.action != "import":
            return command
        request = self._requests[command.id]
        chunks = self._cluster.read_latest(self._imports, f"{command.id}/".encode(), request.start)
        return msgspec.structs.replace(command, model=join(request.chunks, chunks))

    def first_width(self, topic: str) -> int:
        return self.layouts[topic][0].partitions

    def _apply(self, offset: int, entry: Entry) -> None:
        if isinstance(entry, Layout):
            self.layouts[entry.topic].append(entry)
            return
        history = self.logs[entry.log]
        match entry:
            case Claim():
                history.epoch, history.owner = offset, entry.owner
                history.inherited_horizon, history.horizon = history.horizon, None
            case Request():
                history.pending[entry.command.id] = entry.command
                self._requests[entry.command.id] = entry
            case _ if entry.epoch != history.epoch:
                pass
            case Begin():
                history.begin, history.pins = entry, []
            case Pin():
                history.pins.append(entry.command)
                history.pending.pop(entry.command.id, None)
            case Answer():
                history.answers[entry.id] = entry
                history.pending.pop(entry.id, None)
            case Release():
                history.horizon = entry.horizon


def without_model(command: Command) -> Command:
    return msgspec.structs.replace(command, model=b"")
