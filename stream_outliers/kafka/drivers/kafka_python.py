"""The driver on kafka-python."""

import logging
import uuid
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal

import kafka
import numpy as np
from kafka.admin import ConfigResource
from kafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from kafka.errors import KafkaError, OffsetOutOfRangeError, TopicAlreadyExistsError, UnknownTopicOrPartitionError
from kafka.protocol.consumer import OffsetSpec

from stream_outliers.errors import UserError
from stream_outliers.formats.messages import Messages
from stream_outliers.kafka.drivers import base
from stream_outliers.kafka.drivers.access import Access
from stream_outliers.kafka.drivers.base import OnAssignment, Partition, Receipt, Record, TopicInfo
from stream_outliers.kafka.settings import KafkaSettings

_CLIENTS = (kafka.KafkaAdminClient, kafka.KafkaProducer, kafka.KafkaConsumer)
_NEVER_MS = 2**31 - 1


class _LastFailure(logging.Handler):
    """Why a connection failed (a certificate, a login) is only logged; what is raised is a bare timeout."""

    cause = ""

    def emit(self, record: logging.LogRecord) -> None:
        if record.msg in ("Connection failed: %s", "%s: Connection lost: %s") and isinstance(record.args, tuple):
            cause = str(record.args[-1])
            # The last try is cut short by the deadline, which says less than the tries before it.
            self.cause = self.cause if self.cause and "timed out" in cause.lower() else cause


