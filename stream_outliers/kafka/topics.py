"""The topics that a worker needs, with their settings and the rights that they take."""

import logging
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from kafka.partitioner.default import murmur2

from stream_outliers.errors import UserError
from stream_outliers.kafka.cluster import Cluster
from stream_outliers.kafka.drivers.base import BATCH_BYTES, MAX_RECORD_BYTES, Partition, TopicInfo
from stream_outliers.kafka.settings import KafkaSettings

logger = logging.getLogger(__name__)

# The layout of the state topic. It does not depend on the input's, so either topic may gain partitions.
JOURNAL, IMPORTS, FIRST_SHELF, SHELVES = 0, 1, 2, 8

_KAFKA_MESSAGE_BYTES = 1_048_588  # its default limit
_LEAST_MESSAGE_BYTES, _LEAST_STATE_MESSAGE_BYTES = 4096, 2 * BATCH_BYTES
_WRITE = ("WRITE", "DESCRIBE_CONFIGS")  # a writer must know the topic's limit

_STATE_SETTINGS = {
    "cleanup.policy": "compact",
    # The newest segment is never compacted, and a restore reads whatever is not.
    "segment.bytes": str(16 << 20),
    "min.cleanable.dirty.ratio": "0.3",
    "segment.ms": str(86_400_000),
    "delete.retention.ms": str(3600_000),
    "max.message.bytes": str(_KAFKA_MESSAGE_BYTES),
    "unclean.leader.election.enable": "false",  # it would cut the journal back, and give out an epoch twice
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
        Need(settings.alerts, "alerts", _WRITE, 1),
        Need(settings.dead_letters, "dead letters", _WRITE, 1),
        state_need(settings),
    ]
    if settings.rekey:
        roomy = {"max.message.bytes": str(MAX_RECORD_BYTES)}
        found.append(
            Need(settings.log, "re-keyed input", ("READ", *_WRITE), source.partitions if grouped else 1, roomy)
        )
    if len({need.topic for need in found}) < len(found):
        raise UserError("the input, alerts, dead-letter, state and re-key topics must all have different names")
    return [_replicated(need, source.replicas) for need in found]


def _replicated(need: Need, replicas: int) -> Need:
    """By Kafka's own defaults a topic has one replica, and a write that one replica holds is confirmed."""
    quorum = {"min.insync.replicas": str((replicas + 1) // 2)} if replicas > 2 else {}
    return need._replace(replicas=replicas, settings={**need.settings, **quorum}) if replicas > 1 else need


def state_need(settings: KafkaSettings) -> Need:
    return Need(settings.state, "state", ("READ", *_WRITE), FIRST_SHELF + SHELVES, _STATE_SETTINGS)


def provide(cluster: Cluster, need: Need, *, dry_run: bool = False) -> TopicInfo | None:
    """Creates the topic if it is absent, and refuses one that is unfit. None: absent, but it could be created."""
    info = cluster.describe(need.topic)
    if info is None:
        cluster.admin.create(need.topic, need.partitions, need.settings, replicas=need.replicas, dry_run=dry_run)
        if dry_run:
            return None
        info = cluster.existing(need.topic)
        cluster.offsets([Partition(need.topic, number) for number in range(info.partitions)], "end")  # awaits leaders
        logger.info("created topic %s for %s", need.topic, need.role)
    # A broker that does not report rights reports none at all.
    if info.rights and (missing := [right for right in need.rights if right not in info.rights]):
        names = " and ".join(right.title().replace("_", "") for right in missing)
        raise UserError(f"this login lacks the right {names} on topic {need.topic} ({need.role})")
    if "DESCRIBE_CONFIGS" in need.rights:
        _check_settings(need, info, cluster.patiently(lambda: cluster.admin.topic_settings(need.topic)))
    return info


def record_room(cluster: Cluster, topic: str) -> int:
    """The bytes that a record, or a batch of them, may have on this topic."""
    limit, rights = _KAFKA_MESSAGE_BYTES, cluster.existing(topic).rights
    if not rights or "DESCRIBE_CONFIGS" in rights:
        limit = _message_bytes(cluster.patiently(lambda: cluster.admin.topic_settings(topic)))
    # Less the framing, and what a codec adds to bytes that it cannot compress.
    return max(1, min(limit, MAX_RECORD_BYTES) * 99 // 100 - 256)


def _message_bytes(settings: Mapping[str, str]) -> int:
    return int(settings.get("max.message.bytes", _KAFKA_MESSAGE_BYTES))


def _check_settings(need: Need, info: TopicInfo, settings: Mapping[str, str]) -> None:
    state = need.role == "state"
    if state and info.partitions < need.partitions:
        raise UserError(f"state topic {need.topic} has {info.partitions} partitions, and needs {need.partitions}")
    if state and (policy := settings.get("cleanup.policy")) != "compact":
        raise UserError(f"state topic {need.topic} has cleanup.policy={policy}, which loses models: set it to compact")
    if (limit := _message_bytes(settings)) < (least := _LEAST_STATE_MESSAGE_BYTES if state else _LEAST_MESSAGE_BYTES):
        raise UserError(f"topic {need.topic} ({need.role}) has max.message.bytes={limit}, and needs {least} or more")
