"""The one iteration behind every convex program here: Douglas-Rachford splitting, which is ADMM in one variable."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from stream_outliers.solvers.inputs import Floats, Mask, check_count, check_positive
from stream_outliers.solvers.penalties import Misfit

TOL = 1e-6
MAX_ITER = 2000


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
        single_will_do = tol >= 1e-4 and 1e-30 < unit < 1e30 and float(sizes.max()) < 1e12 * unit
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
    weights = None if observed is None else observed.astype(target.dtype)
    low_rank, pull = np.zeros_like(target), np.zeros_like(target)
    pace = _Pace()
    converged = nearly = False
    for iteration in range(max_iter + 1):
        values = target - low_rank
        values += pull
        if weights is not None:
            values *= weights
        left, fraction = misfit.split(values, step)
        push = left if fraction == 1 else left * fraction
        pull -= push
        gap, push_size = _norm(pull), _norm(push)
        infeasible = gap / (tol * max(_norm(low_rank), push_size, 1e-30))
        disagreement = gap / (gradient_tol * max(push_size, 1e-30))
        nearly = max(infeasible, disagreement) <= 1
        converged = nearly and shrink.was_exact
        if converged or iteration == max_iter:
            break
        factor = 1.0 if iteration == 0 else pace.factor(infeasible, disagreement)
        step *= factor
        pull = push * factor
        pull += low_rank
        low_rank = shrink(pull, step, nearly)
        pull -= low_rank
    return Solution(low_rank, values - left, converged, iteration)


class _Pace:
    def factor(self, infeasible: float, disagreement: float) -> float:
        return 0.7 if infeasible > 10 * disagreement else 1.0


def _norm(matrix: Floats) -> float:
    return math.sqrt(np.vdot(matrix, matrix))
