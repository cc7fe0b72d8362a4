"""When things happen, in rows. The pace follows the model's age, so it suits a slow stream and a fast one alike."""

import math

import msgspec
import numpy as np

from stream_outliers.detector.history import DAY
from stream_outliers.detector.limits import Limits
from stream_outliers.detector.model import Model
from stream_outliers.detector.options import Options

SMALLEST_BLOCK, LARGEST_BLOCK = 64, 32_768
SHORTEST_INTERVAL, LONGEST_INTERVAL = 128, 1 << 20
SHORTEST_REACH = 4096


class Schedule(msgspec.Struct):
    age: int = 0  # rows learned since the start or the last rebaseline
    outgrown: int = 0  # the oldest of those, which drift has made stale
    raised: int = 0  # the latest calm rows whose usual level is above the model's
    fitted_at: int = 0
    fitted_stamp: float = math.nan

    @property
    def reach(self) -> int:
        """How many rows the buffer is a sample of."""
        return self.age - self.outgrown

    @property
    def soonest(self) -> int:
        """The first row at which new features may call for a refit."""
        return self.fitted_at + min(self.reach // 32, LONGEST_INTERVAL)

    def block(self, options: Options) -> int:
        size = min(max(self.reach // 32 // SMALLEST_BLOCK * SMALLEST_BLOCK, SMALLEST_BLOCK), LARGEST_BLOCK)
        return min(size, options.warmup - self.age) if self.age < options.warmup else size

    def span(self, options: Options) -> float:
        """How many levels the limits remember."""
        return min(0.75 * self.age, max(400 / options.false_alarm_rate, 1 << 16))

    def pace(self, rows: int, model: Model, options: Options) -> float:
        """How far so many rows move the limits: slowly, until the stream is long enough to show the tail itself."""
        ripeness = self.age * options.false_alarm_rate / 50
        return (
            min((2 if model.tails == "light" else 0.5) + ripeness**2, 4) * rows / min(self.age, 2 * self.span(options))
        )

    def patience(self, options: Options) -> float:
        """A young model is soon doubted, and a stream of millions of rows is given longer than a slow one."""
        policy = options.rebaseline_after
        if policy == "auto":
            return max(min(self.age // 3, 600), min(self.age // 12, LONGEST_INTERVAL), 160)
        return math.inf if policy == "never" else int(policy)

    def refit_delay(
        self, model: Model, limits: Limits, levels: np.ndarray, row: int, time: float, *, hurry: bool
    ) -> int | None:
        """If a refit is due, the rows that it gets to run in. `levels` are the last block's calm ones."""
        light, spiky = model.tails == "light", model.tails == "spiky"
        interval = min(max(self.reach // (10 if spiky else 5), SHORTEST_INTERVAL), LONGEST_INTERVAL)
        waited = row - self.fitted_at
        bar = 0.1 * np.fmin(limits.own, limits.evidence) if light else min(0.35 * model.ceiling, 0.5)
        self.raised = self.raised + len(levels) if 2 * np.count_nonzero(levels > bar) > len(levels) else 0
        drifting = min(self.raised, waited) >= max(interval // 4, SHORTEST_INTERVAL)
        if drifting and light:
            self.outgrown = max(self.age - max(self.reach // 2, self.age // 16, SHORTEST_REACH), 0)
        a_day_old = time - self.fitted_stamp > DAY and waited >= SHORTEST_INTERVAL
        return min(interval // 32, 1 << 16) if hurry or waited >= interval or drifting or a_day_old else None
