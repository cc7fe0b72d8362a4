"""Names the features at fault in a flagged row."""

import math
from dataclasses import dataclass

import numpy as np

from stream_outliers.detector.rows import storable
from stream_outliers.detector.subspace import FARTHEST, Subspace
from stream_outliers.detector.verdicts import Contribution

MOST_NAMED = 20
MOST_SWEEPS = 10


@dataclass(slots=True)
class Flagged:
    """Copies of the flagged rows of one stretch, and what they were judged by."""

    subspace: Subspace
    names: list[str | None]
    indexes: np.ndarray
    observed: np.ndarray
    plain: np.ndarray  # less the season
    usual: np.ndarray | None = None  # recent values; a feature that has been off-centre all along is not at fault

    def explain(self, place: int) -> list[Contribution]:
        subspace, row = self.subspace, storable(self.plain[place])
        center, columns = subspace.center, subspace.columns
        if self.usual is not None and len(self.usual) == len(row):
            center = np.where(np.isnan(self.usual[columns]), center, self.usual[columns])
        gaps = row[columns] - center
        scaled = np.clip(gaps * subspace.weight, -FARTHEST, FARTHEST)
        fitted = _robust_fit(subspace, scaled)
        expected, blame = np.zeros((2, len(row)))
        expected[columns] = center + fitted / subspace.weight
        blame[columns] = np.fmax(np.square(scaled - fitted), 0) * subspace.precision
        expected[subspace.constant_columns] = subspace.constants
        blame[subspace.constant_columns] = subspace.moved(row[None])[0] * subspace.move_energy

        named = np.argsort(-blame)[:MOST_NAMED]
        named = named[blame[named] > 0]
        observed = self.observed[place, named].astype(float)
        expected = expected[named] + (observed - self.plain[place, named])
        parts = zip(
            named.tolist(), observed.tolist(), expected.tolist(), (blame[named] / blame.sum()).tolist(), strict=True
        )
        return [Contribution(str(self.names[column]), *values) for column, *values in parts]


def _robust_fit(subspace: Subspace, scaled: np.ndarray) -> np.ndarray:
    """The ordinary row that agrees with most entries. Least squares would smear a few faults over all features."""
    loadings, rank = subspace.loadings, subspace.rank
    seen = ~np.isnan(scaled)
    scaled = np.where(seen, scaled, 0)
    left, prior = scaled / (subspace.spread * subspace.weight), np.eye(rank)
    for _ in range(MOST_SWEEPS):
        weighted = loadings.T * (seen / (1 + left * left / 4))
        point = np.linalg.solve(weighted @ loadings + prior, weighted @ scaled)
        before, left = left, scaled - loadings @ point
        if np.abs(left - before).max(initial=0) < 1:
            break
    # A row that lies far along the subspace is at fault too.
    ordinary = rank + 4 * math.sqrt(2 * rank) + 5
    fitted: np.ndarray = loadings @ point * min(ordinary / (float(point @ point) + 1e-9), 1)
    return fitted
