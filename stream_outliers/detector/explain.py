"""Names the features at fault in a flagged row."""

from dataclasses import dataclass

import numpy as np

from stream_outliers.detector.rows import storable
from stream_outliers.detector.subspace import Subspace
from stream_outliers.detector.verdicts import Contribution

MOST_NAMED = 10


@dataclass(slots=True)
class Flagged:
    """Copies of the flagged rows of one stretch, as each view saw them."""

    subspace: Subspace
    names: list[str | None]
    indexes: np.ndarray
    observed: np.ndarray
    deseasoned: np.ndarray

    def explain(self, place: int) -> list[Contribution]:
        subspace, row = self.subspace, storable(self.deseasoned[place : place + 1])
        faults, blame = _faults(subspace, row)
        moved = np.flatnonzero(subspace.moved(row)[0])
        columns = subspace.constant_columns[moved]
        faults[columns], blame[columns] = row[0, columns] - subspace.constants[moved], subspace.move_energy
        observed, total = self.observed[place], blame.sum()
        return [
            Contribution(
                str(self.names[at]), float(observed[at]), float(observed[at] - faults[at]), float(blame[at] / total)
            )
            for at in np.argsort(-blame)[:MOST_NAMED]
            if blame[at] > 0
        ]


def _faults(subspace: Subspace, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    faults, blame = np.zeros((2, row.shape[1]))
    z = subspace.filled(row)[0].astype(float)
    r = z - subspace.basis @ (z @ subspace.basis)
    faults[subspace.columns], blame[subspace.columns] = r / subspace.weight, r**2
    return faults, blame
