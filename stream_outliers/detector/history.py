"""One row for each recent tick of the stream's clock, from which seasons are learned."""

from dataclasses import dataclass

import msgspec
import numpy as np

from stream_outliers.detector.rows import storable, widened

DAY = 86_400
MOST_TICKS = 16_384
NEVER = -(1 << 62)


def usual_gap(stamps: np.ndarray) -> float:
    """Between stamps; 0 if most are alike, or if too few are known."""
    gaps = np.diff(np.sort(stamps[np.isfinite(stamps)]))
    return float(np.median(gaps)) if len(gaps) else 0.0


class Clock(msgspec.Struct, frozen=True):
    """Cuts stamps into ticks."""

    origin: float
    step: float
    ticks_in_day: int | None

    @classmethod
    def of(cls, stamps: np.ndarray, timed: bool, capacity: int) -> "Clock":
        stamps = stamps[np.isfinite(stamps)]
        if not timed or len(stamps) < 2:
            return cls(0, 1, None)
        spacing = usual_gap(stamps)
        if spacing > DAY / 2:
            return cls(float(stamps[-1]) - spacing / 2, spacing, None)
        ticks_in_day = max(round(DAY / max(spacing, 60, 5 * DAY / capacity)), 1)
        step = DAY / ticks_in_day
        # A stream with one row a tick gets its rows in the middle of ticks, where jitter cannot move them.
        return cls(float(stamps[-1]) - step / 2 if spacing > 0.9 * step else 0, step, ticks_in_day)

    def ticks(self, stamps: np.ndarray) -> np.ndarray:
        ticks: np.ndarray = np.floor((np.fmin(np.fmax(stamps, -1e15), 1e15) - self.origin) / self.step)
        return ticks.astype(np.int64)


@dataclass(frozen=True)
class Series:
    values: np.ndarray  # a row for each tick up to now, oldest first, and NaN where none came
    first_tick: int
    clock: Clock


class History(msgspec.Struct):
    """The first row of each of the latest ticks, in a ring that grows as it fills. Flagged rows are kept too."""

    clock: Clock
    capacity: int
    first_tick: int
    origin: np.ndarray  # subtracted, so that float32 keeps the digits that vary
    values: np.ndarray = msgspec.field(default_factory=lambda: np.empty((0, 0), np.float32))
    ticks: np.ndarray = msgspec.field(default_factory=lambda: np.empty(0, np.int64))
    last_tick: int = NEVER

    def add(self, rows: np.ndarray, stamps: np.ndarray) -> None:
        if np.isnan(stamps).any():
            rows, stamps = rows[~np.isnan(stamps)], stamps[~np.isnan(stamps)]
        ticks = self.clock.ticks(stamps)
        firsts = np.flatnonzero(ticks != np.concatenate([[self.last_tick], ticks[:-1]]))
        if not len(firsts):
            return
        self.last_tick = int(ticks[-1])
        places = (ticks[firsts] - self.first_tick) % self.capacity
        size = min(1 << int(places.max()).bit_length(), self.capacity)
        if size > len(self.values):
            self.values = np.pad(self.values, ((0, size - len(self.values)), (0, 0)), constant_values=np.nan)
        self.values = widened(self.values, rows.shape[1])
        self.ticks, self.origin = widened(self.ticks, size, NEVER), widened(self.origin, rows.shape[1], 0)
        self.ticks[places] = ticks[firsts]
        with np.errstate(over="ignore"):
            if len(firsts) == len(rows) and (np.diff(places) == 1).all():
                np.subtract(rows, self.origin, out=self.values[places[0] : places[-1] + 1], casting="same_kind")
            else:
                self.values[places] = rows[firsts] - self.origin

    def shortened(self, capacity: int) -> "History":
        kept = np.flatnonzero((self.ticks > self.last_tick - capacity) & (self.ticks <= self.last_tick))
        places = (self.ticks[kept] - self.first_tick) % capacity
        size = int(places.max(initial=0)) + 1
        values, ticks = np.full((size, self.values.shape[1]), np.nan, np.float32), np.full(size, NEVER)
        values[places], ticks[places] = self.values[kept], self.ticks[kept]
        return msgspec.structs.replace(self, capacity=capacity, values=values, ticks=ticks)

    def series(self, recent_stamps: np.ndarray, width: int) -> Series:
        now = int(np.median(self.clock.ticks(recent_stamps[-5:])))  # one wild stamp does not move it
        held = np.flatnonzero((self.ticks <= now) & (self.ticks > now - self.capacity))
        start = int(self.ticks[held].min(initial=now))
        series = np.full((now + 1 - start, width), np.nan)
        series[self.ticks[held] - start] = widened(storable(self.values[held]), width)
        return Series(series, start, self.clock)