class KafkaPythonDriver:
    name = f"kafka-python {kafka.__version__}"

    def __init__(self, settings: KafkaSettings) -> None:
        self.access = Access(settings)
        self.settings = settings
        self.timeout_ms = int(settings.timeout_seconds * 1000)
        self._addresses = deque(self.access.brokers)  # the last one that answered comes first
        self._given = {key.replace(".", "_"): value for key, value in self.access.client.items()}
        if unknown := set(self._given).difference(*(client.DEFAULT_CONFIG for client in _CLIENTS)):
            raise UserError(f"kafka.client has settings that kafka-python does not know: {', '.join(sorted(unknown))}")
        # Its log stays out of ours: at the lower levels it holds passwords and payloads.
        logger = logging.getLogger("kafka")
        logger.propagate = False
        logger.setLevel(logging.ERROR)
        self._failure = _LastFailure()
        logger.handlers = [self._failure]

    @contextmanager
    def trying(self, doing: str) -> Iterator[None]:
        try:
            yield
        except OffsetOutOfRangeError as error:
            raise base.OutOfRangeError(str(error)) from None
        except (KafkaError, OSError) as error:
            raise self.access.explain(error, doing) from None

    def _open(self, client: Any, **own: object) -> Any:
        """One address at a time: given several, it picks one, and spends all its time there if that broker hangs."""
        for _ in range(len(self._addresses) - 1):
            with suppress(base.BrokerError):
                return self._open_at(self._addresses[0], client, own)
            self._addresses.rotate(-1)
        return self._open_at(self._addresses[0], client, own)

    def _open_at(self, address: str, client: Any, own: dict[str, object]) -> Any:
        common = {
            "bootstrap_servers": address,
            "client_id": "stream-outliers",
            "bootstrap_timeout_ms": self.timeout_ms // min(2 * len(self._addresses), 4),
            "request_timeout_ms": self.timeout_ms,
            "reconnect_backoff_max_ms": 1000,
            "metrics_enabled": False,
            "allow_auto_create_topics": False,
            "security_protocol": self.access.protocol,
            "ssl_context": self.access.tls,
            "sasl_mechanism": self.settings.sasl,
            "sasl_plain_username": self.settings.username,
            "sasl_plain_password": self.access.password,
        }
        if self.access.tls and self._given.get("ssl_check_hostname") is False:
            self.access.tls.check_hostname = False
        options = common | own | self._given
        self._failure.cause = ""
        opened = client.__new__(client)
        try:
            opened.__init__(**{key: value for key, value in options.items() if key in client.DEFAULT_CONFIG})
        except (KafkaError, OSError, TypeError, ValueError) as error:
            # A constructor that fails leaves its thread running, and an outage brings one failure after another.
            if network := getattr(opened, "_client", None):
                network.close()
            if isinstance(error, TypeError | ValueError | kafka.errors.KafkaConfigurationError):
                raise UserError(f"kafka-python refused its settings: {self.access.redact(error)}") from None
            if self.settings.sasl and "socket disconnected" in self._failure.cause:
                # The client often drops the broker's reason when the hang-up follows it closely.
                raise base.BrokerError(
                    f"Kafka at {self.settings.brokers} hung up, so it has probably refused the login;"
                    " check kafka.sasl, username, password and tls"
                ) from None
            raise self.access.explain(self._failure.cause or error, base.CONNECT) from None
        return opened

    def admin(self) -> "_Admin":
        # It retries a refused login until its time is up, so the first try is short.
        with suppress(base.BrokerError):
            return _Admin(self, self._open(kafka.KafkaAdminClient, bootstrap_timeout_ms=self.timeout_ms // 20))
        return _Admin(self, self._open(kafka.KafkaAdminClient))

    def producer(self, batch_bytes: int) -> "_Producer":
        client = self._open(
            kafka.KafkaProducer,
            enable_idempotence=True,
            delivery_timeout_ms=_NEVER_MS,
            max_block_ms=self.timeout_ms,
            max_request_size=base.MAX_RECORD_BYTES,
            batch_size=batch_bytes,
        )
        return _Producer(self, client)

    def reader(self) -> "_Reader":
        client = self._open(
            kafka.KafkaConsumer,
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            fetch_max_wait_ms=base.FETCH_WAIT_MS,
            fetch_max_bytes=base.FETCH_BYTES,
            max_partition_fetch_bytes=base.FETCH_BYTES // 4,
            max_poll_records=base.BATCH_RECORDS,
        )
        return _Reader(self, client)

    def member(self, topics: Sequence[str], on_assignment: OnAssignment) -> "_Member":
        session_ms = int(self.settings.session_seconds * 1000)
        client = self._open(
            kafka.KafkaConsumer,
            group_id=self.settings.group_id,
            enable_auto_commit=False,
            partition_assignment_strategy=[RoundRobinPartitionAssignor],
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=base.heartbeat_ms(session_ms),
            max_poll_interval_ms=session_ms * 3,
            metadata_max_age_ms=session_ms,
        )
        member = _Member(self, client, on_assignment)
        client.subscribe(list(topics), listener=member)
        return member


class _Client:
    def __init__(self, driver: KafkaPythonDriver, client: Any) -> None:
        self._driver = driver
        self._trying = driver.trying
        self._client = client

    def close(self) -> None:
        self._client.close()


class _Admin(_Client):
    def describe(self, topic: str) -> TopicInfo | None:
        with self._trying(base.DESCRIBE.format(topic)):
            (found,) = self._client.describe_topics([topic])
            if found["error_code"] == UnknownTopicOrPartitionError.errno:
                return None
            if found["error_code"]:
                raise kafka.errors.for_code(found["error_code"])(topic)
        identity = uuid.UUID(str(found.get("topic_id") or uuid.UUID(int=0))).int & base.IDENTITY_BITS
        replicas = min((len(each["replica_nodes"]) for each in found["partitions"]), default=1)
        return TopicInfo(
            len(found["partitions"]), replicas, identity, frozenset(found.get("authorized_operations") or ())
        )

    def topic_settings(self, topic: str) -> dict[str, str]:
        with self._trying(base.DESCRIBE_CONFIGS.format(topic)):
            found = self._client.describe_configs([ConfigResource("topic", topic)], config_filter="all")
        return {name: entry["value"] for name, entry in found["topic"][topic].items()}

    def group_rights(self, group: str) -> frozenset[str] | None:
        with self._trying(base.JOIN.format(group)):
            rights = self._client.describe_groups([group])[group].get("authorized_operations")
        return frozenset(rights) if rights else None

    def create(
        self, topic: str, partitions: int, settings: Mapping[str, str], *, replicas: int = -1, dry_run: bool = False
    ) -> None:
        wanted = {topic: {"num_partitions": partitions, "replication_factor": replicas, "configs": dict(settings)}}
        with self._trying(base.CREATE.format(topic)), suppress(TopicAlreadyExistsError):
            self._client.create_topics(wanted, validate_only=dry_run)

    def offsets(self, partitions: Iterable[Partition], edge: Literal["start", "end"]) -> dict[Partition, int]:
        spec = OffsetSpec.EARLIEST if edge == "start" else OffsetSpec.LATEST
        wanted = {kafka.TopicPartition(*partition): spec for partition in partitions}
        with self._trying(base.LIST_OFFSETS):
            found = self._client.list_partition_offsets(wanted, "read_committed")
        return {Partition(*partition): entry.offset for partition, entry in found.items()}


class _Producer(_Client):
    def send(self, topic: str, records: Sequence[Record]) -> Receipt:
        receipt, doing = Receipt(len(records)), base.WRITE.format(topic)

        def delivered(metadata: Any) -> None:
            receipt.delivered(metadata.offset)

        def failed(error: Exception) -> None:
            receipt.failed(self._driver.access.explain(error, doing))

        with self._trying(doing):
            for key, value, partition, timestamp, headers in records:
                future = self._client.send(topic, value, key, list(headers), partition, timestamp)
                future.add_callback(delivered).add_errback(failed)
        return receipt

    def close(self) -> None:
        try:
            self._client.close(timeout=0)
        except KafkaError:
            self._client._sender.force_close()  # `close` raises before this step if anything is undelivered


class _Reader(_Client):
    _doing = ""

    def seek(self, positions: Mapping[Partition, int]) -> None:
        self._doing = base.reading(positions)
        self._client.assign([kafka.TopicPartition(*partition) for partition in positions])
        for partition, offset in positions.items():
            self._client.seek(kafka.TopicPartition(*partition), offset)

    def poll(self, timeout: float) -> list[Messages]:
        with self._trying(self._doing):
            found = self._client.poll(timeout * 1000)
        return [
            Messages(
                topic,
                number,
                offsets=np.array([record.offset for record in records], np.int64),
                timestamps=np.array([record.timestamp for record in records], np.int64),
                keys=[record.key for record in records],
                values=[record.value for record in records],
            )
            for (topic, number), records in found.items()
        ]

    def position(self, partition: Partition) -> int:
        with self._trying(self._doing):
            position = self._client.position(kafka.TopicPartition(*partition), timeout_ms=0)
        return -1 if position is None else int(position)


class _Member(_Client, kafka.ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, driver: KafkaPythonDriver, client: Any, on_assignment: OnAssignment) -> None:
        super().__init__(driver, client)
        self._on_assignment = on_assignment
        self._doing = base.JOIN.format(driver.settings.group_id)

    def on_partitions_assigned(self, assigned: Any) -> None:
        self._client.pause(*assigned)
        self._on_assignment(frozenset(Partition(*partition) for partition in assigned))

    def on_partitions_revoked(self, revoked: Any) -> None:
        """Work goes on until the new assignment is known: much of it may come back."""
        # When a change of metadata starts a rebalance and `poll` times out in it, the client forgets that it was
        # joining, and neither reads nor sends a heartbeat again. This keeps it joining.
        self._client._coordinator.request_rejoin()

    def on_partitions_lost(self, lost: Any) -> None:
        self._on_assignment(frozenset())

    def poll(self, timeout: float) -> None:
        with self._trying(self._doing):
            self._client.poll(timeout * 1000)

    def commit(self, positions: Mapping[Partition, int]) -> None:
        offsets = {kafka.TopicPartition(*p): kafka.OffsetAndMetadata(at, "", -1) for p, at in positions.items()}
        with self._trying(self._doing):
            self._client.commit(offsets, timeout_ms=1000)

    def close(self) -> None:
        with suppress(KafkaError):
            self._client.close(autocommit=False, timeout_ms=1000)
