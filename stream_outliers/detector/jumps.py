"""How far a row is from the few before it. Among everyday spikes and shifts, an incident stands out by its onset."""

import msgspec
import numpy as np

from stream_outliers.detector.inliers import column_quantile
from stream_outliers.detector.rows import widened
from stream_outliers.detector.threshold import levels_of

BEFORE = 4
WEIGHT = 2 / 3  # beside the row's own level
MOST_AHEAD = 1.0  # of the row's own level, as the way back from a spike is a jump too
WILDEST = 100  # times the usual jump; a larger one is learned as this


class Jumps(msgspec.Struct):
    squares: np.ndarray = msgspec.field(default_factory=lambda: np.zeros(0))  # each feature's mean squared jump
    counts: np.ndarray = msgspec.field(default_factory=lambda: np.zeros(0))
    typical: float = 0.0  # level

    def blend(self, levels: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """`rows` begin with `BEFORE` earlier ones."""
        jumps = np.minimum(self._levels(_squared_jumps(rows)) - self.typical, levels + MOST_AHEAD)
        blended: np.ndarray = levels + WEIGHT * np.fmax(jumps, 0)
        return blended

    def learn(self, rows: np.ndarray, calm: np.ndarray, pace: float) -> None:
        """`calm` marks which rows after the first `BEFORE` count. They make up a share `pace` of what is remembered."""
        squares = _squared_jumps(rows)[calm]
        usual, counts = (widened(each, rows.shape[1], 0) for each in (self.squares, self.counts))
        seen = np.isfinite(squares)
        bound = usual if usual.all() else np.where(usual > 0, usual, _median_move(squares))
        squares = np.fmin(squares, WILDEST**2 * np.minimum(bound, 1e290), where=seen, out=squares)
        first = not counts.any()
        self.counts = (1 - pace) * counts + pace * seen.sum(axis=0) / len(calm)
        gains = pace * np.where(seen, squares - usual, 0).sum(axis=0) / len(calm)
        self.squares = usual + gains / np.maximum(self.counts, 1e-300)
        levels = self._levels(squares)
        levels = np.unique(levels[~np.isnan(levels)])  # idle rows all alike are not what is typical
        if len(levels):
            self.typical += (1 if first else pace / self.counts.max()) * (levels[len(levels) // 2] - self.typical)

    def forget(self, columns: list[int]) -> None:
        known = [column for column in columns if column < len(self.counts)]
        self.squares[known] = self.counts[known] = 0

    @np.errstate(all="ignore")
    def _levels(self, squares: np.ndarray) -> np.ndarray:
        usual = widened(self.squares, squares.shape[1], 0)
        weight = np.where(usual > 1e-300, 1 / usual, 0)
        energy = np.vecdot(squares, weight) / np.count_nonzero(weight)
        if len(odd := np.flatnonzero(~np.isfinite(energy))):
            seen = np.isfinite(squares[odd])
            energy[odd] = np.vecdot(np.where(seen, squares[odd], 0), weight) / (seen & (weight > 0)).sum(axis=1)
        return levels_of(energy)


@np.errstate(all="ignore")
def _squared_jumps(rows: np.ndarray) -> np.ndarray:
    """Of each row from the mean of the four before it, times 16. Sums of pairs make that exactly 0 for a constant."""
    pairs = rows[1:-1] + rows[:-2]
    jumps: np.ndarray = pairs[2:] + pairs[:-2]
    jumps -= BEFORE * rows[BEFORE:]
    jumps *= jumps
    return jumps


def _median_move(squares: np.ndarray) -> np.ndarray:
    return column_quantile(np.where(squares > 0, squares, np.nan), 0.5)
