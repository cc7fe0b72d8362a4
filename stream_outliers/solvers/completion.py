"""Least-squares fits of a low-rank matrix to the entries that were observed."""

import math
from dataclasses import dataclass
from functools import cache, reduce
from itertools import pairwise
from operator import add

import numpy as np

from stream_outliers.solvers.inputs import Floats
from stream_outliers.solvers.penalties import row_norms

BLOCK_ENTRIES = 1 << 20
CACHE_ENTRIES = 1 << 18
MAX_SWEEPS = 500
LOOK_AHEAD = 2  # equal directions each explain little until the last of them is in
MARGIN = 1.6

_upper_triangle = cache(np.triu_indices)


@dataclass(frozen=True)
class Fit:
    basis: Floats  # orthonormal columns
    strengths: Floats  # their singular values
    energy: float  # the sum of squares left unexplained

    @property
    def ridge(self) -> Floats:
        """A tenth of the noise over each coordinate's variance.

        A direction that rests on a few features is undetermined in a row that lacks them. Without a ridge, that
        row's coordinate grows without bound to fit noise.
        """
        return 0.1 * self.energy / len(self.basis) / np.maximum(self.strengths**2, 1e-6 * self.energy + 1e-300)


def coordinates(values: Floats, weights: Floats, basis: Floats, prior: Floats | float = 0.0) -> Floats:
    """Each row's least-squares coordinates in an orthonormal basis. Where a weight is 0, so must the value be.

    `prior` is a ridge: one number, or one for each direction.
    """
    features, rank = basis.shape
    found: Floats = basis.T @ values.T
    upper, lower = _upper_triangle(rank)
    row_block, feature_block = (max(entries // max(rank * rank, 1), 128) for entries in (CACHE_ENTRIES, BLOCK_ENTRIES))
    for start in range(0, len(values) if rank else 0, row_block):
        rows = slice(start, start + row_block)
        parts = (slice(first, first + feature_block) for first in range(0, features, feature_block))
        grams = reduce(add, ((basis[part, upper] * basis[part, lower]).T @ weights[rows, part].T for part in parts))
        grams[upper == lower] += np.reshape(prior, (-1, 1))
        _solve_in_place(grams, found[:, rows])
    return found.T


def _solve_in_place(triangles: Floats, sides: Floats) -> None:
    """Gaussian elimination on many symmetric systems, one a column: far faster than a LAPACK call for each."""
    rank = len(sides)
    ends = np.cumsum(np.arange(rank, 0, -1)).tolist()
    lines = [triangles[start:end] for start, end in pairwise([0, *ends])]  # each from the diagonal rightwards
    # A row that shows too little has a singular system, which rounding could make indefinite: lift the diagonal.
    least_pivot = (16 + 4 * rank) * np.finfo(triangles.dtype).eps
    triangles[[0, *ends[:-1]]] *= 1 + least_pivot
    for index, line in enumerate(lines):
        pivot = np.maximum(line[0], least_pivot)
        ratios = line[1:] / pivot
        for offset, later in enumerate(lines[index + 1 :]):
            later -= line[offset + 1] * ratios[offset:]
        sides[index + 1 :] -= ratios * sides[index]
        sides[index] /= pivot
        line[1:] = ratios
    for index in range(rank - 2, -1, -1):
        sides[index] -= np.einsum("ij,ij->j", lines[index][1:], sides[index + 1 :])


def complete(values: Floats, weights: Floats, rounding: float) -> Fit:
    """Takes one direction after another, while each explains clearly more than the best direction of mere noise."""
    counts, columns = weights.sum(axis=1), np.count_nonzero(weights.any(axis=0))
    left = values
    fit = best = Fit(np.empty((values.shape[1], 0)), np.empty(0), float(np.vdot(values, values)))
    floor = fit.energy * rounding**2 / 10
    while fit.energy > floor and (rank := len(fit.strengths)) <= len(best.strengths) + LOOK_AHEAD:
        rows = counts > rank
        freedom = float((counts[rows] - rank).sum()) - rank * (columns - rank)
        noise_takes = (math.sqrt(rows.sum()) + math.sqrt(columns - rank)) ** 2
        if noise_takes >= 0.9 * freedom:
            break
        before, must_leave = fit.energy, math.pow(1 - noise_takes / freedom, MARGIN)
        if rank and _left_to_a_few(left[rows], values[rows]):
            must_leave = min(must_leave, 0.75)
        loadings = np.column_stack([fit.basis * fit.strengths, _strongest(left) * math.sqrt(before)])
        fit, left = _alternate(values, weights, loadings, before, floor / 10)
        if fit.energy < before * must_leave:
            best = fit
    return best


def _left_to_a_few(left: Floats, values: Floats) -> bool:
    """Whether most rows are explained far better than the rest, so that a small gain means fitting outliers."""
    energies = row_norms(left) ** 2
    shares = energies / np.maximum(row_norms(values) ** 2, 1e-300)
    return all(np.median(each) < 0.1 * each.mean() for each in (energies, shares))


def _strongest(left: Floats) -> Floats:
    """Roughly the first right singular vector, by power iteration from the longest row."""
    direction: Floats = left[row_norms(left).argmax()]
    for _ in range(8):
        direction = (left @ (direction / np.abs(direction).max())) @ left
    direction /= np.abs(direction).max()
    return direction / float(np.linalg.norm(direction))


def _alternate(values: Floats, weights: Floats, loadings: Floats, energy: float, floor: float) -> tuple[Fit, Floats]:
    """Alternating least squares until the fit stops improving; also returns what it leaves."""
    for sweep in range(MAX_SWEEPS):
        basis, strengths, _ = np.linalg.svd(loadings, full_matrices=False)
        scores = coordinates(values, weights, basis, Fit(basis, strengths, energy).ridge)
        left = (values - scores @ basis.T) * weights
        before, energy = energy, float(np.vdot(left, left))
        if energy <= floor or (sweep and energy > 0.95 * before):
            break
        loadings = coordinates(values.T, weights.T, np.linalg.qr(scores)[0])
    return Fit(basis, strengths, energy), left
