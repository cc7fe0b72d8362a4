"""What recurs with a period: kept in a history of the stream, found by autocorrelation, and proved by prediction."""

import msgspec
import numpy as np

from stream_outliers.detector.rows import storable, widened
from stream_outliers.detector.subspace import Subspace

DAY = 86_400
MOST_TICKS = 16_384
MOST_PERIODS = 12
SHORTEST_PERIOD = 4
NEVER = -(1 << 62)
LOUDEST = 25  # a tick counts for at most this many typical energies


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
        spacing = float(np.median(np.diff(np.sort(stamps))))
        if spacing > DAY / 2:
            return cls(float(stamps[-1]) - spacing / 2, spacing, None)
        ticks_in_day = max(round(DAY / max(spacing, 60, 5 * DAY / capacity)), 1)
        step = DAY / ticks_in_day
        # A stream with one row a tick gets its rows in the middle of ticks, where jitter cannot move them.
        return cls(float(stamps[-1]) - step / 2 if spacing > 0.9 * step else 0, step, ticks_in_day)

    def ticks(self, stamps: np.ndarray) -> np.ndarray:
        return np.floor((np.clip(np.nan_to_num(stamps), -1e15, 1e15) - self.origin) / self.step).astype(np.int64)


class Season(msgspec.Struct, frozen=True):
    clock: Clock
    profile: np.ndarray  # (period, features): what each tick of the period adds to the usual row

    def at(self, stamps: np.ndarray, width: int) -> np.ndarray:
        return widened(self.profile[self.clock.ticks(stamps) % len(self.profile)], width, 0)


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
        self.values = widened(widened(self.values.T, size).T, rows.shape[1])
        self.ticks, self.origin = widened(self.ticks, size, NEVER), widened(self.origin, rows.shape[1], 0)
        with np.errstate(over="ignore"):
            self.values[places], self.ticks[places] = rows[firsts] - self.origin, ticks[firsts]

    def shortened(self, capacity: int) -> "History":
        kept = np.flatnonzero((self.ticks > self.last_tick - capacity) & (self.ticks <= self.last_tick))
        places = (self.ticks[kept] - self.first_tick) % capacity
        size = int(places.max(initial=0)) + 1
        values, ticks = np.full((size, self.values.shape[1]), np.nan, np.float32), np.full(size, NEVER)
        values[places], ticks[places] = self.values[kept], self.ticks[kept]
        return msgspec.structs.replace(self, capacity=capacity, values=values, ticks=ticks)

    def series(self, recent_stamps: np.ndarray, width: int) -> tuple[np.ndarray, int]:
        """One row for each tick up to now, oldest first and NaN where none came, and the first row's tick."""
        now = int(np.median(self.clock.ticks(recent_stamps[-5:])))  # one wild stamp does not move it
        held = np.flatnonzero((self.ticks <= now) & (self.ticks > now - self.capacity))
        start = int(self.ticks[held].min(initial=now))
        series = np.full((now + 1 - start, width), np.nan)
        series[self.ticks[held] - start] = widened(storable(self.values[held]), width)
        return series, start


def find_season(series: np.ndarray, start: int, clock: Clock, subspace: Subspace, period: int | None) -> Season | None:
    """The season that best predicts the latest stretch of `series` from the rest, if any beats none."""
    whitened = _whitened(series, subspace)
    day = clock.ticks_in_day
    periods = {*_likely_periods(whitened), *([day, 7 * day] if day else []), *([period] if period else [])}
    # A daily or weekly rhythm is to be expected, and so is the one in use. Any other has to do clearly better.
    errors = {
        each: _error(whitened, each) + (0.002 if each in (day, 7 * (day or 0)) else 0.03) - 0.015 * (each == period)
        for each in sorted(periods)
        if each >= SHORTEST_PERIOD and len(series) >= 3 * each
    }
    if not errors or min(errors.values()) >= 1 + 0.001 * (period is not None):
        return None
    best = min(errors, key=errors.__getitem__)
    weights, shrink = _weights(_by_period(whitened, best))
    cycles = _by_period(series, best)
    weights = weights[:, :, None] * ~np.isnan(cycles)
    with np.errstate(invalid="ignore"):
        means = (weights * np.nan_to_num(cycles)).sum(axis=0) / weights.sum(axis=0)
        level = np.nansum(means, axis=0) / np.count_nonzero(~np.isnan(means), axis=0)
    profile = np.zeros_like(means)
    profile[:, subspace.columns] = np.nan_to_num((means - level) * shrink[:, None] + 0 * level)[:, subspace.columns]
    return Season(clock, np.roll(profile, start + len(series), axis=0))


