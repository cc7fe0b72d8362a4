"""What the part outside the low-rank matrix costs: a penalty on rows or entries, and an allowance for noise.

A misfit's `split(values, step)` is its proximal step, given as what the step takes away: first the share that the
sparse part leaves, then the fraction of that which noise leaves too. Working with these remainders, which are
bounded, keeps an outlier of any size from costing the inliers their digits.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from stream_outliers.solvers.inputs import Floats


class Misfit(Protocol):
    def split(self, values: Floats, step: float) -> tuple[Floats, float]: ...


def row_norms(matrix: Floats) -> Floats:
    norms: Floats = np.sqrt(np.einsum("ij,ij->i", matrix, matrix))
    return norms


def clip_rows(matrix: Floats, norms: Floats, limit: float) -> Floats:
    return matrix * (limit / np.maximum(norms, limit))[:, None]


def l1_ball_level(sizes: Floats, radius: float) -> float:
    """How far to lower each of these non-negative sizes, stopping at zero, for their sum to be at most `radius`."""
    falling = np.sort(sizes, axis=None)[::-1]
    return max(float(np.max((np.cumsum(falling) - radius) / np.arange(1, falling.size + 1))), 0.0)


@dataclass(frozen=True)
class RowMisfit:
    """lam times the sum of row norms, after noise of Frobenius norm up to `bound`."""

    lam: float
    bound: float

    def split(self, values: Floats, step: float) -> tuple[Floats, float]:
        norms, limit = row_norms(values), self.lam * step
        if self.bound == 0:
            return clip_rows(values, norms, limit), 1.0
        squares = norms.astype(np.float64) ** 2
        if squares.sum() <= self.bound**2:
            return values, 0.0
        level = self._level(squares, limit)
        left = float(np.sqrt(np.minimum(squares, level**2).sum()))
        return clip_rows(values, norms, level), 1 - self.bound / left

    def _level(self, squares: Floats, limit: float) -> float:
        """Solves level * (1 - bound / |rows clipped at level|) = limit, whose left side rises with the level."""
        rising = np.sort(squares[squares > 0])
        below = np.cumsum(rising) - rising
        above = np.arange(len(rising), 0, -1)
        reached = np.sqrt(rising) * (1 - self.bound / np.sqrt(below + above * rising)) >= limit
        if not reached.any():
            return float(np.sqrt(rising[-1]))
        first = int(reached.argmax())
        whole, clipped = float(below[first]), int(above[first])
        low, high = limit, float(np.sqrt(rising[first]))
        while high > low * (1 + 1e-12):
            level = (low * high) ** 0.5
            if level * (1 - self.bound / (whole + clipped * level**2) ** 0.5) < limit:
                low = level
            else:
                high = level
        return high


@dataclass(frozen=True)
class EntryMisfit:
    """lam times the sum of absolute entries, after noise that costs its squared norm over 2 mu.

    `box` holds the least and the greatest value of each sparse entry.
    """

    lam: float
    mu: float = 0.0
    box: tuple[Floats, Floats] | None = None

    def split(self, values: Floats, step: float) -> tuple[Floats, float]:
        limit = self.lam * (step + self.mu)
        left = np.clip(values, -limit, limit)
        if self.box is not None:
            left = np.clip(left, values - self.box[1], values - self.box[0])
        return left, step / (step + self.mu)
