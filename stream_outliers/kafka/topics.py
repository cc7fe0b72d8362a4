"""The topics that a worker needs, with their settings and the rights that they take."""

import logging
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from kafka.partitioner.default import murmur2

from stream_outliers.errors import UserError
from stream_outliers.kafka.cluster import Cluster
from stream_outliers.kafka.drivers.base import MAX_RECORD_BYTES, BrokerError, Partition, TopicInfo
from stream_outliers.kafka.settings import KafkaSettings

logger = logging.getLogger(__name__)

# The layout of the state topic. It does not depend on the input's, so either topic may gain partitions.
JOURNAL, IMPORTS, FIRST_SHELF, SHELVES = 0, 1, 2, 8

_STATE_SETTINGS = {
    "cleanup.policy": "compact",
    # The newest segment is never compacted, and a restore reads whatever is not.
    "segment.bytes": str(16 << 20),
    "min.cleanable.dirty.ratio": "0.3",
    "delete.retention.ms": str(3600_000),
}


class Need(NamedTuple):
    topic: str
    role: str
    rights: tuple[str, ...]
    partitions: int = 0  # 0: not ours to create
    settings: Mapping[str, str] = {}
    replicas: int = -1


def shelf(settings: KafkaSettings, log: Partition) -> Partition:
    """Where the snapshots of a log are kept."""
    return Partition(settings.state, FIRST_SHELF + log.number % SHELVES)


@lru_cache(maxsize=1 << 14)
def partition_of(key: bytes, partitions: int) -> int:
    """Where Java's producer would put this key."""
    return int(murmur2(key) & 0x7FFFFFFF) % partitions


def needs(cluster: Cluster, *, grouped: bool) -> list[Need]:
    settings = cluster.settings
    if (source := cluster.describe(settings.topic)) is None:
        raise UserError(f"Kafka at {settings.brokers} has no topic {settings.topic}: check --topic, or create it")
    found = [
        Need(settings.topic, "input", ("READ",)),
        Need(settings.alerts, "alerts", ("WRITE",), 1),
        Need(settings.dead_letters, "dead letters", ("WRITE",), 1),
        state_need(settings),
    ]
    if settings.rekey:
        roomy = {"max.message.bytes": str(MAX_RECORD_BYTES)}
        found.append(
            Need(settings.log, "re-keyed input", ("READ", "WRITE"), source.partitions if grouped else 1, roomy)
        )
    if len({need.topic for need in found}) < len(found):
        raise UserError("the input, alerts, dead-letter, state and re-key topics must all have different names")
    # Kafka's own default is one replica, also on a cluster whose other topics have three.
    return [need._replace(replicas=source.replicas) for need in found] if source.replicas > 1 else found


def state_need(settings: KafkaSettings) -> Need:
    return Need(settings.state, "state", ("READ", "WRITE"), FIRST_SHELF + SHELVES, _STATE_SETTINGS)


def provide(cluster: Cluster, need: Need, *, dry_run: bool = False) -> TopicInfo | None:
    """Creates the topic if it is absent, and refuses one that is unfit. None: absent, but it could be created."""
    info = cluster.describe(need.topic)
    if info is None:
        cluster.admin.create(need.topic, need.partitions, need.settings, replicas=need.replicas, dry_run=dry_run)
        if dry_run:
            return None
        info = cluster.patiently(lambda: _await_leaders(cluster, need.topic))
        logger.info("created topic %s for %s", need.topic, need.role)
    # A broker that does not report rights reports none at all.
    if info.rights and (missing := [right.title() for right in need.rights if right not in info.rights]):
        raise UserError(f"this login lacks the right {' and '.join(missing)} on topic {need.topic} ({need.role})")
    if need.role == "state":
        _check_state_topic(cluster, need, info)
    return info


def _await_leaders(cluster: Cluster, topic: str) -> TopicInfo:
    if (info := cluster.admin.describe(topic)) is None:
        raise BrokerError(f"topic {topic} was created, but Kafka does not list it")
    cluster.admin.offsets([Partition(topic, number) for number in range(info.partitions)], "end")
    return info


def _check_state_topic(cluster: Cluster, need: Need, info: TopicInfo) -> None:
    if info.partitions < need.partitions:
        raise UserError(f"state topic {need.topic} has {info.partitions} partitions, and needs {need.partitions}")
    if info.rights and "DESCRIBE_CONFIGS" not in info.rights:
        raise UserError(f"this login lacks the right DescribeConfigs on topic {need.topic} (state)")
    policy = cluster.patiently(lambda: cluster.admin.topic_settings(need.topic)).get("cleanup.policy")
    if policy != "compact":
        raise UserError(f"state topic {need.topic} has cleanup.policy={policy}, which loses models: set it to compact")
