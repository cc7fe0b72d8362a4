"""Which metrics are counters. No source says so: the settings decide, or else the name does until the values differ."""

from fnmatch import fnmatchcase

import msgspec

from stream_outliers.features.selectors import NAME, Labels, name_of
from stream_outliers.features.series_settings import SeriesSettings

_COUNTER_ENDINGS = ("_total", "_count", "_sum", "_bucket", "_counter")
_FEWEST_RISES, _FEWEST_FALLS = 60, 8


class Kind(msgspec.Struct):
    """Of one metric, with the steps between samples that all its series have taken."""

    counter: bool
    steps: int = 0
    rises: int = 0
    falls: int = 0

    @classmethod
    def by_name(cls, name: str) -> "Kind":
        return cls(name.endswith(_COUNTER_ENDINGS))

    def contradicted(self) -> bool:
        if self.counter:  # it falls at restarts only
            return self.falls >= _FEWEST_FALLS and 4 * self.falls > self.rises
        # A gauge that lay flat for long and then climbs is an incident, and no counter.
        return not self.falls and self.rises >= max(_FEWEST_RISES, self.steps / 10)


def declared_counter(labels: Labels, settings: SeriesSettings) -> bool | None:
    """None if nothing declares it. What a query has computed, and so has no name of its own, is used as it is."""
    name = name_of(labels)
    for patterns, counter in ((settings.gauges, False), (settings.counters, True)):
        if any(fnmatchcase(name, pattern) for pattern in patterns):
            return counter
    return None if NAME in labels else False
