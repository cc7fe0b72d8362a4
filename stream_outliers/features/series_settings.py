"""The `[input.series]` table of the settings."""

from stream_outliers.features.selectors import parse
from stream_outliers.features.settings import Seconds, Table

SERIES_FORMATS = ("prometheus", "promql", "telegraf")


class SeriesSettings(Table, frozen=True, kw_only=True):
    match: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    drop_labels: tuple[str, ...] = ()
    replica_labels: tuple[str, ...] = ("prometheus_replica", "__replica__")
    counters: tuple[str, ...] = ()
    gauges: tuple[str, ...] = ()
    stale_seconds: Seconds = 300.0

    def __post_init__(self) -> None:
        for selector in (*self.match, *self.exclude):
            parse(selector)
