"""How much of a spectrum is noise, and how many directions stand above it."""

import math

import numpy as np
from numpy.typing import ArrayLike

from stream_outliers.errors import UserError
from stream_outliers.solvers.inputs import Floats

ROUNDING = 1e-6  # singular values under this share of the largest are not told from zero
CLIFF = 2.0


def noise_level(singular_values: ArrayLike, shape: tuple[int, ...]) -> float:
    """The standard deviation of the noise in one entry of a low-rank matrix of this shape; 0 if it has none."""
    return _rank_and_noise(singular_values, shape, ROUNDING)[1]


def choose_rank(singular_values: ArrayLike, shape: tuple[int, ...], *, rounding: float = ROUNDING) -> int:
    """How many of a matrix's singular values stand clear of its noise; 0 for pure noise.

    Give all min(shape) values, of the inlying rows as observed: a solver's low-rank part has lost its noise floor.
    """
    return _rank_and_noise(singular_values, shape, rounding)[0]


def _rank_and_noise(singular_values: ArrayLike, shape: tuple[int, ...], rounding: float) -> tuple[int, float]:
    values = np.sort(np.asarray(singular_values, dtype=float))[::-1][: min(shape)]
    if values.shape != (min(shape),) or not np.isfinite(values).all():
        raise UserError(f"a matrix of shape {shape} has {min(shape)} finite singular values; give them all")
    if not values.any():
        return 0, 0.0
    largest, long = float(values[0]), max(shape)
    values = np.where(values > rounding * largest, values / largest, 0)
    rank, noise = _above_median(values, long)
    cliff = _last_cliff(values, long)
    if cliff >= max(rank, 1):
        # Either the signal fills over half the spectrum, or a few dead or repeated columns lie under the true floor.
        rank, noise = _above_median(values[:cliff], long)
        flat = values[cliff - 1] > 0.6 * noise * (math.sqrt(long - rank) - math.sqrt(cliff - rank))
        if not (rank and flat and cliff - rank > 2 * (len(values) - cliff)):
            rank, noise = cliff, float(_tail_noise(values, long)[cliff])
    return rank, noise * largest


def _above_median(values: Floats, long: int) -> tuple[int, float]:
    """Gavish and Donoho's threshold, with the noise read from the median of the values not yet taken as signal."""
    rank = 0
    while True:
        tail, length = values[rank:], long - rank
        ratio = len(tail) / length
        median_square = 1 - ratio / 3 - 0.0139 * ratio**2.3  # of the Marchenko-Pastur law, within 0.1%
        noise = float(tail[(len(tail) - 1) // 2] + tail[len(tail) // 2]) / 2 / math.sqrt(length * median_square)
        cut = math.sqrt(2 * (ratio + 1) + 8 * ratio / (ratio + 1 + math.sqrt(ratio**2 + 14 * ratio + 1)))
        found = int(np.count_nonzero(values > cut * math.sqrt(length) * noise))
        if found <= rank or found > len(values) // 2:
            return min(max(found, rank), len(values) - 1), noise
        rank = found


def _tail_noise(values: Floats, long: int) -> Floats:
    """For each rank, the noise level that would explain all the values after it."""
    ranks = np.arange(len(values))
    noise: Floats = np.sqrt(np.cumsum(values[::-1] ** 2)[::-1] / ((long - ranks) * (len(values) - ranks)))
    return noise


def _last_cliff(values: Floats, long: int) -> int:
    """The highest rank whose value is far above anything that noise like the rest could give; 0 if there is none."""
    ranks = np.arange(1, len(values))
    rows, columns = long - ranks, len(values) - ranks
    doubt = 7 / (rows * columns)  # a tail of few numbers can be small by chance, one time in e^7
    edge = _tail_noise(values, long)[1:] * (np.sqrt(rows) + np.sqrt(columns)) * np.exp(doubt + np.sqrt(doubt))
    return int(ranks[values[:-1] > CLIFF * edge].max(initial=0))
