"""The driver on confluent-kafka (librdkafka)."""

import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter
from typing import Any, Literal

import confluent_kafka as ck
import numpy as np
from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka import admin as ck_admin

from stream_outliers.errors import UserError
from stream_outliers.formats.messages import Messages
from stream_outliers.kafka.drivers import base
from stream_outliers.kafka.drivers.access import Access
from stream_outliers.kafka.drivers.base import BrokerError, OnAssignment, Partition, Receipt, Record, TopicInfo
from stream_outliers.kafka.settings import KafkaSettings

_api: Any = ck_admin  # its annotations leave out names that it documents


class ConfluentDriver:
    name = f"confluent-kafka {ck.version()}"

    def __init__(self, settings: KafkaSettings) -> None:
        self.access = Access(settings)
        self.settings = settings
        self.last_failure: KafkaError | None = None

    def explain(self, error: Any, doing: str) -> UserError:
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            return base.OutOfRangeError(error.str())
        return self.access.explain(f"{error.name()}: {error.str()}", doing)

    @contextmanager
    def trying(self, doing: str) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            raise self.explain(error.args[0], doing) from None

    def _note_failure(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self.last_failure = error

    def _open(self, client: Any, own: Mapping[str, object]) -> Any:
        common = {
            "bootstrap.servers": ",".join(self.access.brokers),
            "client.id": "stream-outliers",
            "log_level": 0,
            "error_cb": self._note_failure,
            "reconnect.backoff.max.ms": 1000,
            "allow.auto.create.topics": False,
            "enable.metrics.push": False,
            "security.protocol": self.access.protocol,
            "ssl.ca.location": self.settings.ca_file,
            "ssl.certificate.location": self.settings.cert_file,
            "ssl.key.location": self.settings.key_file or self.settings.cert_file,
            "ssl.key.password": self.access.key_password,
            "sasl.mechanism": self.settings.sasl,
            "sasl.username": self.settings.username,
            "sasl.password": self.access.password,
        }
        options = {**common, **own, **self.access.client}
        try:
            return client({key: value for key, value in options.items() if value is not None})
        except KafkaException as error:
            raise UserError(
                f"confluent-kafka refused its settings: {self.access.redact(error.args[0].str())}"
            ) from None

    def admin(self) -> "_Admin":
        """Connects now: librdkafka would go on trying in silence, whatever the cause."""
        self.last_failure = None
        client = self._open(ck_admin.AdminClient, {})
        patience = self.settings.timeout_seconds / 2
        answer, deadline = client.describe_cluster(request_timeout=patience), time.monotonic() + patience
        while True:
            client.poll(0.01)
            if answer.done() and not answer.exception():
                return _Admin(self, client)
            error = self.explain(self.last_failure or KafkaError(KafkaError._TIMED_OUT), base.CONNECT)
            if time.monotonic() > deadline or not isinstance(error, BrokerError):
                raise error

    def producer(self, batch_bytes: int) -> "_Producer":
        options = {
            "enable.idempotence": True,
            "message.timeout.ms": 0,
            "message.max.bytes": base.MAX_RECORD_BYTES,
            "queue.buffering.max.messages": 0,  # the outbox bounds it
            "batch.size": batch_bytes,
            "linger.ms": 1,
            "partitioner": "murmur2_random",
        }
        return _Producer(self, self._open(ck.Producer, options))

    def reader(self) -> "_Reader":
        options = {
            "group.id": self.settings.group_id,  # required, though a reader never joins
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "auto.offset.reset": "error",
            "isolation.level": "read_committed",
            "check.crcs": True,
            "fetch.wait.max.ms": base.FETCH_WAIT_MS,
            "fetch.queue.backoff.ms": 10,
            "fetch.max.bytes": base.FETCH_BYTES,
            "queued.max.messages.kbytes": base.FETCH_BYTES >> 10,
        }
        return _Reader(self, self._open(ck.Consumer, options))

    def member(self, topics: Sequence[str], on_assignment: OnAssignment) -> "_Member":
        session_ms = int(self.settings.session_seconds * 1000)
        options = {
            "group.id": self.settings.group_id,
            "enable.auto.commit": False,
            "partition.assignment.strategy": "roundrobin",
            "session.timeout.ms": session_ms,
            "heartbeat.interval.ms": base.heartbeat_ms(session_ms),
            "max.poll.interval.ms": session_ms * 3,
            "topic.metadata.refresh.interval.ms": session_ms,
        }

        def assigned(consumer: Any, partitions: list[TopicPartition]) -> None:
            consumer.assign([])
            on_assignment(frozenset(Partition(each.topic, each.partition) for each in partitions))

        client = self._open(ck.Consumer, options)
        client.subscribe(list(topics), on_assign=assigned, on_lost=lambda *_: on_assignment(frozenset()))
        return _Member(self, client)


class _Client:
    def __init__(self, driver: ConfluentDriver, client: Any) -> None:
        self._driver = driver
        self._trying = driver.trying
        self._timeout = driver.settings.timeout_seconds
        self._client = client

    def close(self) -> None:
        self._client.close()


class _Admin(_Client):
    _located: frozenset[Partition] = frozenset()

    def describe(self, topic: str) -> TopicInfo | None:
        answers = self._client.describe_topics(
            ck.TopicCollection([topic]), include_authorized_operations=True, request_timeout=self._timeout
        )
        if _failed_with(answers[topic], KafkaError.UNKNOWN_TOPIC_OR_PART):
            return None
        with self._trying(base.DESCRIBE.format(topic)):
            found = answers[topic].result()
        rights = frozenset(right.name for right in found.authorized_operations or ())
        identity = found.topic_id.get_least_significant_bits() & base.IDENTITY_BITS
        replicas = min((len(each.replicas) for each in found.partitions), default=1)
        return TopicInfo(len(found.partitions), replicas, identity, rights)

    def topic_settings(self, topic: str) -> dict[str, str]:
        resource = _api.ConfigResource("topic", topic)
        with self._trying(base.DESCRIBE_CONFIGS.format(topic)):
            found = self._client.describe_configs([resource], request_timeout=self._timeout)[resource].result()
        return {name: entry.value for name, entry in found.items()}

    def group_rights(self, group: str) -> frozenset[str] | None:
        answers = self._client.describe_consumer_groups(
            [group], include_authorized_operations=True, request_timeout=self._timeout
        )
        with self._trying(base.JOIN.format(group)):
            return frozenset(right.name for right in answers[group].result().authorized_operations or ()) or None

    def create(
        self, topic: str, partitions: int, settings: Mapping[str, str], *, replicas: int = -1, dry_run: bool = False
    ) -> None:
        wanted = _api.NewTopic(topic, partitions, replicas, config=dict(settings))
        answer = self._client.create_topics([wanted], validate_only=dry_run, request_timeout=self._timeout)[topic]
        if not _failed_with(answer, KafkaError.TOPIC_ALREADY_EXISTS):
            with self._trying(base.CREATE.format(topic)):
                answer.result()

    def offsets(self, partitions: Iterable[Partition], edge: Literal["start", "end"]) -> dict[Partition, int]:
        self._client.poll(0)  # connection errors queue up until they are served
        spec = _api.OffsetSpec.earliest() if edge == "start" else _api.OffsetSpec.latest()
        partitions = frozenset(partitions)
        with self._trying(base.LIST_OFFSETS):
            # Its cached metadata would hide a partition that was added since.
            for topic in {partition.topic for partition in partitions - self._located}:
                self._client.list_topics(topic, self._timeout)
            self._located |= partitions
            answers = self._client.list_offsets(
                {TopicPartition(*partition): spec for partition in partitions},
                isolation_level=ck.IsolationLevel.READ_COMMITTED,
                request_timeout=self._timeout,
            )
            return {Partition(each.topic, each.partition): answer.result().offset for each, answer in answers.items()}

    def close(self) -> None:
        self._client = None  # it ends with its last reference


def _failed_with(answer: Any, code: int) -> bool:
    error = answer.exception()
    return isinstance(error, KafkaException) and bool(error.args[0].code() == code)


class _Producer(_Client):
    def __init__(self, driver: ConfluentDriver, client: Any) -> None:
        super().__init__(driver, client)
        self._closing = self._used = False
        self._reports = threading.Thread(target=self._serve_reports, name="delivery-reports", daemon=True)
        self._reports.start()

    def _serve_reports(self) -> None:
        while not self._closing:
            try:
                self._client.poll(0.05)
            except KafkaException:  # a fatal error: the next `send` raises it, and a waiting receipt times out
                return

    def send(self, topic: str, records: Sequence[Record]) -> Receipt:
        receipt, doing = Receipt(len(records)), base.WRITE.format(topic)

        def report(error: KafkaError | None, message: Any) -> None:
            if error:
                receipt.failed(self._driver.explain(error, doing))
            else:
                receipt.delivered(message.offset() or 0)  # a retried duplicate has none

        produce = self._client.produce
        with self._trying(doing):
            if not self._used:
                # A first write would wait half a second for a producer id; fresh metadata makes it ask at once.
                self._client.list_topics(topic, self._timeout)
                self._used = True
            for key, value, partition, timestamp, headers in records:
                place = -1 if partition is None else partition
                produce(topic, value, key, place, on_delivery=report, timestamp=timestamp or 0, headers=headers or None)
        return receipt

    def close(self) -> None:
        self._closing = True
        self._reports.join()
        self._client.purge(blocking=False)
        self._client = None


class _Reader(_Client):
    _doing = ""
    _assigned: tuple[Partition, ...] = ()

    def seek(self, positions: Mapping[Partition, int]) -> None:
        self._doing, self._assigned = base.reading(positions), tuple(positions)
        with self._trying(self._doing):
            self._client.assign([TopicPartition(*partition, offset) for partition, offset in positions.items()])

    def poll(self, timeout: float) -> list[Messages]:
        with self._trying(self._doing):
            # Given a timeout, `consume` waits for a full batch.
            found = self._client.consume(base.BATCH_RECORDS, 0)
            if not found and (first := self._client.poll(timeout)) is not None:
                found = [first, *self._client.consume(base.BATCH_RECORDS, 0)]
        for error in filter(None, map(ck.Message.error, found)):
            raise self._driver.explain(error, self._doing)
        return [_by_column(run) for run in self._by_partition(found) if run]

    def _by_partition(self, found: list[Any]) -> Iterable[list[Any]]:
        """Each question to each message has its price, so none is asked whose answer is known."""
        if len(self._assigned) == 1:
            return [found]
        one_topic = len({partition.topic for partition in self._assigned}) == 1
        runs: dict[tuple[Any, Any], list[Any]] = {}
        for topic, of_topic in [(None, found)] if one_topic else groupby(found, ck.Message.topic):
            for number, run in groupby(of_topic, ck.Message.partition):
                runs.setdefault((topic, number), []).extend(run)
        return runs.values()

    def position(self, partition: Partition) -> int:
        with self._trying(self._doing):
            return max(-1, int(self._client.position([TopicPartition(*partition)])[0].offset))


def _by_column(run: list[Any]) -> Messages:
    first, last = run[0].offset(), run[-1].offset()
    gapless = last - first + 1 == len(run)
    return Messages(
        run[0].topic(),
        run[0].partition(),
        offsets=np.arange(first, last + 1) if gapless else np.fromiter(map(ck.Message.offset, run), np.int64),
        timestamps=np.fromiter(map(itemgetter(1), map(ck.Message.timestamp, run)), np.int64, len(run)),
        keys=list(map(ck.Message.key, run)),
        values=list(map(ck.Message.value, run)),
    )


class _Member(_Client):
    def poll(self, timeout: float) -> None:
        doing = base.JOIN.format(self._driver.settings.group_id)
        with self._trying(doing):
            if (message := self._client.poll(timeout)) is not None and message.error():
                raise KafkaException(message.error())

    def commit(self, positions: Mapping[Partition, int]) -> None:
        with self._trying("commit offsets"):
            # Waiting would take a whole session when the broker is away; `close` sees the last commit through.
            self._client.commit(offsets=[TopicPartition(*p, at) for p, at in positions.items()], asynchronous=True)
