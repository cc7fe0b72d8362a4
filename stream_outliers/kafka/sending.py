"""Values into a topic, in order."""

import time
from collections.abc import Iterable

import numpy as np

from stream_outliers.formats.messages import Messages
from stream_outliers.kafka import topics
from stream_outliers.kafka.cluster import Cluster
from stream_outliers.kafka.drivers.base import Record
from stream_outliers.kafka.outbox import Outbox
from stream_outliers.kafka.settings import KafkaSettings
from stream_outliers.pipeline.routing import Router
from stream_outliers.pipeline.settings import PipelineSettings

_STEP = 1000


def send_values(
    kafka: KafkaSettings, settings: PipelineSettings, batches: Iterable[list[bytes]], rate: float | None = None
) -> int:
    """Each model's values go to one partition. Returns how many were sent, once all are confirmed."""
    with Cluster(kafka) as cluster:
        topics.provide(cluster, topics.Need(kafka.topic, "input", ("WRITE",), 1))
        width, outbox = cluster.existing(kafka.topic).partitions, Outbox(cluster, [kafka.topic])
        router = Router(settings) if settings.input.group_by else None
        step = _STEP if rate is None else int(np.clip(rate / 100, 1, _STEP))
        sent, began = 0, time.monotonic()
        for batch in batches:
            for start in range(0, len(batch), step):
                if rate is not None:
                    time.sleep(max(0.0, began + sent / rate - time.monotonic()))
                values = batch[start : start + step]
                records = _by_key(router, values, width) if router else [Record(None, value, 0) for value in values]
                outbox.send(kafka.topic, records)
                sent += len(values)
        outbox.flush()
        return sent


def _by_key(router: Router, values: list[bytes], width: int) -> list[Record]:
    offsets = np.arange(len(values))
    routed = router.route(Messages("", 0, offsets, np.full_like(offsets, -1), [], list(values)))
    pairs = zip(routed.keys, routed.values, strict=True)
    return [Record(key, value, topics.partition_of(key or b"", width)) for key, value in pairs]
