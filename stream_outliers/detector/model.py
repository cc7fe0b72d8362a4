"""Everything that one refit produces."""

import math

import msgspec
import numpy as np

from stream_outliers.detector.fit import Tails
from stream_outliers.detector.season import Season, period_of
from stream_outliers.detector.subspace import Subspace
from stream_outliers.detector.threshold import levels_of


class Model(msgspec.Struct, frozen=True, kw_only=True):
    subspace: Subspace  # of rows less their season
    season: Season | None
    tails: Tails
    dependence: float
    dependent: bool
    gathers_evidence: bool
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

    def levels(self, rows: np.ndarray, first_row: int | None) -> np.ndarray:
        """Two kinds of outage lie near the subspace: every feature stuck at its mean, and every feature at zero."""
        subspace = self.subspace
        energy = subspace.energy(rows, first_row)
        stopped = energy < self.quietest
        if self.zero_is_odd and np.count_nonzero(rows[:, subspace.columns[0]]) < len(rows):
            stopped |= all_zero(rows, subspace)
        if np.count_nonzero(stopped):
            energy[stopped] = np.maximum(energy[stopped], 25 * math.exp(2 * self.ceiling))
        return levels_of(energy)


def all_zero(rows: np.ndarray, subspace: Subspace) -> np.ndarray:
    zero: np.ndarray = rows[:, subspace.columns[0]] == 0
    zero[zero] = ~rows[zero][:, subspace.columns].any(axis=1)
    return zero
