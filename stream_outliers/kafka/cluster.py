"""One connection to a cluster: what workers and commands do alike."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from typing import Literal, Self, TypeVar

from stream_outliers.formats.messages import Messages
from stream_outliers.kafka.drivers import choose_driver
from stream_outliers.kafka.drivers.base import (
    BATCH_BYTES,
    BrokerError,
    OutOfRangeError,
    Partition,
    Producer,
    Reader,
    Record,
    TopicInfo,
)
from stream_outliers.kafka.settings import KafkaSettings

T = TypeVar("T")

PIECE_BYTES = 2 << 20
_RECORD_OVERHEAD = 500  # about what a client holds for a record besides its value


def pieces(records: Iterable[Record]) -> Iterator[tuple[list[Record], int]]:
    """With their sizes. A large write must not sit whole in the client, nor pass for an outage on a slow link."""
    piece: list[Record] = []
    size = 0
    for record in records:
        piece.append(record)
        size += len(record.value or b"") + _RECORD_OVERHEAD
        if size >= PIECE_BYTES:
            yield piece, size
            piece, size = [], 0
    if piece:
        yield piece, size


class Cluster:
    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self.timeout = settings.timeout_seconds
        self.driver = choose_driver(settings)
        self._clients = ExitStack()
        self.admin = self._clients.enter_context(closing(self.driver.admin()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._clients.close()

    def new_producer(self, batch_bytes: int = BATCH_BYTES) -> Producer:
        return self._clients.enter_context(closing(self.driver.producer(batch_bytes)))

    def new_reader(self) -> Reader:
        return self._clients.enter_context(closing(self.driver.reader()))

    @cached_property
    def _producer(self) -> Producer:
        return self.new_producer()

    @cached_property
    def _reader(self) -> Reader:
        return self.new_reader()

    def patiently(self, attempt: Callable[[], T]) -> T:
        """Rides out a change of leader, or a topic that not every broker knows yet."""
        deadline = time.monotonic() + self.timeout
        while True:
            try:
                return attempt()
            except BrokerError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)

    def describe(self, topic: str) -> TopicInfo | None:
        return self.patiently(lambda: self.admin.describe(topic))

    def existing(self, topic: str) -> TopicInfo:
        """One broker may list a new topic before another does."""

        def attempt() -> TopicInfo:
            if (info := self.admin.describe(topic)) is None:
                raise BrokerError(f"Kafka at {self.settings.brokers} does not list topic {topic}")
            return info

        return self.patiently(attempt)

    def partitions(self, topic: str) -> list[Partition]:
        info = self.describe(topic)
        return [Partition(topic, number) for number in range(info.partitions if info else 0)]

    def offsets(self, partitions: Sequence[Partition], edge: Literal["start", "end"]) -> dict[Partition, int]:
        return self.patiently(lambda: self.admin.offsets(partitions, edge))

    def offset(self, partition: Partition, edge: Literal["start", "end"]) -> int:
        return self.offsets([partition], edge)[partition]

    def write(self, partition: Partition, pairs: Iterable[tuple[bytes, bytes | memoryview | None]]) -> int:
        """Writes keys and values, and returns the last one's offset once all are confirmed."""
        records = (Record(key, None if value is None else bytes(value), partition.number) for key, value in pairs)
        last = -1
        for piece, _ in pieces(records):
            last = self._producer.send(partition.topic, piece).wait(self.timeout)
        return last

    def read(self, partition: Partition, start: int = 0, end: int | None = None) -> Iterator[Messages]:
        """All that the partition still holds of this range, or an error: never a part of it."""
        end = self.offset(partition, "end") if end is None else end
        position = max(start, self.offset(partition, "start"))
        if position >= end:
            return
        self._reader.seek({partition: position})
        deadline = time.monotonic() + self.timeout
        while position < end:
            try:
                batches = self._reader.poll(0.05)
            except OutOfRangeError:  # the start moved since we asked for it
                position = max(position, self.offset(partition, "start"))
                self._reader.seek({partition: position})
                batches = []
            for messages in batches:
                position = int(messages.offsets[-1]) + 1
                yield messages.slice(0, int(messages.offsets.searchsorted(end)))
                deadline = time.monotonic() + self.timeout
            if not batches:
                position = max(position, self._reader.position(partition))
            if time.monotonic() > deadline:
                raise BrokerError(f"Kafka sent nothing of {partition} for {self.timeout:g} s")
        self._reader.seek({})

    def read_latest(self, partition: Partition, prefix: bytes, start: int = 0) -> dict[bytes, bytes]:
        """What compaction would leave of the keys with this prefix."""
        latest: dict[bytes, bytes] = {}
        for messages in self.read(partition, start):
            for key, value in zip(messages.keys, messages.values, strict=True):
                if key and key.startswith(prefix):
                    if value is None:
                        latest.pop(key, None)
                    else:
                        latest[key] = value
        return latest
