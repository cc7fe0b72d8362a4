"""The `[input]` and `[limits]` tables of the settings."""

from typing import Annotated, Literal

import msgspec

from stream_outliers.features.series_settings import SeriesSettings
from stream_outliers.features.settings import Positive, Table
from stream_outliers.formats.flow_settings import FlowMapping
from stream_outliers.formats.rating_settings import RatingFields


class InputSettings(Table, frozen=True, kw_only=True):
    format: Literal["json", "float32", "flows", "prometheus", "promql", "telegraf", "ratings"] = "json"
    dimensions: Positive | None = None
    time_field: str | None = None
    time_format: str | None = None
    decimal: Literal[".", ","] | None = None
    ignore: tuple[str, ...] = ()
    group_by: str | None = None
    group_by_message_key: bool = False
    changes: bool = False
    flows: FlowMapping = msgspec.field(default_factory=FlowMapping)
    ratings: RatingFields = RatingFields()
    series: SeriesSettings = SeriesSettings()

    def __post_init__(self) -> None:
        if self.group_by is not None and self.group_by_message_key:
            raise ValueError("set group_by or group_by_message_key, not both")
        if self.changes and not self.plain:
            raise ValueError("changes is for records that are vectors already: the formats json and float32")

    @property
    def plain(self) -> bool:
        """Are the records vectors already?"""
        return self.format in ("json", "float32")


class Limits(Table, frozen=True, kw_only=True):
    message_bytes: Positive = 16 * 2**20
    features: Positive = 50_000
    nesting: Annotated[int, msgspec.Meta(gt=0, le=64)] = 8
    name_length: Positive = 1024
    keys: Positive = 10_000
    idle_key_seconds: Annotated[float, msgspec.Meta(ge=1, le=1e10)] = 7 * 86_400.0
    state_bytes: Annotated[int, msgspec.Meta(ge=2**16)] = 2**30
