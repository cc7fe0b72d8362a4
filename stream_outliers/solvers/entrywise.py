"""Hsu, Kakade and Zhang (arXiv 1011.1518): a low-rank matrix plus scattered corrupt entries."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from stream_outliers.errors import UserError
from stream_outliers.solvers.constrained import solve_constrained
from stream_outliers.solvers.defaults import noise_among_corruption, noise_edge
from stream_outliers.solvers.inputs import Floats, as_floats, check_not_negative, check_positive
from stream_outliers.solvers.iteration import MAX_ITER, ROUGH_TOL, TOL, Scaled, minimise
from stream_outliers.solvers.penalties import EntryMisfit
from stream_outliers.solvers.spectral import SingularValueShrinker

NEGLIGIBLE = 1e-4


@dataclass(frozen=True)
class Decomposition:
    """`low_rank` and `sparse` are shaped like X. `low_rank` fills missing entries; `sparse` is zero there."""

    low_rank: Floats
    sparse: Floats
    converged: bool
    iterations: int
    lam: float

    @property
    def identifiability(self) -> float:
        return identifiability(self.low_rank, self.sparse)


def sparse_plus_low_rank(
    X: ArrayLike,
    lam: float | None = None,
    mu: float | Literal["auto"] | None = None,
    *,
    eps_l1: float | None = None,
    eps_nuclear: float | None = None,
    box: float | None = None,
    tol: float = TOL,
    max_iter: int = MAX_ITER,
) -> Decomposition:
    """Minimises lam * |S|_1 + |L|_*, with S + L held to the observed entries of X in one of two ways.

    Constrained, without `mu`: S + L = X, or, where given, |S + L - X|_1 <= `eps_l1` and |S + L - X|_* <= `eps_nuclear`.
    `box` bounds |L_ij|.
    Regularised: |S + L - X|_F^2 / (2 mu) is added, and "auto" sets `mu` from X's noise. `box` bounds |S_ij - X_ij|.

    >>> X = np.outer(np.arange(10.0, 30), np.ones(20))
    >>> X[3, 4] += 100
    >>> np.argwhere(abs(sparse_plus_low_rank(X).sparse) > 0.01).tolist()
    [[3, 4]]
    """
    check_positive(lam=lam, box=box, mu=None if mu in ("auto", 0) else mu)
    check_not_negative(eps_l1=eps_l1, eps_nuclear=eps_nuclear)
    has_tolerance = eps_l1 is not None or eps_nuclear is not None
    if mu is not None and has_tolerance:
        raise UserError("give mu for the regularised program, or eps_l1 and eps_nuclear for the constrained, not both")
    table = as_floats(X)
    scaled = Scaled.of(table, tol)
    edge = noise_edge(table.shape, scaled.observed_share)
    # The usual 1 / sqrt(longer side) on a square table; on a narrow one that calls sound entries corrupt.
    lam = 2 / edge if lam is None else float(lam)
    if mu is None and (has_tolerance or box is not None):
        found = solve_constrained(scaled, lam, eps_l1, eps_nuclear, box, tol, max_iter)
    else:
        if mu == "auto":
            mu = edge * noise_among_corruption(table, sparse_plus_low_rank(table, lam, tol=ROUGH_TOL).sparse)
        bounds = None if box is None else (scaled.values - box / scaled.unit, scaled.values + box / scaled.unit)
        misfit = EntryMisfit(lam, float(mu or 0) / scaled.unit, bounds)
        shrink = SingularValueShrinker()
        found = minimise(scaled.values, scaled.observed, shrink, misfit, step=1 / lam, tol=tol, max_iter=max_iter)
    parts = scaled.restore(found.low_rank), scaled.restore(found.sparse)
    return Decomposition(*parts, found.converged, found.iterations, lam)


def identifiability(low_rank: ArrayLike, sparse: ArrayLike, rho: float | None = None) -> float:
    """The paper's alpha(rho) * beta(rho), by default at the best rho. Under 1, no other split has this structure.

    Singular values under 1e-4 of the largest, and sparse entries under 1e-4 of L's mean size, count as zero.
    """
    check_positive(rho=rho)
    L, S = as_floats(low_rank), as_floats(sparse)
    if L.shape != S.shape or np.isnan(L).any():
        raise UserError(f"the two parts must have one shape, and no NaN in the first: got {L.shape} and {S.shape}")
    support = np.abs(S) > NEGLIGIBLE * np.abs(L).mean()
    in_column, in_row = int(support.sum(axis=0).max()), int(support.sum(axis=1).max())
    if not (in_column and L.any()):
        return 0.0
    left, values, right = np.linalg.svd(L, full_matrices=False)
    kept = values > NEGLIGIBLE * values[0]
    # A projector's largest entry is on its diagonal, where it is a squared row norm.
    u, v = float(np.linalg.norm(left[:, kept], axis=1).max()), float(np.linalg.norm(right[kept], axis=0).max())
    rho = rho or math.sqrt(in_row / in_column)  # the product falls until alpha's two terms meet, then rises
    return max(rho * in_column, in_row / rho) * (u * u / rho + rho * v * v + u * v)
