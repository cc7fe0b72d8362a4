"""The one iteration behind every convex program here: Douglas-Rachford splitting, which is ADMM in one variable."""

import math
from dataclasses import dataclass
from statistics import fmean
from typing import Protocol

import numpy as np

from stream_outliers.solvers.inputs import Floats, Mask, check_count, check_positive
from stream_outliers.solvers.penalties import Misfit

TOL = 1e-6
ROUGH_TOL = 1e-2  # enough to tell which rows or entries are outlying
MAX_ITER = 2000
SINGLE_UNTIL = 1e-5  # a hundred times float32's rounding
SINGLE_RANGE = 1e12  # in typical entries, so that float32 holds a sum of squares


class Shrinker(Protocol):
    was_exact: bool

    def __call__(self, matrix: Floats, threshold: float, exact: bool = False) -> Floats: ...


@dataclass(frozen=True)
class Scaled:
    """A table in units of its typical entry, with zeros where it is missing."""

    values: Floats
    observed: Mask | None
    unit: float
    dtype: np.dtype[np.floating]

    @classmethod
    def of(cls, table: Floats, tol: float) -> "Scaled":
        check_positive(tol=tol)
        missing = np.isnan(table)
        observed = ~missing if missing.any() else None
        values = table if observed is None else np.where(observed, table, 0)
        sizes = np.abs(values)
        row_sizes = sizes.mean(axis=1, dtype=np.float64)
        unit = float(np.median(row_sizes[row_sizes > 0])) if row_sizes.any() else 1.0
        single_will_do = tol >= 1e-4 and 1e-30 < unit < 1e30 and float(sizes.max()) < SINGLE_RANGE * unit
        return cls(np.divide(values, unit, dtype=table.dtype if single_will_do else float), observed, unit, table.dtype)

    @property
    def observed_share(self) -> float:
        return 1.0 if self.observed is None else max(float(self.observed.mean()), 1 / self.observed.size)

    def restore(self, part: Floats) -> Floats:
        return (part * self.unit).astype(self.dtype, copy=False)


@dataclass(frozen=True)
class Solution:
    low_rank: Floats
    sparse: Floats
    converged: bool
    iterations: int


def minimise(
    target: Floats, observed: Mask | None, shrink: Shrinker, misfit: Misfit, *, step: float, tol: float, max_iter: int
) -> Solution:
    """Minimises f(L) + g(target - L) over the observed entries; `shrink` and `misfit` are their proximal steps.

    It has converged when the parts add up to the target within `tol` of their size, and the two penalties' gradients
    agree. The second test is what a fast-growing penalty parameter skips, to stop at a point that is only feasible.
    """
    check_count(max_iter=max_iter)
    gradient_tol = min(math.sqrt(tol), 100 * tol)
    rounding = 4 * float(np.finfo(target.dtype).eps)
    # The loop converges from any point, so its early steps can be taken in float32, at half the cost.
    is_early = tol < SINGLE_UNTIL and max(target.max(), -target.min()) < SINGLE_RANGE
    goal = target.astype(np.float32) if is_early else target
    weights = None if observed is None else observed.astype(goal.dtype)
    low_rank, pull = np.zeros_like(goal), np.zeros_like(goal)
    pace = _Pace()
    for iteration in range(max_iter + 1):
        if goal is not target and not (is_early and iteration < max_iter):
            goal, low_rank, pull = target, low_rank.astype(target.dtype), pull.astype(target.dtype)
        values = goal - low_rank
        values += pull
        if weights is not None:
            values *= weights
        left, fraction = misfit.split(values, step)
        push = left if fraction == 1 else left * fraction
        pull -= push
        gap, push_size, size = _norm(pull), _norm(push), _norm(low_rank)
        is_early = gap > SINGLE_UNTIL * max(size, push_size)
        allowed = min(tol * max(size, push_size), gradient_tol * push_size) + rounding * size
        nearly = gap <= allowed and goal is target
        converged = nearly and shrink.was_exact
        if converged or iteration == max_iter:
            break
        step *= pace.factor
        np.add(push if pace.factor == 1 else np.multiply(push, pace.factor, out=pull), low_rank, out=pull)
        move, low_rank = low_rank, shrink(pull, step, nearly)
        pull -= low_rank
        move -= low_rank
        pace.observe(_norm(move), gap)
    return Solution(low_rank, values - left, converged, iteration)


class _Pace:
    """Scales the step so that each move is shared evenly between the low-rank part and the multiplier.

    Every reversal makes it wait longer, so the step settles, as the proof of convergence needs.
    """

    def __init__(self) -> None:
        self.factor = self._last_change = 1.0
        self._patience = 2
        self._shares: list[float] = []

    def observe(self, low_rank_move: float, whole_move: float) -> None:
        self.factor = 1.0
        self._shares.append(low_rank_move / whole_move if whole_move else 0.7)
        if len(self._shares) < self._patience:
            return
        # The first move of each period still shows the last change.
        share = math.sqrt(fmean(min(each, 1) ** 2 for each in self._shares[1:]))
        self._shares.clear()
        if not 0.5 <= share <= 0.8:
            self.factor = 2.0 if share > 0.8 else 0.5 if share > 0.3 else 0.25
            self._patience += (self.factor - 1) * (self._last_change - 1) < 0
            self._last_change = self.factor


def _norm(matrix: Floats) -> float:
    return math.sqrt(np.vdot(matrix, matrix))
