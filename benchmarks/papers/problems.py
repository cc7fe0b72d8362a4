"""The papers' random problems, with rows as observations."""

import math
from dataclasses import dataclass

import numpy as np

from stream_outliers.solvers.inputs import Floats, Mask


@dataclass(frozen=True)
class Planted:
    X: Floats
    low_rank: Floats
    is_outlier: Mask
    largest_noise_norm: float

    def separated_by(self, score: Floats) -> bool:
        """Li and Haupt's success: some threshold has every outlier above it and no inlier. NaN is never above."""
        score = np.nan_to_num(score)
        return bool(score[self.is_outlier].min() > score[~self.is_outlier].max())

    def found_by(self, outlier: Mask) -> bool:
        return bool((outlier == self.is_outlier).all())

    def spectrum(self, rank: int) -> tuple[float, float, float]:
        """sigma_r(L), and the coherences mu_V (over observations) and mu_L (over observations or features)."""
        left, values, right = np.linalg.svd(self.low_rank[~self.is_outlier], full_matrices=False)
        mu_v, mu_u = (len(side) / rank * float((side[:, :rank] ** 2).sum(axis=1).max()) for side in (left, right.T))
        return float(values[rank - 1]), mu_v, max(mu_v, mu_u)


def outlying_rows(
    seed: int,
    *,
    rows: int = 1000,
    features: int = 100,
    rank: int = 5,
    outliers: int = 200,
    noise: float = 0.0,
    laplace: bool = False,
    observed: float = 1.0,
    strength: float = 1.0,
) -> Planted:
    """Gaussian factors, and outliers of the inliers' size; `strength` multiplies both, and not the noise."""
    rng = np.random.default_rng([seed, 1])  # not the stream that a solver with the same seed draws from
    is_outlier = rng.permutation(rows) < outliers
    low_rank = strength * (rng.normal(size=(rows, rank)) * ~is_outlier[:, None]) @ rng.normal(size=(rank, features))
    X = low_rank.copy()
    X[is_outlier] = rng.normal(scale=strength * math.sqrt(rank), size=(outliers, features))
    largest = 0.0
    if noise:
        added = rng.laplace(scale=noise / math.sqrt(2), size=X.shape) if laplace else rng.normal(0, noise, X.shape)
        X += added
        largest = float(np.linalg.norm(added, axis=1).max())
    if observed < 1:
        X[rng.random(X.shape) >= observed] = np.nan
    return Planted(X, low_rank, is_outlier, largest)


def corrupt_entries(
    seed: int, *, rows: int = 100, features: int = 100, rank: int = 5, corrupt: float = 0.05
) -> tuple[Floats, Floats]:
    """A low-rank part with Gaussian factors, and a sparse part uniform within 10 of its deviations."""
    rng = np.random.default_rng([seed, 2])
    low_rank = rng.normal(size=(rows, rank)) @ rng.normal(size=(rank, features))
    return low_rank, (rng.random(low_rank.shape) < corrupt) * rng.uniform(-10, 10, low_rank.shape) * math.sqrt(rank)


def relative_error(found: Floats, truth: Floats) -> float:
    return float(np.linalg.norm(found - truth) / np.linalg.norm(truth))
