"""The baseline: inexact ALM with a full SVD at each step, and the customary constants. It shares no code with ours."""

from collections.abc import Callable

import numpy as np

from stream_outliers.solvers.inputs import Floats


def shrink_rows(values: Floats, amount: float) -> Floats:
    norms = np.linalg.norm(values, axis=1, keepdims=True)
    return values * (1 - amount / np.maximum(norms, amount))


def shrink_entries(values: Floats, amount: float) -> Floats:
    return values - np.clip(values, -amount, amount)


def inexact_alm(X: Floats, lam: float, shrink: Callable[[Floats, float], Floats]) -> tuple[Floats, Floats, int]:
    """The low-rank part, the sparse part and the number of steps. A missing entry's misfit is free."""
    missing = np.isnan(X)
    data = np.where(missing, 0, X)
    penalty = 1.25 / float(np.linalg.norm(data, 2))
    ceiling, tolerance = 1e7 * penalty, 1e-7 * np.linalg.norm(data)
    low_rank, multiplier = np.zeros_like(data), np.zeros_like(data)
    for steps in range(1, 1001):
        data[missing] = low_rank[missing] - multiplier[missing] / penalty
        shifted = data + multiplier / penalty
        sparse = shrink(shifted - low_rank, lam / penalty)
        left, values, right = np.linalg.svd(shifted - sparse, full_matrices=False)
        rank = np.count_nonzero(values > 1 / penalty)
        low_rank = (left[:, :rank] * (values[:rank] - 1 / penalty)) @ right[:rank]
        misfit = data - low_rank - sparse
        if np.linalg.norm(misfit) < tolerance:
            return low_rank, sparse, steps
        multiplier += penalty * misfit
        penalty = min(1.5 * penalty, ceiling)
    raise RuntimeError("inexact ALM did not converge")
