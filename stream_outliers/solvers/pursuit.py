"""Outlier Pursuit and Manipulator Pursuit: a low-rank matrix plus a few whole rows that do not belong."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from stream_outliers.solvers.defaults import default_lam, fitted_lam, fitted_noise_bound
from stream_outliers.solvers.inputs import Floats, Mask, as_floats, check_not_negative, check_positive, check_share
from stream_outliers.solvers.iteration import MAX_ITER, ROUGH_TOL, TOL, Scaled, minimise
from stream_outliers.solvers.penalties import RowMisfit
from stream_outliers.solvers.spectral import SingularValueShrinker
from stream_outliers.solvers.subspace import Subspace, likely_inliers, robust_subspace, rounding_of

PILOT_COLUMNS = 128


@dataclass(frozen=True)
class Pursuit:
    """`low_rank` and `outliers` are shaped like X. `low_rank` fills missing entries; `outliers` is zero there."""

    low_rank: Floats
    outliers: Floats
    converged: bool
    iterations: int
    lam: float


def outlier_pursuit(
    X: ArrayLike,
    lam: float | None = None,
    *,
    noise: float | Literal["auto"] = 0.0,
    tol: float = TOL,
    max_iter: int = MAX_ITER,
) -> Pursuit:
    """Minimises |L|_* + lam * (sum of C's row norms) subject to |X - L - C|_F <= noise.

    `noise` bounds the whole table's noise, not one entry's; "auto" estimates it. Without `lam`, a rough fit
    chooses it; pass `default_lam(X.shape)` to save that fit's time.

    >>> X = np.outer(np.arange(1.0, 41), [1, 2, 3, 4, 5])
    >>> X[9] = [5, -4, 3, -2, 1]
    >>> np.flatnonzero(outlier_pursuit(X).outliers.any(axis=1)).tolist()
    [9]
    """
    return manipulator_pursuit(X, lam, noise=noise, tol=tol, max_iter=max_iter)


def manipulator_pursuit(
    X: ArrayLike,
    lam: float | None = None,
    *,
    noise: float | Literal["auto"] = 0.0,
    trim: float | None = None,
    seed: int | np.random.Generator = 0,
    tol: float = TOL,
    max_iter: int = MAX_ITER,
) -> Pursuit:
    """Outlier Pursuit held to the observed entries only; NaN is missing.

    `trim` first hides entries, at random by `seed`, of each row that shows more than that share of them.
    """
    check_positive(lam=lam)
    check_not_negative(noise=None if noise == "auto" else noise)
    check_share(trim=trim)
    table = as_floats(X)
    if trim is not None:
        table = trim_rows(table, trim, np.random.default_rng(seed))
    scaled = Scaled.of(table, tol)
    if lam is None or noise == "auto":
        pilot, subspace, outliers = _pilot(table, lam, seed)
        lam = fitted_lam(default_lam(table.shape), pilot, subspace, outliers) if lam is None else lam
        if noise == "auto":
            noise = fitted_noise_bound(table.shape, scaled.observed_share, lam, subspace, outliers)
    lam = float(lam)
    found = minimise(
        scaled.values,
        scaled.observed,
        SingularValueShrinker(),
        RowMisfit(lam, float(noise) / scaled.unit),
        step=math.sqrt(table.shape[1]) / lam,
        tol=tol,
        max_iter=max_iter,
    )
    return Pursuit(scaled.restore(found.low_rank), scaled.restore(found.sparse), found.converged, found.iterations, lam)


def _pilot(table: Floats, lam: float | None, seed: int | np.random.Generator) -> tuple[Floats, Subspace, Mask]:
    """A rough answer from some of the columns, to set parameters by: those columns, their subspace, the outliers."""
    width = round(PILOT_COLUMNS / max(float(np.isfinite(table).mean()), 0.01))
    pilot = table[:, np.random.default_rng(seed).permutation(table.shape[1])[:width]].astype(float, order="C")
    rough = manipulator_pursuit(pilot, lam or default_lam(pilot.shape), tol=ROUGH_TOL)
    subspace = robust_subspace(pilot, likely_inliers(pilot, rough.outliers), rounding_of(table))
    scores = subspace.score(pilot)
    return pilot, subspace, scores > subspace.threshold(scores)


def trim_rows(table: Floats, share: float, rng: np.random.Generator) -> Floats:
    """Hides observed entries at random until no row shows more than `share` of its entries."""
    keep = max(int(share * table.shape[1] + 1e-9), 1)
    draws = np.where(np.isnan(table), np.inf, rng.random(table.shape))
    last_kept = np.partition(draws, keep - 1, axis=1)[:, keep - 1 : keep]
    return np.where(draws <= last_kept, table, np.nan)
