"""What the rows just before say about this one, in a stream whose rows depend on each other."""

import msgspec
import numpy as np

from stream_outliers.detector.rows import LARGEST, widened

STRIDE = 16
TREND_WEIGHT = 0.15  # for each stride, so the average spans about a hundred rows
EVIDENCE_WEIGHT = 0.2


def _smoothed(values: np.ndarray, weight: float, last: np.ndarray) -> np.ndarray:
    """An exponential average down the first axis, starting with `last` itself."""
    from scipy.signal import lfilter  # slow to import, and independent rows never need it

    averages, _ = lfilter([weight], [1, weight - 1], values, axis=0, zi=(1 - weight) * last[None])
    return np.concatenate([last[None], averages])


class Trend(msgspec.Struct):
    """A slow average of each feature. It moves once a stride, and outlying rows do not move it."""

    sums: np.ndarray = msgspec.field(default_factory=lambda: np.empty((2, 0)))  # of values, and of their weights
    waiting: np.ndarray = msgspec.field(default_factory=lambda: np.empty((0, 2, 0)))

    def forget(self, columns: list[int]) -> None:
        for table in (self.sums, self.waiting):
            table[..., [column for column in columns if column < table.shape[-1]]] = 0

    def advance(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The average as it stood before each row."""
        width, lead = rows.shape[1], len(self.waiting)
        terms = np.empty((lead + len(rows), 2, width))
        terms[:lead] = widened(self.waiting, width, 0)
        counted = (np.abs(rows) < LARGEST) & (weights > 0)[:, None]
        terms[lead:, 1] = np.where(counted, weights[:, None], 0)
        terms[lead:, 0] = np.where(counted, rows, 0) * terms[lead:, 1]
        whole = len(terms) // STRIDE * STRIDE
        sums = widened(self.sums, width, 0)[None]
        if whole:
            sums = _smoothed(terms[:whole].reshape(-1, STRIDE, 2, width).sum(axis=1), TREND_WEIGHT, sums[0])
        self.sums, self.waiting = sums[-1].copy(), terms[whole:].copy()
        return np.repeat(_ratio(sums), STRIDE, axis=0)[lead : len(terms)]


def _ratio(sums: np.ndarray) -> np.ndarray:
    weights = sums[..., 1, :]
    average: np.ndarray = sums[..., 0, :] / np.where(weights > 1e-100, weights, np.nan)
    return average


class Evidence(msgspec.Struct):
    """A running average of levels, each cut off at a ceiling so that one spike does not flag the rows after it."""

    level: float = 0.0

    def advance(self, levels: np.ndarray, ceiling: float) -> np.ndarray:
        """The evidence as it stood before each row."""
        averages = _smoothed(np.nan_to_num(np.minimum(levels, ceiling)), EVIDENCE_WEIGHT, np.array(self.level))
        self.level = float(averages[-1])
        return averages[:-1]


def dependence(whitened: np.ndarray, usable: np.ndarray) -> float | None:
    """The correlation of each row with the next, or None where there are too few pairs to say."""
    pairs = usable[1:] & usable[:-1]
    if pairs.sum() < 32:
        return None
    signs = np.sign(whitened - whitened[usable].mean(axis=0))
    signs -= signs[usable].mean(axis=0)
    return float(np.vdot(signs[1:][pairs], signs[:-1][pairs]) / (np.vdot(signs[1:][pairs], signs[1:][pairs]) + 1e-9))
