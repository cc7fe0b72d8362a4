"""The log's own clock, which ages keys and silences. It counts milliseconds and never runs backwards."""

import math

import msgspec
import numpy as np

from stream_outliers.features.records import Floats, Ints


class Clock(msgspec.Struct):
    """It adds up the steps between records' times, each cut to a longest step.

    So a wild timestamp moves it one step at most, and an outage of the whole log does not make every key idle.
    """

    time: float = math.nan  # of the last record that had one
    elapsed: int = 0
    age: int = 0

    def advance(self, stamps: Floats, longest_step: float) -> Ints:
        """The clock's reading at each record."""
        unknown = np.isnan(stamps)
        if unknown.all():
            return np.full(len(stamps), self.age)
        known = ~unknown if unknown.any() else slice(None)
        times = stamps[known]
        if math.isnan(self.time):
            self.time = float(times[0])
        milliseconds = np.rint(np.concatenate([[self.time], times]) * 1000).astype(np.int64)
        steps, limit = np.zeros(len(stamps), np.int64), round(longest_step * 1000)
        steps[known] = np.diff(milliseconds).clip(-limit, limit)
        elapsed = self.elapsed + np.cumsum(steps)
        ages: Ints = np.maximum(np.maximum.accumulate(elapsed), self.age)
        self.time, self.elapsed, self.age = float(times[-1]), int(elapsed[-1]), int(ages[-1])
        return ages