def _whitened(series: np.ndarray, subspace: Subspace) -> np.ndarray:
    """In units of the score, about the series' own middle, with wild rows drawn in. Empty ticks stay NaN."""
    present = ~np.isnan(series[:, subspace.columns]).all(axis=1)
    rows = series[present]
    middle = np.nan_to_num(np.median(np.nan_to_num(rows[:: len(rows) // 256 + 1]), axis=0))[subspace.columns]
    some = msgspec.structs.replace(subspace, center=middle).whitened(rows)
    energy = np.vecdot(some, some)
    some *= np.sqrt(np.minimum(LOUDEST * np.median(energy) / (energy + 1e-30), 1))[:, None]
    whitened = np.full((len(series), some.shape[1]), np.nan, np.float32)
    whitened[present] = some
    return whitened


def _likely_periods(whitened: np.ndarray) -> list[int]:
    """The lag at whose multiples the series agrees with itself most, and its smallest divisor that does as well."""
    size = len(whitened)
    lags = np.arange(SHORTEST_PERIOD, size // 3 + 1)
    if not len(lags):
        return []
    some = np.nan_to_num(whitened.T)
    power = np.abs(np.fft.rfft(some - some.mean(axis=1, keepdims=True), 1 << (2 * size - 1).bit_length())) ** 2
    agreement = np.fft.irfft(power.sum(axis=0))[:size] / np.arange(size, 0, -1)
    multiples = lags[:, None] * np.arange(1, MOST_PERIODS + 1)
    usable = multiples < 0.75 * size
    multiples = np.where(usable, multiples, 1)
    # Each is set against the lags just before it, so that a slow drift does not pass for a period.
    sums = np.concatenate([[0], np.cumsum(agreement)])
    around = (
        sums[multiples + lags[:, None] // 2 * usable] - sums[np.maximum(multiples - (lags[:, None] + 1) // 2, 1)]
    ) / lags[:, None]
    peaks = ((agreement[multiples] - around) * usable).sum(axis=1) / usable.sum(axis=1)
    best = int(lags[peaks.argmax()])
    near_multiple = np.abs(best - np.round(best / lags) * lags) <= 1
    good = near_multiple & (peaks >= 0.6 * peaks.max()) & (peaks >= np.maximum(np.roll(peaks, 1), np.roll(peaks, -1)))
    return [best, *lags[good][:1].tolist()]


def _by_period(series: np.ndarray, period: int) -> np.ndarray:
    """(cycles, period, features), ending with the latest tick."""
    cycles = min(len(series) // period, MOST_PERIODS)
    return series[len(series) - cycles * period :].reshape(cycles, period, -1)


def _weights(cycles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which cycles count at each tick, and how much of their mean is more than noise.

    Whole rows are kept or dropped, and shrunk. A median for each feature would leave the subspace.
    """
    present = ~np.isnan(cycles[:, :, 0])
    values = np.nan_to_num(cycles)
    kept = present
    for _ in range(2):
        mean = np.einsum("ct,ctf->tf", kept / np.maximum(kept.sum(axis=0), 1).astype(np.float32), values)
        gaps = np.where(present, np.square(values - mean).sum(axis=2), np.inf)
        kept = present & (gaps <= 3 * np.sort(gaps, axis=0)[present.sum(axis=0) // 2, np.arange(gaps.shape[1])])
    counts = np.maximum(kept.sum(axis=0), 1)
    mean = np.einsum("ct,ctf->tf", kept / counts.astype(np.float32), values)
    mean -= mean.mean(axis=0)
    noise = np.where(kept, gaps, 0).sum(axis=0) / np.maximum(counts - 1, 1) / counts
    noise *= 1 + 3 * np.sqrt(2 / cycles.shape[2])
    return kept, np.where(counts > 1, np.maximum(1 - (noise / (np.vecdot(mean, mean) + 1e-30)) ** 2, 0), 0)


def _error(whitened: np.ndarray, period: int) -> float:
    """The error of predicting the latest stretch with the period, as a share of the error of a flat prediction."""
    stretch = max(period, len(whitened) // 6 // period * period)
    cycles, actual = _by_period(whitened[:-stretch], period), whitened[-stretch:].reshape(-1, period, whitened.shape[1])
    kept, shrink = _weights(cycles)
    mean = np.einsum("ct,ctf->tf", kept / np.maximum(kept.sum(axis=0), 1), np.nan_to_num(cycles))
    actual = actual - np.nansum(actual, axis=(0, 1)) / max(np.count_nonzero(~np.isnan(actual[:, :, 0])), 1)
    missed = actual - (mean - mean.mean(axis=0)) * shrink[:, None]
    return float(np.nansum(missed**2) / (np.nansum(actual**2) + 1e-30))
