"""The `[input.flows]` table of the settings: where a flow's parts stand in a record."""

from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import Meta

from stream_outliers.features.settings import Table

Names = str | tuple[str, ...]  # the first that a record has counts
PARTS = (
    *("start", "end", "duration", "time", "src_addr", "dst_addr", "src_port", "dst_port", "protocol"),
    *("bytes", "packets", "flows", "reply_bytes", "reply_packets", "sampling_rate"),
)


class FlowMapping(Table, frozen=True, kw_only=True):
    start: Names = "start"
    end: Names = "end"
    duration: Names = "duration"
    time: Names = ("time", "timestamp")
    src_addr: Names = "src_addr"
    dst_addr: Names = "dst_addr"
    src_port: Names = "src_port"
    dst_port: Names = "dst_port"
    protocol: Names = "protocol"
    bytes: Names = "bytes"
    packets: Names = "packets"
    flows: Names = ()
    reply_bytes: Names = ()
    reply_packets: Names = ()
    sampling_rate: Names = ()

    default_sampling_rate: Annotated[float, Meta(ge=1, le=2**32)] = 1.0
    duration_unit_seconds: Annotated[float, Meta(gt=0, le=86_400)] = 1.0
    timezone: str = "UTC"
    skip: dict[str, tuple[str, ...]] = {}  # noqa: RUF012
    envelope: str | None = None
    columns: tuple[str, ...] = ()
    protobuf: dict[str, Annotated[int, Meta(ge=1, lt=19_000)]] = {}  # noqa: RUF012

    def __post_init__(self) -> None:
        if len(set(self.protobuf.values())) < len(self.protobuf):
            raise ValueError("two fields of protobuf have one number")
        try:
            if self.timezone != "UTC":
                ZoneInfo(self.timezone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError('timezone must be a name such as "Europe/Berlin"') from None

    def names(self, part: str) -> tuple[str, ...]:
        given: Names = getattr(self, part)
        return (given,) if isinstance(given, str) else given
