"""The `[flows]` table of the settings."""

from typing import Annotated

from msgspec import Meta

from stream_outliers.features.settings import Table


class FlowSettings(Table, frozen=True, kw_only=True):
    buckets: Annotated[int, Meta(ge=1, le=256)] = 8
    ipv4_prefix: Annotated[int, Meta(ge=1, le=32)] = 32
    ipv6_prefix: Annotated[int, Meta(ge=1, le=128)] = 128
