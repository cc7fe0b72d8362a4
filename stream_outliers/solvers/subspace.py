"""The inliers' subspace, refitted by least squares on the rows that a pursuit left alone.

A pursuit's own low-rank part is shrunk, and under noise its rank says more about lam than about the data.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from stream_outliers.solvers.completion import Fit, complete, coordinates
from stream_outliers.solvers.inputs import Floats, Mask
from stream_outliers.solvers.penalties import row_norms
from stream_outliers.solvers.rank import choose_rank
from stream_outliers.solvers.threshold import chi_quantile, find_threshold

MAX_ROUNDS = 8
COMPLETION_ROUNDING = 1e-9  # a fit with gaps is iterated, and not to the last digit
UNUSED = 0.15  # a direction's median use over its mean use; 0.67 if coordinates are Gaussian


@dataclass(frozen=True)
class Subspace:
    basis: Floats  # (columns, rank), orthonormal
    ridge: Floats  # on each coordinate of a row with gaps
    whitener: Floats  # from coordinates to those whose squared length is the row's leverage
    credit: Floats  # how much of its leverage along each of those excuses a row's residual
    known: Mask  # the columns that the fit saw enough of
    freedom: float  # numbers left in a typical row's residual
    floor: float  # residuals under this are rounding
    typical: float = 0.0  # an inlier's score

    def split(self, table: Floats) -> tuple[Floats, Floats, Floats]:
        """Each row's residual, its whitened coordinates, and how many numbers are free in the residual."""
        seen = ~np.isnan(table) & self.known
        if seen.all():
            found: Floats = table @ self.basis
            left = table - found @ self.basis.T
            return left, found @ self.whitener, np.full(len(table), float(table.shape[1] - found.shape[1]))
        values, weights = np.where(seen, table, 0), seen.astype(float)
        found = coordinates(values, weights, self.basis, self.ridge)
        return (values - found @ self.basis.T) * weights, found @ self.whitener, weights.sum(axis=1) - found.shape[1]

    def score(self, table: Floats, second_sketch: Floats | None = None, fitted: Mask | None = None) -> Floats:
        """Residual lengths on one scale, allowing for missing entries and for the basis's own error along each row."""
        left, whitened, freedom = self.split(table)
        variance = 1 + row_norms(whitened * self.credit) ** 2
        if fitted is not None:
            variance = np.where(fitted, np.maximum(1 - row_norms(whitened) ** 2, 0.05), variance)
        lengths = row_norms(left if second_sketch is None else left @ second_sketch) / np.sqrt(variance)
        return np.where(freedom >= 1, lengths * (chi_quantile(self.freedom, 4) / chi_quantile(freedom, 4)), np.nan)

    def threshold(self, scores: Floats, second_width: int | None = None, widest: float = 10) -> float:
        """The score that no inlier among these should pass."""
        # A second sketch blurs each length as a chi law of its own would.
        freedom = self.freedom * (1 if second_width is None else second_width / (second_width + self.freedom + 1))
        return max(find_threshold(scores, self.typical, freedom, widest), self.floor)

    @property
    def noise(self) -> float:
        """The standard deviation of the noise in one entry."""
        return self.typical / float(chi_quantile(self.freedom, 0)) if self.typical > self.floor else 0.0


def rounding_of(table: np.ndarray) -> float:
    """The share of the largest singular value under which a residual may be only rounding."""
    return 2e-7 if table.dtype.char == "f" else 1e-12


def live_rows(table: Floats) -> Mask:
    """A row of zeros and gaps fits every subspace, so it is evidence for none."""
    return np.asarray((np.abs(table) > 0).any(axis=1))


def likely_inliers(table: Floats, outlier_part: Floats) -> Mask:
    """Rows whose outlying part is, entry for entry, no more than twice that of the best-fitting three tenths."""
    live = live_rows(table)
    if not live.any():
        return live
    misfit = row_norms(outlier_part) / np.sqrt(np.maximum(np.isfinite(table).sum(axis=1), 1))
    inliers: Mask = live & (misfit <= 2 * np.sort(misfit[live])[int(0.3 * live.sum())])
    return inliers


