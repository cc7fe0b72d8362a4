"""All that the product asks of a Kafka client. A driver translates, and decides nothing."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from stream_outliers.errors import UserError
from stream_outliers.formats.messages import Messages

MAX_RECORD_BYTES = 64 << 20
BATCH_BYTES = 256 << 10
# A fetch waits this long for data. It bounds the delay of a seek, not that of a record.
FETCH_WAIT_MS = 100
FETCH_BYTES = 16 << 20
BATCH_RECORDS = 1024  # few enough to stay in the processor's cache while they are taken apart
IDENTITY_BITS = 2**63 - 1  # of a topic's UUID

# What a driver was doing, for its errors. What follows a semicolon is shown only if the right is missing.
CONNECT = "answer (check kafka.brokers, and whether that port wants TLS, a client certificate or a login)"
DESCRIBE = "describe topic {}; it takes the right Describe on the topic"
DESCRIBE_CONFIGS = "show the settings of topic {}; it takes the right DescribeConfigs on the topic"
CREATE = "create topic {}; it takes the right Create on the topic"
WRITE = "write to topic {}; it takes the right Write on the topic"
READ = "read topic {}; it takes the right Read on the topic"
JOIN = "admit a member to group {}; it takes the right Read on the group"
LIST_OFFSETS = "list offsets"


def heartbeat_ms(session_ms: int) -> int:
    """A member learns of a rebalance by its heartbeat, so a long session must not slow that down."""
    return min(session_ms // 6, 1000)


class BrokerError(UserError):
    """The cluster did not answer, or not yet. It may pass, unlike other `UserError`s."""


class OutOfRangeError(BrokerError):
    """A partition no longer holds the offset that was to be read."""


class Partition(NamedTuple):
    topic: str
    number: int

    def __str__(self) -> str:
        return f"{self.topic}/{self.number}"


def reading(partitions: Iterable[Partition]) -> str:
    return READ.format(" or ".join(sorted({partition.topic for partition in partitions})))


class Record(NamedTuple):
    key: bytes | None
    value: bytes | None
    partition: int | None = None  # None: by the key, as Java's client does
    timestamp: int | None = None
    headers: Sequence[tuple[str, bytes]] = ()


class TopicInfo(NamedTuple):
    partitions: int
    replicas: int
    identity: int  # differs between a topic and one made later under its name
    rights: frozenset[str]  # ACL operations, such as "READ"


class Receipt:
    """The fate of each record of one `send`. Neither client's `flush` reports a failure."""

    def __init__(self, records: int) -> None:
        self._waiting = records
        self._lock = threading.Lock()
        self._error: UserError | None = None
        self._offset = -1
        self.settled = threading.Event()
        if not records:
            self.settled.set()

    def delivered(self, offset: int) -> None:
        with self._lock:
            self._offset = max(self._offset, offset)
            self._waiting -= 1
            if not self._waiting:
                self.settled.set()

    def failed(self, error: UserError) -> None:
        self._error = self._error or error
        self.settled.set()

    def wait(self, timeout: float) -> int:
        """The highest offset written, once the broker has confirmed every record."""
        if not self.settled.wait(timeout):
            raise BrokerError(f"Kafka did not confirm a write within {timeout:g} s")
        if self._error:
            raise self._error
        return self._offset


class Producer(Protocol):
    def send(self, topic: str, records: Sequence[Record]) -> Receipt:
        """Records never expire, so what reaches a partition is always the start of what was sent to it."""

    def close(self) -> None:
        """Gives up what is not yet delivered."""


class Reader(Protocol):
    """Reads committed records from chosen offsets, outside any group."""

    def seek(self, positions: Mapping[Partition, int]) -> None:
        """Read these partitions and no others."""

    def poll(self, timeout: float) -> list[Messages]:
        """Returns as soon as there is a record, with at most one batch for each partition."""

    def position(self, partition: Partition) -> int:
        """The next offset, also past transaction markers and aborted records. May be -1 before the first record."""

    def close(self) -> None: ...


class Member(Protocol):
    """A seat in a consumer group. It is given partitions, and reads none."""

    def poll(self, timeout: float) -> None: ...

    def commit(self, positions: Mapping[Partition, int]) -> None: ...

    def close(self) -> None: ...


class Admin(Protocol):
    def describe(self, topic: str) -> TopicInfo | None:
        """None if there is no such topic."""

    def topic_settings(self, topic: str) -> dict[str, str]: ...

    def group_rights(self, group: str) -> frozenset[str] | None:
        """None where the broker does not say."""

    def create(
        self, topic: str, partitions: int, settings: Mapping[str, str], *, replicas: int = -1, dry_run: bool = False
    ) -> None:
        """A topic that exists already is left as it is. -1 replicas are the broker's default."""

    def offsets(self, partitions: Iterable[Partition], edge: Literal["start", "end"]) -> dict[Partition, int]:
        """The end is that of committed records."""

    def close(self) -> None: ...


OnAssignment = Callable[[frozenset[Partition]], None]


class Driver(Protocol):
    name: str

    def admin(self) -> Admin: ...

    def producer(self, batch_bytes: int) -> Producer: ...

    def reader(self) -> Reader: ...

    def member(self, topics: Sequence[str], on_assignment: OnAssignment) -> Member:
        """`on_assignment` gets all that the member holds after each rebalance, and nothing when it is evicted."""
