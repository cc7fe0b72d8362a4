"""What recurs with a period: found by autocorrelation, and proved by prediction."""

import math

import msgspec
import numpy as np

from stream_outliers.detector.history import Clock, Series
from stream_outliers.detector.inliers import column_quantile
from stream_outliers.detector.rows import widened
from stream_outliers.detector.subspace import Subspace, fold

MOST_PERIODS = 12
SHORTEST_PERIOD = 4
LOUDEST = 25  # a tick counts for at most this many typical energies
MOST_COLUMNS = 48  # that are searched for a period


class Season(msgspec.Struct, frozen=True):
    clock: Clock
    profile: np.ndarray  # (period, features): what each tick of the period adds to the usual row
    error: float  # of its predictions, as a share of the error without it

    def at(self, stamps: np.ndarray, width: int) -> np.ndarray:
        return widened(self.profile.take(self.clock.ticks(stamps) % len(self.profile), axis=0), width, 0)


def period_of(season: Season | None) -> int | None:
    return None if season is None else len(season.profile)


def season_at(season: Season | None, stamps: np.ndarray, width: int) -> np.ndarray | float:
    return 0.0 if season is None else season.at(stamps, width)


def find_season(series: Series, subspace: Subspace, last: Season | None, *, spiky: bool) -> Season | None:
    """The season that best predicts the latest stretch of the series from the rest, if any beats none."""
    whitened = _whitened(series.values, subspace)
    day, in_use = series.clock.ticks_in_day or 0, period_of(last) or 0
    periods = {*_likely_periods(whitened), day, 7 * day, in_use}
    errors = {each: _error(whitened, each) for each in sorted(periods) if SHORTEST_PERIOD <= each <= len(whitened) / 3}
    if last is not None and in_use in errors:
        errors[in_use] = (min(errors[in_use], 1.1) + last.error) / 2  # one bad stretch does not end a season

    def doubted(period: int) -> float:
        """A daily or weekly rhythm is to be expected, and so is the one in use. Any other must beat chance."""
        if in_use and in_use % period == 0:
            return errors[period]
        return errors[period] + (0.002 if period in (day, 7 * day) else 2 / math.sqrt(_stretch(whitened, period)))

    best = min(errors, key=doubted, default=None)
    if best is None or doubted(best) >= 1:
        return None
    cycles = _by_period(series.values, best)
    kept, shrink = _weights(_by_period(whitened, best))
    if (
        spiky and shrink.all()
    ):  # one feature's spike must not enter; tidy rows are averaged whole, to stay in the subspace
        table = cycles.reshape(len(cycles), -1)
        usual = (column_quantile(table, 0.5) - column_quantile(-table, 0.5)).reshape(best, -1) / 2
    else:
        weights = kept[:, :, None] * ~np.isnan(cycles)
        with np.errstate(invalid="ignore"):
            usual = (weights * np.nan_to_num(cycles)).sum(axis=0) / weights.sum(axis=0)
        usual = (usual - np.nan_to_num(usual).mean(axis=0)) * shrink[:, None]
    profile = np.zeros_like(usual)
    profile[:, subspace.columns] = np.nan_to_num(usual)[:, subspace.columns]
    return Season(series.clock, np.roll(profile, series.first_tick + len(series.values), axis=0), errors[best])


def _whitened(series: np.ndarray, subspace: Subspace) -> np.ndarray:
    """In units of the score, about the series' own middle, with wild rows drawn in. Empty ticks stay NaN."""
    present = ~np.isnan(series[:, subspace.columns]).all(axis=1)
    rows = series[present]
    middle = np.nan_to_num(column_quantile(rows[:: len(rows) // 256 + 1, subspace.columns], 0.5))
    some = msgspec.structs.replace(subspace, center=middle).whitened(rows)
    if some.shape[1] > MOST_COLUMNS:  # the subspace's own directions, and a count sketch of the rest
        some = np.column_stack([some @ subspace.basis[:, : MOST_COLUMNS // 3], fold(some, 2 * MOST_COLUMNS // 3)])
    energy = np.vecdot(some, some)
    loudest = LOUDEST * np.median(energy) + 1e-30
    some *= np.sqrt(loudest / np.maximum(energy, loudest))[:, None]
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
    """(cycles, period, features), ending with the latest tick. Each cycle is taken about its own middle."""
    count = min(len(series) // period, MOST_PERIODS)
    cycles = series[len(series) - count * period :].reshape(count, period, -1)
    some = cycles[:, :: period // 64 + 1].transpose(1, 0, 2)
    centred: np.ndarray = cycles - column_quantile(some.reshape(len(some), -1), 0.5).reshape(count, 1, -1)
    return centred


def _weights(cycles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which cycles count at each tick, and how much of their mean is more than noise."""
    kept = present = ~np.isnan(cycles[:, :, 0])
    values = np.nan_to_num(cycles)
    for _ in range(2):
        gaps = np.where(present, np.square(values - _mean(values, kept)).sum(axis=2), np.inf)
        kept = present & (gaps <= 3 * np.sort(gaps, axis=0)[present.sum(axis=0) // 2, np.arange(gaps.shape[1])])
    counts, mean = np.maximum(kept.sum(axis=0), 1), _mean(values, kept)
    noise = np.where(kept, gaps, 0).sum(axis=0) / np.maximum(counts - 1, 1) / counts
    ratio = np.minimum(noise / (np.vecdot(mean, mean) + 1e-30), 10)
    everywhere = min(max(3 * (0.9 - float(np.median(ratio))), 0), 1)
    here = 1 - (ratio * (1 + 3 * np.sqrt(2 / cycles.shape[2]))) ** 2
    return kept, np.maximum(np.where(counts > 1, here, 0), everywhere)


def _mean(cycles: np.ndarray, kept: np.ndarray) -> np.ndarray:
    mean: np.ndarray = np.einsum("ct,ctf->tf", kept / np.maximum(kept.sum(axis=0), 1).astype(np.float32), cycles)
    return mean


def _stretch(series: np.ndarray, period: int) -> int:
    return max(period, len(series) // 6 // period * period)


def _error(whitened: np.ndarray, period: int) -> float:
    """The error of predicting the latest stretch with the period, as a share of the error of a flat prediction."""
    stretch = _stretch(whitened, period)
    cycles, actual = _by_period(whitened[:-stretch], period), whitened[-stretch:].reshape(-1, period, whitened.shape[1])
    kept, shrink = _weights(cycles)
    predicted = _mean(np.nan_to_num(cycles), kept) * shrink[:, None]
    actual = actual - np.nansum(actual, axis=(0, 1)) / max(np.count_nonzero(~np.isnan(actual[:, :, 0])), 1)
    return float(np.nansum((actual - predicted + predicted.mean(axis=0)) ** 2) / (np.nansum(actual**2) + 1e-30))
