"""Least-squares fits of a low-rank matrix to the entries that were observed."""

import math

import numpy as np

from stream_outliers.solvers.inputs import Floats
from stream_outliers.solvers.penalties import row_norms

BLOCK_ENTRIES = 1 << 20
MAX_SWEEPS = 60
LOOK_AHEAD = 2  # equal directions each explain little until the last of them is in
MARGIN = 1.6


def coordinates(values: Floats, weights: Floats, basis: Floats) -> Floats:
    """Each row's least-squares coordinates in an orthonormal basis. Where a weight is 0, so must the value be."""
    rank = basis.shape[1]
    products = (basis[:, :, None] * basis[:, None, :]).reshape(len(basis), rank * rank)
    found = values @ basis
    block = max(BLOCK_ENTRIES // max(rank * rank, 1), 1)
    for start in range(0, len(values) if rank else 0, block):
        rows = slice(start, start + block)
        grams = weights[rows] @ products
        grams[:, :: rank + 1] += 1e-13  # a row that shows too little still gets an answer
        found[rows] = np.linalg.solve(grams.reshape(-1, rank, rank), found[rows, :, None])[:, :, 0]
    return found


def complete(values: Floats, weights: Floats, rounding: float) -> Floats:
    """An orthonormal basis, as columns, for the rows of a table with gaps.

    It takes one direction after another, while each explains clearly more than the best direction of mere noise would.
    """
    counts, columns = weights.sum(axis=1), np.count_nonzero(weights.any(axis=0))
    basis: Floats = np.empty((values.shape[1], 0))
    best = basis
    left, energy = values, float(np.vdot(values, values))
    floor = energy * rounding**2 / 100
    while energy > floor and (rank := basis.shape[1]) <= best.shape[1] + LOOK_AHEAD:
        rows = counts > rank
        freedom = float((counts[rows] - rank).sum()) - rank * (columns - rank)
        noise_takes = (math.sqrt(rows.sum()) + math.sqrt(columns - rank)) ** 2
        if noise_takes >= 0.9 * freedom or (rank and _left_to_a_few(left[rows], values[rows])):
            break
        before = energy
        basis, left, energy = _alternate(values, weights, np.column_stack([basis, _strongest(left)]), floor)
        if energy < before * (1 - noise_takes / freedom) ** MARGIN:
            best = basis
    return best


def _left_to_a_few(left: Floats, values: Floats) -> bool:
    """Whether most rows are explained far better than the rest, so that more directions would only fit outliers."""
    energies = row_norms(left) ** 2
    shares = energies / np.maximum(row_norms(values) ** 2, 1e-300)
    return all(np.median(each) < 0.1 * each.mean() for each in (energies, shares))


def _strongest(left: Floats) -> Floats:
    direction: Floats = np.linalg.norm(left, axis=0) * np.cos(np.arange(left.shape[1]) ** 2)
    for _ in range(8):
        direction = (left @ direction) @ left
        direction /= max(float(np.abs(direction).max()), 1e-300)
    return direction


def _alternate(values: Floats, weights: Floats, basis: Floats, floor: float) -> tuple[Floats, Floats, float]:
    """Alternating least squares until the fit stops improving: the basis, what it leaves, and the energy of that."""
    before = math.inf
    for sweep in range(MAX_SWEEPS + 1):
        basis = np.linalg.qr(basis)[0]
        scores = coordinates(values, weights, basis)
        left = (values - scores @ basis.T) * weights
        energy = float(np.vdot(left, left))
        if energy <= floor or energy > 0.95 * before or sweep == MAX_SWEEPS or not basis.size:
            break
        before = energy
        basis = coordinates(values.T, weights.T, np.linalg.qr(scores)[0])
    return basis, left, energy
