"""Events and rejects as records that fit their topics: one that is refused would stop the worker at each replay."""

import msgspec

from stream_outliers.formats.events import Event, encode_event
from stream_outliers.formats.messages import Messages, Reject
from stream_outliers.kafka.drivers.base import Record

# The whole message is still in the input, at the offset in the headers.
MAX_DEAD_LETTER_BYTES = 900_000
_DETAIL_BYTES = 1000


def size(record: Record) -> int:
    headers = sum(len(name) + len(value) for name, value in record.headers)
    return len(record.key or b"") + len(record.value or b"") + headers


def alert(event: Event, log: str, room: int) -> Record:
    """A long event gives up its details, then its last features or the end of its message. It may still not fit."""
    record = Record((event.key or log).encode(), encode_event(event))  # the key keeps one model's events in order
    if size(record) <= room:
        return record
    fields = msgspec.to_builtins(event) | {"shortened": True}
    fields.pop("details", None)
    longest = "message" if "message" in fields else "features"
    while size(record := record._replace(value=msgspec.json.encode(fields))) > room and fields[longest]:
        fields[longest] = fields[longest][: len(fields[longest]) // 2]
    return record


def rejected(reject: Reject, messages: Messages, room: int) -> Record:
    value = messages.values[int(messages.offsets.searchsorted(reject.offset))]
    source = f"{messages.topic}/{messages.partition}/{reject.offset}"
    return _dead_letter(value or b"", source, reject.reason, reject.detail, room)


def undeliverable(alert: Record, log: str, room: int) -> Record:
    detail = "an event that does not fit the alerts topic, even when shortened: raise its max.message.bytes"
    return _dead_letter(alert.value or b"", log, "too_large", detail, room)


def _dead_letter(value: bytes, source: str, reason: str, detail: str, room: int) -> Record:
    detail = detail.encode(errors="replace")[:_DETAIL_BYTES].decode(errors="ignore")
    headers = {"reason": reason, "detail": detail, "source": source, "bytes": str(len(value))}
    record = Record(source.encode(), b"", headers=[(name, text.encode()) for name, text in headers.items()])
    return record._replace(value=value[: min(MAX_DEAD_LETTER_BYTES, room - size(record))])