def robust_subspace(table: Floats, inliers: Mask, rounding: float) -> Subspace:
    """Fits the likely inliers, takes the rows that fit agrees with, and repeats until they stay the same."""
    allowed = live_rows(table)
    rounding = max(rounding, COMPLETION_ROUNDING) if np.isnan(table).any() else rounding
    for _ in range(MAX_ROUNDS):
        subspace = _describe(table[inliers], _fit(table[inliers], rounding), rounding)
        strays = np.flatnonzero(inliers)[_minority(subspace.split(table[inliers])[1])]
        scores = subspace.score(table, fitted=inliers)
        subspace = replace(subspace, typical=middle(scores[inliers]))
        allowed[strays] = False
        agreed = allowed & (scores <= subspace.threshold(scores, widest=2))
        if len(strays):  # their direction is still in this fit, and would let in more like them
            agreed &= inliers
        gained, lost = np.count_nonzero(agreed & ~inliers), np.count_nonzero(inliers & ~agreed)
        if not agreed.any() or (not lost and gained <= 0.1 * agreed.sum()):
            break
        inliers = agreed
    return subspace


def given_subspace(table: Floats, inliers: Mask, basis: Floats, rounding: float) -> Subspace:
    """A basis taken as it is, so that scores are plain residual lengths."""
    subspace = _describe(table[inliers], Fit(basis, np.ones(basis.shape[1]), 0.0), rounding)
    subspace = replace(subspace, credit=np.zeros_like(subspace.credit))
    return replace(subspace, typical=middle(subspace.score(table[inliers])))


def middle(values: Floats) -> float:
    rising = np.sort(values[~np.isnan(values)])
    return float(rising[len(rising) // 2]) if len(rising) else 0.0


def _fit(rows: Floats, rounding: float) -> Fit:
    seen = ~np.isnan(rows)
    if not seen.any():
        return Fit(np.empty((rows.shape[1], 0)), np.empty(0), 0.0)
    if not seen.all():
        return complete(np.where(seen, rows, 0), seen.astype(float), rounding)
    _, values, vectors = np.linalg.svd(rows, full_matrices=False)
    rank = choose_rank(values, rows.shape, rounding=rounding)
    return Fit(vectors[:rank].T, values[:rank], float(values[rank:] @ values[rank:]))


def _describe(rows: Floats, fit: Fit, rounding: float) -> Subspace:
    seen, rank = ~np.isnan(rows), len(fit.strengths)
    counts = seen.sum(axis=0)
    known = counts >= min(2 * rank + 1, middle(counts))
    freedom = max(middle((seen & known).sum(axis=1)) - rank, 1)
    plain = Subspace(fit.basis, fit.ridge, np.eye(rank), np.ones(rank), known, freedom, 0.0)
    _, found, free = plain.split(rows)
    _, values, turn = np.linalg.svd(found[free >= 1], full_matrices=False)
    largest = float(values.max(initial=0))
    share = float(seen[:, known].mean()) if seen.any() else 1.0
    whitener = turn.T / np.maximum(values * math.sqrt(share), rounding * largest + 1e-300)
    # Far out along a direction that is barely above the noise is where outliers lie, not where large inliers do.
    credit = np.minimum(values / (30 * math.sqrt(fit.energy / (share * len(known))) + 1e-100), 1)
    return replace(plain, whitener=whitener, credit=credit, floor=rounding * largest)


def _minority(whitened: Floats) -> Mask:
    """Rows along a direction that most rows do not use: a lone outlier or a tight cluster that the fit took in.

    After whitening, rows from independent subspaces are orthogonal, whatever the angle between those subspaces.
    Rows with leverage enough to decide a direction count too: if they are inliers, the others will vouch for them.
    """
    if not whitened.size:
        return np.zeros(len(whitened), dtype=bool)
    lengths, rank = row_norms(whitened), whitened.shape[1]
    decisive: Mask = lengths * chi_quantile(rank, 0) > middle(lengths) * chi_quantile(rank, 6)
    whitened = whitened / np.maximum(lengths, 1e-300)[:, None]
    others = whitened[:: math.ceil(len(whitened) / 128)]
    use = np.partition(np.abs(whitened @ others.T), len(others) // 2, axis=1)[:, len(others) // 2]
    mean_use = np.sqrt(np.einsum("ij,ij->i", whitened @ (whitened.T @ whitened), whitened) / len(whitened))
    minority: Mask = use < UNUSED * mean_use
    return decisive | minority if minority.mean() < 0.4 else decisive
