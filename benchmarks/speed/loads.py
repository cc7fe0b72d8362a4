"""Generated vectors in each wire format, and topics filled with them."""

import itertools
import uuid
from collections.abc import Callable
from typing import NamedTuple

import confluent_kafka
import msgspec
import numpy as np

from benchmarks.rig import Probe, Stream
from stream_outliers.kafka.settings import KafkaSettings

FAST, PURE = "confluent-kafka", "kafka-python"
POOL_CELLS = 1 << 23  # a topic repeats this many numbers, since encoding costs more than all that is timed
BLOCK_CELLS = 100_000  # in a message of many vectors


def _arrays(rows):
    return [msgspec.json.encode(row) for row in rows.tolist()]


def field_names(features):
    return [f"f{column}" for column in range(features)]


def _objects(rows):
    names = field_names(rows.shape[1])
    return [msgspec.json.encode(dict(zip(names, row, strict=True))) for row in rows.tolist()]


class Format(NamedTuple):
    title: str
    kind: str  # `input.format`
    encode: Callable
    many: bool = False

    def rows_a_message(self, features):
        return max(1, BLOCK_CELLS // features) if self.many else 1

    def settings(self, features):
        return {"format": self.kind, "dimensions": features if self.many else None}

    def pool(self, features):
        size, rows = self.rows_a_message(features), pool_rows(features)
        return self.encode(rows[: len(rows) // size * size].reshape(-1, size * features))


def _float32(rows):
    return [row.tobytes() for row in rows.astype(np.float32)]


FORMATS = {
    "arrays": Format("JSON arrays", "json", _arrays),
    "objects": Format("JSON objects", "json", _objects),
    "float32": Format("float32", "float32", _float32),
    "blocks": Format("float32, many vectors a message", "float32", _float32, many=True),
}


def pool_rows(features):
    """With no injected outliers: the alerts are the detector's 0.1% of false alarms."""
    return Stream(features, spikes=0).rows(max(POOL_CELLS // features, 2048))


def new_topic(broker, partitions=1, **settings):
    kafka = KafkaSettings(brokers=broker.address, topic=f"speed-{uuid.uuid4().hex[:8]}", **settings)
    with Probe(kafka) as probe:
        probe.create_input(partitions)
    return kafka


def new_producer(kafka, **options):
    return confluent_kafka.Producer({"bootstrap.servers": kafka.brokers, "log_level": 0, **options})


def fill(producer, topic, pool, messages, keys=(None,), partition=0):
    """Message number i has the key number i, modulo their count."""
    pairs = itertools.islice(zip(itertools.cycle(pool), itertools.cycle(keys)), messages)
    while some := list(itertools.islice(pairs, max(1, min(50_000, (32 << 20) // len(pool[0]))))):
        for value, key in some:
            producer.produce(topic, value, key, partition)
        if producer.flush(300):
            raise TimeoutError("the broker did not take the load")
