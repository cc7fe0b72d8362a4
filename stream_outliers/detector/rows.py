"""Rows that the detector keeps: a bounded random buffer, and the latest few."""

import msgspec
import numpy as np

LARGEST = 1e150  # squares and sums of anything smaller stay finite


def storable(values: np.ndarray) -> np.ndarray:
    return np.where(np.isinf(values), np.nan, np.clip(values, -LARGEST, LARGEST, dtype=float))


def widened(table: np.ndarray, width: int, fill: float = np.nan) -> np.ndarray:
    """The table with columns added for features that are new."""
    if table.shape[-1] >= width:
        return table
    wider = np.full((*table.shape[:-1], width), fill, table.dtype)
    wider[..., : table.shape[-1]] = table
    return wider


class Rows(msgspec.Struct, frozen=True):
    """Rows with their stamps: the time of each, or its row number in a stream without times."""

    values: np.ndarray = msgspec.field(default_factory=lambda: np.empty((0, 0)))
    stamps: np.ndarray = msgspec.field(default_factory=lambda: np.empty(0))

    def __len__(self) -> int:
        return len(self.stamps)

    def __getitem__(self, picked: np.ndarray | slice) -> "Rows":
        return Rows(self.values[picked], self.stamps[picked])

    def __add__(self, later: "Rows") -> "Rows":
        width = max(self.values.shape[1], later.values.shape[1])
        values = np.concatenate([widened(self.values, width), widened(later.values, width)])
        return Rows(values, np.concatenate([self.stamps, later.stamps]))

    def thinned(self, capacity: int, rng: np.random.Generator) -> "Rows":
        return self if len(self) <= capacity else self[np.sort(rng.choice(len(self), capacity, replace=False))]

    def admit(self, new: "Rows", capacity: int, rng: np.random.Generator) -> "Rows":
        """A full buffer gives up random rows, in place, so that it keeps some of every age."""
        new = new.thinned(capacity, rng)
        if len(self) != capacity or self.values.shape[1] != new.values.shape[1]:
            return self.thinned(capacity - len(new), rng) + new
        places = rng.choice(capacity, len(new), replace=False)
        self.values[places], self.stamps[places] = new.values, new.stamps
        return self
