"""Which flags are worth an alert, and how many vector events a model may send."""

import math
from fnmatch import fnmatchcase

import msgspec

from stream_outliers.detector.verdicts import Contribution
from stream_outliers.pipeline.settings import AlertSettings, Rule

# Every feature deviates a little. One counts as at fault if its share is at least this part of the largest.
_AT_FAULT = 0.25
_LATE_PERIODS = 10


def worth_alerting(features: list[Contribution], rules: tuple[Rule, ...]) -> bool:
    """True if a feature at fault passes the first rule that matches its name, or matches none."""
    at_fault = [part for part in features if part.share >= _AT_FAULT * features[0].share]
    return not at_fault or any(_passes(part, rules) for part in at_fault)


def _passes(part: Contribution, rules: tuple[Rule, ...]) -> bool:
    # The exact name matches too, because names such as `disk[0]` hold pattern characters.
    rule = next((rule for rule in rules if rule.match == part.feature or fnmatchcase(part.feature, rule.match)), None)
    if rule is None:
        return True
    change = part.observed - part.expected
    right_way = {"both": True, "up": change > 0, "down": change < 0, "none": False}[rule.direction]
    return right_way and abs(change) >= max(rule.min_change, rule.min_relative_change * abs(part.expected))


class Allowance(msgspec.Struct):
    """The vector events that a model has sent in the current period of stream time."""

    period: int = 0
    used: int = 0

    def spend(self, time: float, settings: AlertSettings) -> bool:
        if settings.max_vector_events is None or math.isnan(time):
            return True
        period = int(time // settings.per_seconds)
        # A late record counts against this period, but one wild timestamp must not hold the period for ever.
        if not 0 <= self.period - period <= _LATE_PERIODS:
            self.period, self.used = period, 0
        self.used += 1
        return self.used <= settings.max_vector_events
