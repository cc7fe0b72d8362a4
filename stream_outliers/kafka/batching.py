"""Joins the polls of a backlog, because each model pays a fixed price for each batch that it is in."""

from itertools import chain

import numpy as np

from stream_outliers.formats.messages import Messages
from stream_outliers.kafka.drivers.base import BATCH_RECORDS, Partition, Reader

FEWEST_RECORDS, MOST_RECORDS = 4096, 1 << 17
RECORDS_A_MODEL = 128
BYTES_A_RECORD = 1024  # larger records make for fewer in a batch


def gather(reader: Reader, timeout: float, models: int, backlog: int) -> dict[Partition, Messages]:
    """Waits for the first record, and for those of the `backlog`, which the broker is known to hold. Not for more."""
    wanted = min(max(models * RECORDS_A_MODEL, FEWEST_RECORDS), MOST_RECORDS)
    parts: dict[Partition, list[Messages]] = {}
    records = size = 0
    while records < wanted and size < wanted * BYTES_A_RECORD:
        polled = reader.poll(timeout if records < max(backlog, 1) else 0)
        for messages in polled:
            parts.setdefault(Partition(messages.topic, messages.partition), []).append(messages)
            records += len(messages)
            size += sum(map(len, filter(None, messages.values)))
        if not polled or records < BATCH_RECORDS // 4:
            break
    return {log: _joined(own) for log, own in parts.items()}


def _joined(parts: list[Messages]) -> Messages:
    return Messages(
        parts[0].topic,
        parts[0].partition,
        offsets=np.concatenate([part.offsets for part in parts]),
        timestamps=np.concatenate([part.timestamps for part in parts]),
        keys=list(chain.from_iterable(part.keys for part in parts)),
        values=list(chain.from_iterable(part.values for part in parts)),
    )
