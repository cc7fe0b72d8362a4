"""RACOS (Li and Haupt, arXiv 1612.02334): learn the subspace from a small sample, then score every row against it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stream_outliers.errors import UserError
from stream_outliers.solvers.defaults import default_lam
from stream_outliers.solvers.inputs import (
    LARGEST,
    Floats,
    Mask,
    as_floats,
    as_table,
    check_count,
    check_not_negative,
    check_share,
)
from stream_outliers.solvers.iteration import TOL
from stream_outliers.solvers.pursuit import manipulator_pursuit
from stream_outliers.solvers.sketch import SketchKind, isometric_sketch, sketch_matrix
from stream_outliers.solvers.subspace import (
    Subspace,
    given_subspace,
    likely_inliers,
    middle,
    robust_subspace,
    rounding_of,
)

BLOCK_ENTRIES = 1 << 17
SIZES = ((128, 512), (512, 2048))  # default sketch width and sample size, and those tried if they prove too small
MAX_FEATURES = 1000
SPREAD_ROWS = 256
SAMPLE_TOL = 0.1  # the refit needs only to know which rows to trust, which is settled long before the digits are

Reducer = Callable[[NDArray[Any]], Floats]


@dataclass(frozen=True)
class Detection:
    """A row is an outlier if its score, the length of its residual, is above `threshold`.

    The score is NaN for a row that shows no more entries than the rank. `converged` is the sample's pursuit's.
    """

    score: Floats
    outlier: Mask
    rank: int
    threshold: float
    converged: bool


@dataclass(frozen=True)
class _Learned:
    reduce: Reducer
    subspace: Subspace
    converged: bool

    @property
    def rank(self) -> int:
        return int(self.subspace.basis.shape[1])

    @property
    def is_crowded(self) -> bool:
        return 3 * self.rank > len(self.subspace.basis)


@dataclass(frozen=True)
class _Recipe:
    lam: float | None
    noise: float
    trim: float | None
    alpha: float | None
    energy: float | None
    tol: float | None

    def learn(self, sample: Floats, rounding: float, rng: np.random.Generator) -> tuple[Subspace, bool]:
        as_in_paper = self.alpha is not None or self.energy is not None
        if 0 < np.fmax.reduce(np.abs(sample), axis=None) < 1 / LARGEST:
            raise UserError(f"X's values are under {1 / LARGEST:g}, too small to be squared; scale them up")
        tol = (TOL if as_in_paper else SAMPLE_TOL) if self.tol is None else self.tol
        lam = default_lam(sample.shape) if self.lam is None else self.lam
        pursuit = manipulator_pursuit(sample, lam, noise=self.noise, trim=self.trim, seed=rng, tol=tol)
        inliers = likely_inliers(sample, pursuit.outliers)
        if not as_in_paper:
            return robust_subspace(sample, inliers, rounding), pursuit.converged
        _, values, vectors = np.linalg.svd(pursuit.low_rank, full_matrices=False)
        keep = (values > (self.alpha or 0)) & (np.cumsum(values) - values < (self.energy or 1) * values.sum())
        return given_subspace(sample, inliers, vectors[keep & (values > tol * values[0])].T, tol), pursuit.converged


def racos_n(
    X: ArrayLike,
    m: int | None = None,
    q: int | None = None,
    gamma: float | None = None,
    lam: float | None = None,
    seed: int = 0,
    *,
    sketch: SketchKind = "gaussian",
    noise: float = 0.0,
    alpha: float | None = None,
    energy: float | None = None,
    threshold: float | None = None,
    tol: float | None = None,
) -> Detection:
    """Finds the outlying rows of a noisy table, which may be a memory map: it is read a block at a time.

    Rows are sketched to `m` numbers, and a share `gamma` of them goes to Outlier Pursuit with `lam` and the bound
    `noise`. Residuals are sketched again to `q` numbers; None leaves them whole (Psi = I). The rank and `threshold`
    come from the data. Giving `alpha` or `energy` selects the paper's rule instead: the directions of the pursuit's
    low-rank part whose singular values exceed `alpha`, or that hold the share `energy` of their sum.

    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(1000, 3)) @ rng.normal(size=(3, 50)) + 0.1 * rng.normal(size=(1000, 50))
    >>> X[[7, 500]] = rng.normal(size=(2, 50))
    >>> found = racos_n(X)
    >>> found.rank, np.flatnonzero(found.outlier).tolist()
    (3, [7, 500])
    """
    check_count(m=m, q=q)
    check_share(gamma=gamma, energy=energy)
    check_not_negative(alpha=alpha, threshold=threshold)
    table, rng = as_table(X), np.random.default_rng(seed)
    rows, features = table.shape

    def learn(weights: Floats | None) -> _Learned:
        for default_width, default_count in SIZES:
            width = min(m or default_width, features)
            reduce = _sketcher(isometric_sketch(features, width, sketch, rng), weights)
            sample = _read(table, _choose(rows, gamma, max(default_count, 4 * width), rng), reduce)
            found = _Learned(
                reduce, *_Recipe(lam, noise, None, alpha, energy, tol).learn(sample, rounding_of(table), rng)
            )
            if m is not None or width == features:
                break
            if not found.is_crowded and found.subspace.typical <= 0.5 * np.median(np.linalg.norm(sample, axis=1)):
                break
        return found

    learned = learn(None)
    if not noise and (m, alpha, energy, threshold) == (None,) * 4:
        learned = _or_in_like_units(learned, learn, table, slice(None), rng)
    second_sketch = None if q is None else sketch_matrix(len(learned.subspace.basis), q, sketch, seed=rng)
    return _detect(table, learned, second_sketch, threshold)


def racos_i(
    X: ArrayLike,
    gamma1: float | None = None,
    gamma2: float | None = None,
    trim: float | None = None,
    lam: float | None = None,
    seed: int = 0,
    *,
    noise: float = 0.0,
    alpha: float | None = None,
    energy: float | None = None,
    threshold: float | None = None,
    tol: float | None = None,
) -> Detection:
    """Finds the outlying rows of a table with missing entries (NaN), with or without noise.

    A share `gamma1` of the features is kept, and a share `gamma2` of the rows goes to Manipulator Pursuit, trimmed to
    show at most the share `trim` of their entries. The other parameters are those of `racos_n`.
    """
    check_share(gamma1=gamma1, gamma2=gamma2, energy=energy)
    check_not_negative(alpha=alpha, threshold=threshold)
    table, rng = as_table(X), np.random.default_rng(seed)
    rows, features = table.shape
    kept = _choose(features, gamma1, MAX_FEATURES, rng)

    def learn(weights: Floats | None) -> _Learned:
        def reduce(block: NDArray[Any]) -> Floats:
            return _weighted(as_floats(block[:, kept]), weights)

        count = SIZES[0][1]
        sample = _read(table, _choose(rows, gamma2, count, rng), reduce)
        if gamma2 is None and (observed := float(np.isfinite(sample).mean())) < 0.4:
            sample = _read(table, _choose(rows, None, round(count * 0.4 / max(observed, 0.05)), rng), reduce)
        return _Learned(reduce, *_Recipe(lam, noise, trim, alpha, energy, tol).learn(sample, rounding_of(table), rng))

    learned = learn(None)
    if not noise and (gamma1, alpha, energy, threshold) == (None,) * 4:
        learned = _or_in_like_units(learned, learn, table, kept, rng)
    return _detect(table, learned, None, threshold)


def _or_in_like_units(
    plain: _Learned,
    learn: Callable[[Floats], _Learned],
    table: NDArray[Any],
    columns: slice | NDArray[np.int64],
    rng: np.random.Generator,
) -> _Learned:
    """Features in unlike units have unlike noise, which passes for rank until no residual is left to judge by."""
    if not plain.is_crowded:
        return plain
    sample = _read(table, _choose(len(table), None, SPREAD_ROWS, rng), lambda block: as_floats(block[:, columns]))
    low, high = np.nanquantile(np.where(np.isnan(sample).all(axis=0), 0.0, sample.astype(float)), [0.1, 0.9], axis=0)
    spreads = np.where(high - low > 1 / LARGEST, high - low, np.nan)
    evened = learn(np.nan_to_num(middle(spreads) / spreads, nan=1.0))
    return evened if evened.rank < 0.75 * plain.rank else plain


def _weighted(block: NDArray[Any], weights: Floats | None) -> Floats:
    return block.astype(float, copy=False) if weights is None else block * weights


def _sketcher(sketch: Callable[[Floats], Floats], weights: Floats | None) -> Reducer:
    def reduce(block: NDArray[Any]) -> Floats:
        with np.errstate(all="ignore"):
            reduced = sketch(_weighted(block, weights))
        # A bad entry shows in the sketch, which is cheaper to search than the block.
        if not np.abs(reduced).max() <= LARGEST and np.isnan(as_floats(block)).any():
            raise UserError("X has missing entries (NaN), which a sketch cannot skip; use racos_i")
        return reduced

    return reduce


def _choose(total: int, share: float | None, default: int, rng: np.random.Generator) -> NDArray[np.int64]:
    count = min(default, total) if share is None else max(round(share * total), 1)
    return np.sort(rng.choice(total, count, replace=False))


def _block_rows(table: NDArray[Any]) -> int:
    return max(BLOCK_ENTRIES // int(table.shape[1]), 16)


def _read(table: NDArray[Any], rows: NDArray[np.int64], reduce: Reducer) -> Floats:
    block = _block_rows(table)
    return np.concatenate([reduce(table[rows[start : start + block]]) for start in range(0, len(rows), block)])


def _detect(table: NDArray[Any], learned: _Learned, second_sketch: Any, threshold: float | None) -> Detection:
    subspace, score, block = learned.subspace, np.empty(len(table)), _block_rows(table)
    for start in range(0, len(table), block):
        score[start : start + block] = subspace.score(learned.reduce(table[start : start + block]), second_sketch)
    if threshold is None:
        threshold = subspace.threshold(score, None if second_sketch is None else second_sketch.shape[1])
    return Detection(score, score > threshold, learned.rank, threshold, learned.converged)
