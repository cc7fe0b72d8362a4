"""Joins the polls of a backlog, because each model pays a fixed price for each batch that it is in."""

from stream_outliers.formats.messages import Messages
from stream_outliers.kafka.drivers.base import BATCH_RECORDS, Partition, Reader

FEWEST_RECORDS, MOST_RECORDS = 1 << 14, 1 << 17
RECORDS_A_MODEL = 128
BYTES_A_RECORD, FEWEST_BYTES = 1024, 6 << 20  # larger records make for fewer in a batch


def gather(reader: Reader, timeout: float, models: int, backlog: int) -> dict[Partition, Messages]:
    """Waits for the first record, and for those of the `backlog`, which the broker is known to hold. Not for more."""
    shares = min(models * RECORDS_A_MODEL, MOST_RECORDS)
    wanted, room = max(shares, FEWEST_RECORDS), max(shares * BYTES_A_RECORD, FEWEST_BYTES)
    parts: dict[Partition, list[Messages]] = {}
    records = size = 0
    while records < wanted and size < room:
        polled = reader.poll(timeout if records < max(backlog, 1) else 0)
        for messages in polled:
            parts.setdefault(Partition(messages.topic, messages.partition), []).append(messages)
            records += len(messages)
            size += int(messages.sizes.sum())
        if not polled or records < BATCH_RECORDS // 4:
            break
    return {log: Messages.joined(own) for log, own in parts.items()}
