"""Which metrics are counters. No source says so: the settings decide, or else the name does until the values differ."""

from fnmatch import fnmatchcase

from stream_outliers.features.records import Ints
from stream_outliers.features.selectors import NAME, Labels, name_of
from stream_outliers.features.series_settings import SeriesSettings

_COUNTER_ENDINGS = ("_total", "_count", "_sum", "_bucket", "_counter")
_FEWEST_RISES, _FEWEST_FALLS = 60, 8


def declared_counter(labels: Labels, settings: SeriesSettings) -> bool | None:
    """None if nothing declares it. What a query has computed, and so has no name of its own, is used as it is."""
    name = name_of(labels)
    for patterns, counter in ((settings.gauges, False), (settings.counters, True)):
        if any(fnmatchcase(name, pattern) for pattern in patterns):
            return counter
    return None if NAME in labels else False


def named_as_counter(metric: str) -> bool:
    return metric.endswith(_COUNTER_ENDINGS)


def contradicts(tallies: Ints, *, counter: bool) -> bool:
    """`tallies` has a row for each series of a metric: its steps from sample to sample, its rises and its falls."""
    steps, rises, falls = tallies.T
    if counter:  # it falls at restarts only
        return bool(falls.sum() >= _FEWEST_FALLS and 4 * falls.sum() > rises.sum())
    # A young process's memory never falls either, but it often stands still.
    return bool(not falls.any() and ((rises >= _FEWEST_RISES) & (rises >= 0.95 * steps)).any())
