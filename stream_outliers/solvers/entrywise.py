"""Hsu, Kakade and Zhang's decomposition: a low-rank matrix plus scattered corrupt entries."""

import math
from dataclasses import dataclass

from numpy.typing import ArrayLike

from stream_outliers.solvers.inputs import Floats, as_floats, check_not_negative, check_positive
from stream_outliers.solvers.iteration import MAX_ITER, TOL, Scaled, minimise
from stream_outliers.solvers.penalties import EntryMisfit
from stream_outliers.solvers.spectral import SingularValueShrinker


@dataclass(frozen=True)
class Decomposition:
    """`low_rank` and `sparse` are shaped like X. `low_rank` fills missing entries; `sparse` is zero there."""

    low_rank: Floats
    sparse: Floats
    converged: bool
    iterations: int
    lam: float


def sparse_plus_low_rank(
    X: ArrayLike, lam: float | None = None, mu: float | None = None, *, tol: float = TOL, max_iter: int = MAX_ITER
) -> Decomposition:
    check_positive(lam=lam)
    check_not_negative(mu=mu)
    scaled = Scaled.of(as_floats(X), tol)
    lam = 1 / math.sqrt(scaled.observed_share * max(scaled.values.shape)) if lam is None else float(lam)
    misfit = EntryMisfit(lam, float(mu or 0) / scaled.unit)
    found = minimise(
        scaled.values, scaled.observed, SingularValueShrinker(), misfit, step=1 / lam, tol=tol, max_iter=max_iter
    )
    parts = scaled.restore(found.low_rank), scaled.restore(found.sparse)
    return Decomposition(*parts, found.converged, found.iterations, lam)
