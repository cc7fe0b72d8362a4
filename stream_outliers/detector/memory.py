"""The rows that a detector remembers, within its byte budget."""

import msgspec
import numpy as np

from stream_outliers.detector.rows import Rows, storable, widened
from stream_outliers.detector.season import MOST_TICKS, History

LONGEST_MEMORY = 1 << 26  # rows; past this age the buffer turns over at a steady pace


class Capacity(msgspec.Struct, frozen=True):
    """Rows in each store. The rest of the budget is for the models."""

    buffer: int
    changes: int
    latest: int
    history: int

    @classmethod
    def of(cls, budget: int, width: int) -> "Capacity":
        rows = budget // (8 * max(width, 1))
        return cls(
            buffer=min(max(rows * 3 // 8, 96), 4096),
            changes=min(rows // 8, 2048),
            latest=min(max(rows // 8, 48), 512),
            history=min(rows // 2, MOST_TICKS),  # float32
        )


class Memory(msgspec.Struct):
    buffer: Rows = msgspec.field(default_factory=Rows)  # a sample across all ages, less the season
    changes: Rows = msgspec.field(default_factory=Rows)  # the same of gaps to the slow average
    ring: Rows = msgspec.field(default_factory=Rows)  # the latest rows; row n is at n modulo its length
    history: History | None = None
    picks: np.ndarray = msgspec.field(default_factory=lambda: np.empty(0, np.int64))  # rows of this block to sample
    picked: list[Rows] = []
    picked_changes: list[Rows] = []

    def plan(self, start: int, size: int, age: int, capacity: Capacity, rng: np.random.Generator) -> None:
        """Chooses the rows to sample before they come, so that the choice cannot depend on batches."""
        count = int(size * min(1.5 * capacity.buffer / min(age + size, LONGEST_MEMORY), 1) + rng.random())
        self.picks = start + np.sort(rng.choice(size, min(max(count, 1), size), replace=False))
        self.picked, self.picked_changes = [], []

    def record(self, first_row: int, rows: np.ndarray, changes: np.ndarray | None, stamps: np.ndarray) -> None:
        low, high = self.picks.searchsorted((first_row, first_row + len(rows))).tolist()
        if high > low:
            picks = self.picks[low:high] - first_row
            self.picked.append(Rows(rows[picks], stamps[picks]))
            if changes is not None:
                self.picked_changes.append(Rows(changes[picks], stamps[picks]))
        if self.ring.values.shape[1] < rows.shape[1]:
            self.ring = Rows(widened(self.ring.values, rows.shape[1]), self.ring.stamps)
        size = len(self.ring)
        start = max(len(rows) - size, 0)
        while start < len(rows):
            place = (first_row + start) % size
            count = min(size - place, len(rows) - start)
            self.ring.values[place : place + count] = rows[start : start + count]
            self.ring.stamps[place : place + count] = stamps[start : start + count]
            start += count

    def latest(self, next_row: int) -> Rows:
        rows = self.ring[np.arange(max(next_row - len(self.ring), 0), next_row) % max(len(self.ring), 1)]
        return Rows(storable(rows.values), rows.stamps)

    def fit_to(self, capacity: Capacity, next_row: int, rng: np.random.Generator) -> None:
        """Resizes the stores, for a new budget or a new number of features."""
        self.buffer, self.changes = (
            self.buffer.thinned(capacity.buffer, rng),
            self.changes.thinned(capacity.changes, rng),
        )
        if len(self.ring) != capacity.latest:
            latest, size = self.latest(next_row)[-capacity.latest :], capacity.latest
            self.ring = Rows(np.full((size, latest.values.shape[1]), np.nan), np.full(size, np.nan))
            places = np.arange(next_row - len(latest), next_row) % size
            self.ring.values[places], self.ring.stamps[places] = latest.values, latest.stamps
        if self.history is not None and self.history.capacity > capacity.history:
            self.history = self.history.shortened(capacity.history)

    def forget(self, columns: list[int]) -> None:
        tables = [self.buffer.values, self.changes.values, self.ring.values]
        for table in tables + ([] if self.history is None else [self.history.values]):
            table[:, [column for column in columns if column < table.shape[1]]] = np.nan

    @property
    def nbytes(self) -> int:
        history = 0 if self.history is None else self.history.values.nbytes + self.history.ticks.nbytes
        return history + sum(rows.values.nbytes + rows.stamps.nbytes for rows in (self.buffer, self.changes, self.ring))


def joined(parts: list[Rows]) -> Rows:
    if not parts:
        return Rows()
    width = parts[-1].values.shape[1]
    values = np.concatenate([widened(part.values, width) for part in parts])
    return Rows(storable(values), np.concatenate([part.stamps for part in parts]))
