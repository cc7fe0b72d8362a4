"""One ordered record, for the whole group, of who owns each log and of what acted on it from outside."""

import uuid
from collections import defaultdict

import msgspec

from stream_outliers.errors import SnapshotError
from stream_outliers.kafka.cluster import Cluster
from stream_outliers.kafka.drivers.base import Partition
from stream_outliers.kafka.entries import Claim, Entry, History, Layout, Pins, Request, Summary
from stream_outliers.kafka.store import join, split
from stream_outliers.kafka.topics import IMPORTS, JOURNAL
from stream_outliers.pipeline.commands import Command
from stream_outliers.storage import seal, unseal

_VERSION = 1
_PINS_AN_ENTRY = 50


class Journal:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.partition = Partition(cluster.settings.state, JOURNAL)
        self._imports = Partition(cluster.settings.state, IMPORTS)
        self._position = 0
        self._live: dict[bytes, tuple[int, Partition, str]] = {}  # each entry's offset, log and request, if it is one
        self.logs: defaultdict[Partition, History] = defaultdict(History)
        self.layouts: defaultdict[str, list[Layout]] = defaultdict(list)
        self.catch_up()

    def catch_up(self, end: int | None = None) -> None:
        end = self._cluster.offset(self.partition, "end") if end is None else end
        if end <= self._position:
            return
        for messages in self._cluster.read(self.partition, self._position, end):
            for offset, key, value in zip(messages.offsets.tolist(), messages.keys, messages.values, strict=True):
                self._apply(offset, key or b"", value)
                self._position = offset + 1
        self._position = end

    def append(self, *entries: Entry) -> None:
        """Returns once they, and all before them, have been read back."""
        # The keys are unique, so compaction removes only what `sum_up` deletes.
        pairs = [(uuid.uuid4().hex.encode(), seal(entry, kind=b"JRNL", version=_VERSION)) for entry in entries]
        last = self._cluster.write(self.partition, pairs)
        # A deposed leader may name an older end for a moment.
        self.catch_up(max(last + 1, self._cluster.offset(self.partition, "end")))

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

    def with_model(self, log: Partition, command: Command) -> Command:
        if command.action != "import":
            return command
        if command.id not in self.logs[log].requests:
            raise SnapshotError(f"the model that was imported to {log} at offset {command.offset} is no longer kept")
        _, request = self.logs[log].requests[command.id]
        chunks = self._cluster.read_latest(self._imports, f"{command.id}/".encode(), request.start)
        return msgspec.structs.replace(command, model=join(request.chunks, chunks))

    def first_width(self, topic: str) -> int:
        return self.layouts[topic][0].partitions

    def sum_up(self, log: Partition, epoch: int, forget: int) -> None:
        """Replaces the log's entries by a summary, which leaves out its `forget` oldest pins."""
        history, before = self.logs[log], self._position
        begin, pins = history.begin, history.pins[forget:]
        if begin:
            begin = msgspec.structs.replace(begin, settings=history.settings_after(forget))
        self.append(
            *(Pins(log, epoch, pins[at : at + _PINS_AN_ENTRY]) for at in range(0, len(pins), _PINS_AN_ENTRY)),
            Summary(log, epoch, before, begin, len(pins), history.forgotten + forget, list(history.pending)),
        )
        if history.epoch == epoch:
            self._delete(log, before)

    def _delete(self, log: Partition, before: int) -> None:
        """Models go before the requests that lead to them, so that the next summary finishes what a crash leaves."""
        history = self.logs[log]
        stale = {
            key: request
            for key, (offset, owner, request) in self._live.items()
            if owner == log and offset < before and offset != history.epoch
            if not (request and history.needs_request(request))
        }
        for name in filter(None, stale.values()):
            chunks = history.requests[name][1].chunks
            if chunks and not any(other.needs_request(name) for other in self.logs.values()):
                self._cluster.write(self._imports, [(key, None) for key in chunks])
        self._cluster.write(self.partition, [(key, None) for key in stale])
        self.catch_up()

    def _apply(self, offset: int, key: bytes, value: bytes | None) -> None:
        if value is None:
            if key in self._live:
                _, log, request = self._live.pop(key)
                self.logs[log].requests.pop(request, None)
                self.logs[log].pending.pop(request, None)
            return
        try:
            entry: Entry = unseal(value, Entry, kind=b"JRNL", version=_VERSION)  # type: ignore[arg-type]
        except SnapshotError as error:
            raise SnapshotError(
                f"cannot read offset {offset} of {self.partition} ({error}):"
                " did a newer release write it, or is it another program's topic?"
            ) from None
        if isinstance(entry, Layout):
            self.layouts[entry.topic].append(entry)
        else:
            self._live[key] = offset, entry.log, entry.command.id if isinstance(entry, Request) else ""
            self.logs[entry.log].apply(offset, entry)


def without_model(command: Command) -> Command:
    return msgspec.structs.replace(command, model=b"")
