"""Ways to tell which rows, and which cells, of a sample are normal."""

import math

import numpy as np

from stream_outliers.detector.options import Options
from stream_outliers.solvers import default_lam, manipulator_pursuit, noise_level, sketch_matrix, sparse_plus_low_rank
from stream_outliers.solvers.spectral import right_singular

LARGEST_CLUSTER = 0.15  # a larger group that keeps to itself is a regime of the stream, not an anomaly
MAD_TO_DEVIATION = 1.4826


def pursued_misfit(scaled: np.ndarray, options: Options, rng: np.random.Generator) -> np.ndarray:
    """How much of each row the pursuit, run on a sketch, leaves outside its low-rank part."""
    width, size = scaled.shape[1], options.sketch_size
    if width > size and np.isnan(scaled).any():
        scaled = scaled[:, rng.choice(width, size, replace=False)]  # a dense sketch would spread every gap
    elif width > size:
        scaled = scaled @ sketch_matrix(width, size, seed=rng, dtype=np.float32)
    seen = ~np.isnan(scaled)
    found = manipulator_pursuit(
        scaled,
        options.lam or default_lam(scaled.shape),
        noise=_noise(scaled) * math.sqrt(seen.sum()),
        tol=1e-2,
        max_iter=15,
    )
    left = np.where(seen, scaled - found.low_rank, 0)
    counts = seen.sum(axis=1)
    return np.where(counts > 0, np.vecdot(left, left) / np.maximum(counts, 1), np.inf)


def cluster_members(whitened: np.ndarray, residual: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rows in a small, tight group far along a direction that the others hardly use.

    A fit takes such a group in as one more dimension, where it has no residual, or else as one feature's noise. Either
    way it makes that direction skewed.
    """
    members = np.zeros(len(whitened), bool)
    if not len(whitened):
        return members
    whitened = np.clip(whitened - whitened.mean(axis=0), -10, 10)
    along = whitened @ whitened[rng.choice(len(whitened), 24)].T
    for _ in range(4):
        directions = whitened.T @ np.square(along)
        along = whitened @ (directions / (np.linalg.norm(directions, axis=0) + 1e-30))
    skews = np.einsum("ij,ij,ij->j", *[np.clip(residual[:1024], -10, 10)] * 3)
    most = np.argsort(-np.abs(skews))[:3]
    along = np.concatenate([along.T, (residual[:, most] * np.sign(skews[most])).T])
    along -= np.median(along[:, :512], axis=1, keepdims=True)
    spreads = MAD_TO_DEVIATION * np.median(np.abs(along[:, :512]), axis=1)
    for place, spread in zip(along, spreads, strict=True):
        far, between = place > 7 * spread, np.count_nonzero(place > 4 * spread)
        apart = max(2, 0.9 * between) <= np.count_nonzero(far) <= LARGEST_CLUSTER * len(place)
        if apart and place[far].std() < max(3 * spread, 0.1 * place[far].mean()):
            members |= far
    return members


def corrupt_cells(scaled: np.ndarray) -> np.ndarray:
    """The cells that the entry-wise decomposition takes out of the low-rank part."""
    found = sparse_plus_low_rank(scaled, tol=1e-3, max_iter=40)
    return spikes(scaled - found.low_rank)


def spikes(residual: np.ndarray) -> np.ndarray:
    """Cells far outside their column's usual residual."""
    size = np.abs(residual)
    cells: np.ndarray = size > 6 * MAD_TO_DEVIATION * column_quantile(size, 0.75) / 1.7
    return cells


def column_quantile(table: np.ndarray, share: float) -> np.ndarray:
    """An observed value of each column, skipping NaN, and many times quicker than `np.nanquantile`."""
    if not len(table):
        return np.full(table.shape[1], np.nan)
    rising = np.sort(table.T, axis=1)
    places = (share * (np.count_nonzero(~np.isnan(rising), axis=1) - 1)).astype(np.intp)
    values: np.ndarray = rising[np.arange(len(rising)), places]
    return values


def _noise(scaled: np.ndarray) -> float:
    """One entry's noise, from the shorter rows. Gaps would pass for noise, so a table with gaps is fitted exactly."""
    if np.isnan(scaled).any():
        return 0.0
    shorter = scaled[np.argsort(np.vecdot(scaled, scaled))[: len(scaled) // 2 + 1]]
    tall = shorter if len(shorter) >= shorter.shape[1] else shorter.T
    return noise_level(right_singular(tall)[0], shorter.shape)
