"""The constrained program with tolerances or a box, laid out as a stack of matrices for the common iteration.

The layers are L, S - Y, a copy of the error for each tolerance, and a copy of L for the box. Each layer has a simple
proximal step of its own, and one projection, entry by entry, ties them together.
"""

from collections.abc import Callable

import numpy as np

from stream_outliers.solvers.inputs import Floats
from stream_outliers.solvers.iteration import Scaled, Solution, minimise
from stream_outliers.solvers.penalties import l1_ball_level
from stream_outliers.solvers.spectral import SingularValueShrinker

Projection = Callable[[Floats], Floats]


def solve_constrained(
    scaled: Scaled,
    lam: float,
    eps_l1: float | None,
    eps_nuclear: float | None,
    box: float | None,
    tol: float,
    max_iter: int,
) -> Solution:
    """Tolerances and box are in X's units, and None leaves one out. With neither tolerance, the fit is exact."""
    errors: list[Projection] = []
    if eps_l1 != 0 and eps_nuclear != 0:
        if eps_l1 is not None:
            errors.append(lambda error: _onto_l1_ball(error, eps_l1 / scaled.unit))
        if eps_nuclear is not None:
            errors.append(lambda error: _onto_nuclear_ball(error, eps_nuclear / scaled.unit))
    boxes: list[Projection] = [] if box is None else [lambda part: np.clip(part, -box / scaled.unit, box / scaled.unit)]

    layer = np.eye(2 + len(errors) + len(boxes))
    ties = [layer[: 3 if errors else 2].sum(axis=0)]
    ties += [layer[2] - layer[3]] if len(errors) == 2 else []
    ties += [layer[0] - layer[-1]] if boxes else []
    target = np.zeros((len(layer), *scaled.values.shape), scaled.values.dtype)
    layers = _Layers(scaled, lam, errors + boxes)
    found = minimise(target, None, layers, _Ties(np.array(ties)), step=1 / lam, tol=tol, max_iter=max_iter)
    stack = found.low_rank
    return Solution(stack[-1 if boxes else 0], layers.sparse, found.converged, found.iterations)


class _Layers:
    def __init__(self, scaled: Scaled, lam: float, projections: list[Projection]) -> None:
        self._data, self._projections = scaled.values, projections
        self._lam = lam if scaled.observed is None else lam * scaled.observed  # S is free where nothing was seen
        self._shrink = SingularValueShrinker()
        self.sparse = scaled.values
        self.was_exact = False

    def __call__(self, matrix: Floats, threshold: float, exact: bool = False) -> Floats:
        low_rank = self._shrink(matrix[0], threshold, exact)
        self.was_exact = self._shrink.was_exact
        sparse = matrix[1] + self._data
        taken = np.clip(sparse, -self._lam * threshold, self._lam * threshold)
        self.sparse = (sparse - taken) * (self._lam > 0)
        copies = [project(part) for project, part in zip(self._projections, matrix[2:], strict=True)]
        return np.stack([low_rank, matrix[1] - taken, *copies], dtype=matrix.dtype)


class _Ties:
    """Holds each of some linear combinations of the layers at zero."""

    def __init__(self, combinations: Floats) -> None:
        self._violation = np.linalg.pinv(combinations) @ combinations

    def split(self, values: Floats, step: float) -> tuple[Floats, float]:
        return np.tensordot(self._violation.astype(values.dtype), values, 1), 1.0


def _onto_l1_ball(error: Floats, radius: float) -> Floats:
    level = l1_ball_level(np.abs(error), radius)
    return error - np.clip(error, -level, level)


def _onto_nuclear_ball(error: Floats, radius: float) -> Floats:
    left, values, right = np.linalg.svd(error, full_matrices=False)
    inside: Floats = (left * np.maximum(values - l1_ball_level(values, radius), 0)) @ right
    return inside
