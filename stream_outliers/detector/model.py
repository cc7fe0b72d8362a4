"""Everything that one refit produces."""

import math
from typing import Literal

import msgspec
import numpy as np

from stream_outliers.detector.fit import Tails
from stream_outliers.detector.season import Season, period_of
from stream_outliers.detector.subspace import Measures, Subspace

# What a row gives as evidence: its level, its breadth, or its level blended with that of its jump.
Cue = Literal["level", "breadth", "jump"]


class Model(msgspec.Struct, frozen=True, kw_only=True):
    subspace: Subspace  # of rows less their season
    season: Season | None
    tails: Tails
    dependence: float
    dependent: bool
    remembers: bool  # whether evidence is gathered over rows
    cue: Cue
    held_out: np.ndarray  # levels of rows that the fit did not see
    ceiling: float  # the level that one normal row in a thousand passes
    quietest: float  # an energy under this is too close to the centre to be natural
    zero_is_odd: bool  # rows of nothing but zeros are not part of the stream
    spectrum: list[float]
    low_rank: bool
    width: int

    @property
    def period(self) -> int | None:
        return period_of(self.season)

    @property
    def gathers_evidence(self) -> bool:
        return self.remembers or self.cue != "level"

    def measure(self, rows: np.ndarray, first_row: int | None = None) -> Measures:
        """As the subspace does, but two kinds of outage lie near it: every feature stuck at its mean, or at zero."""
        subspace = self.subspace
        energy, breadth = subspace.measure(rows, first_row, self.cue == "breadth")
        some_zero = self.zero_is_odd and np.count_nonzero(rows[:, subspace.columns[0]]) < len(rows)
        if some_zero or not energy[energy.argmin()] >= self.quietest:
            stopped = (energy < self.quietest) | (some_zero and all_zero(rows, subspace))
            energy[stopped] = np.maximum(energy[stopped], 25 * math.exp(2 * self.ceiling))
            if breadth is not None:
                breadth[stopped] = np.maximum(breadth[stopped], self.ceiling + math.log(5))
        return energy, breadth


def all_zero(rows: np.ndarray, subspace: Subspace) -> np.ndarray:
    zero: np.ndarray = rows[:, subspace.columns[0]] == 0
    zero[zero] = ~rows[zero][:, subspace.columns].any(axis=1)
    return zero
