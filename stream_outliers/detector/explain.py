"""Names the features at fault in a flagged row."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from stream_outliers.detector.rows import storable
from stream_outliers.detector.subspace import FARTHEST, Subspace
from stream_outliers.detector.verdicts import Contribution

MOST_NAMED = 20
MOST_SWEEPS = 10
GROUP_ROWS, GROUP_ENTRIES = 32, 1 << 16  # rows are explained in groups, since a call costs far more than a row


@dataclass(slots=True)
class Flagged:
    """Copies of the flagged rows of one stretch, and what they were judged by."""

    subspace: Subspace
    names: list[str | None]
    indexes: np.ndarray
    observed: np.ndarray
    plain: np.ndarray  # less the season
    usual: np.ndarray | None = None  # recent values; a feature that has been off-centre all along is not at fault
    _explained: dict[int, list[Contribution]] = field(default_factory=dict)
    _next: int = 0  # a caller who skips rows gets no group

    def explain(self, place: int) -> list[Contribution]:
        if place not in self._explained:
            size = min(max(GROUP_ENTRIES // max(self.subspace.basis.size, 1), 1), GROUP_ROWS)
            group = slice(place, place + (size if place == self._next else 1))
            self._explained = dict(enumerate(self._explain_all(group), place))
        self._next = place + 1
        return list(self._explained[place])

    def _explain_all(self, group: slice) -> Iterator[list[Contribution]]:
        """Each row's result is the same to the last bit, whichever rows it is with."""
        subspace, rows = self.subspace, storable(self.plain[group])
        center, columns = subspace.center, subspace.columns
        if self.usual is not None and len(self.usual) == rows.shape[1]:
            center = np.where(np.isnan(self.usual[columns]), center, self.usual[columns])
        scaled = np.clip((rows.take(columns, axis=1) - center) * subspace.weight, -FARTHEST, FARTHEST)
        fitted = _robust_fit(subspace, scaled)
        expected, blame = np.zeros((2, *rows.shape))
        expected[:, columns] = center + fitted / subspace.weight
        blame[:, columns] = np.fmax(np.square(scaled - fitted), 0) * subspace.precision
        expected[:, subspace.constant_columns] = subspace.constants
        blame[:, subspace.constant_columns] = subspace.moved(rows) * subspace.move_energy

        named = np.arange(len(rows))[:, None], np.argsort(-blame)[:, :MOST_NAMED]
        observed = self.observed[group][named].astype(float)
        with np.errstate(invalid="ignore"):  # for features without blame, which are left out
            expected = expected[named] + (observed - self.plain[group][named])
            shares = blame[named] / blame.sum(axis=1, keepdims=True)
        for parts in zip(named[1].tolist(), observed.tolist(), expected.tolist(), shares.tolist(), strict=True):
            yield [
                Contribution(str(self.names[column]), value, usual, share)
                for column, value, usual, share in zip(*parts, strict=True)
                if share > 0
            ]


def _robust_fit(subspace: Subspace, scaled: np.ndarray) -> np.ndarray:
    """The ordinary rows that agree with most entries. Least squares would smear a few faults over all features."""
    loadings, rank = subspace.loadings, subspace.rank
    seen = ~np.isnan(scaled)
    scaled = np.where(seen, scaled, 0)
    left, prior = scaled / (subspace.spread * subspace.weight), np.eye(rank)
    points, moving = np.empty((len(scaled), rank, 1)), np.arange(len(scaled))
    for _ in range(MOST_SWEEPS):
        weighted = loadings.T * (seen / (1 + left * left / 4))[:, None]
        points[moving] = found = np.linalg.solve(weighted @ loadings + prior, weighted @ scaled[:, :, None])
        before, left = left, scaled - (loadings @ found)[:, :, 0]
        unsettled = np.abs(left - before).max(axis=1, initial=0) >= 1
        if not unsettled.any():
            break
        moving, left, seen, scaled = moving[unsettled], left[unsettled], seen[unsettled], scaled[unsettled]
    # A row that lies far along the subspace is at fault too.
    ordinary = rank + 4 * math.sqrt(2 * rank) + 5
    fitted: np.ndarray = (loadings @ points)[:, :, 0] * np.minimum(ordinary / (np.square(points).sum(axis=1) + 1e-9), 1)
    return fitted
