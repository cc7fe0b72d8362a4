"""What the product reports, and its JSON form. Times are RFC 3339 in UTC, or null for input that has none."""

import math
from datetime import UTC, datetime
from typing import Literal

import msgspec


class Culprit(msgspec.Struct, frozen=True):
    """A feature at fault, in the user's units."""

    feature: str
    observed: float | None
    expected: float | None
    share: float


class _Event(msgspec.Struct, tag_field="type", omit_defaults=True):
    id: str
    time: datetime | None
    key: str


class VectorEvent(_Event, tag="vector"):
    """The verdict on one vector."""

    row: int
    score: float | None
    outlier: bool
    model: int
    features: list[Culprit]


class EpisodeEvent(_Event, tag="episode"):
    """An incident that opens or closes. Both events have the same `episode`."""

    episode: str
    state: Literal["open", "closed"]
    start: datetime | None
    start_row: int
    end: datetime | None
    end_row: int
    peak: float
    peak_row: int
    count: int
    features: list[Culprit]
    reason: str | None = None
    # What a features stage or a model knows besides, such as the addresses behind a flood.
    details: dict[str, object] | None = None


class NoticeEvent(_Event, tag="notice"):
    """Something that happened to a model: a rebaseline, drift, an operator's command."""

    kind: str
    row: int
    message: str


Event = VectorEvent | EpisodeEvent | NoticeEvent

_ENCODER = msgspec.json.Encoder()


def encode_event(event: Event) -> bytes:
    return _ENCODER.encode(event)


def encode_lines(events: list[Event]) -> bytes:
    return _ENCODER.encode_lines(events)


def event_time(seconds: float) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if math.isfinite(seconds) else None
