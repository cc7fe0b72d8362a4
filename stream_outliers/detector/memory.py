"""The rows that a detector remembers, within its byte budget."""

import sys

import msgspec
import numpy as np

from stream_outliers.detector.history import MOST_TICKS, Clock, History
from stream_outliers.detector.inliers import column_quantile
from stream_outliers.detector.model import Model
from stream_outliers.detector.rows import Rows, storable, widened
from stream_outliers.detector.season import season_at

LONGEST_MEMORY = 1 << 26  # rows; past this age the buffer turns over at a steady pace
SHORTEST_HISTORY = 128


class Capacity(msgspec.Struct, frozen=True):
    """Rows in each store. The rest of the budget is for the models."""

    buffer: int
    latest: int
    history: int

    @classmethod
    def of(cls, budget: int, width: int) -> "Capacity":
        rows = budget // (8 * max(width, 1))
        return cls(
            buffer=min(max(rows // 2, 96), 4096),
            latest=min(max(rows // 8, 48), 512),
            history=min(rows // 2, MOST_TICKS),  # float32
        )


class Memory(msgspec.Struct):
    buffer: Rows = msgspec.field(default_factory=Rows)  # a sample across all ages, less the season
    ring: Rows = msgspec.field(default_factory=Rows)  # the latest rows; row n is at n modulo its length
    history: History | None = None
    usual: np.ndarray | None = None  # the median of the latest rows, as of the last calm block
    picks: np.ndarray = msgspec.field(default_factory=lambda: np.empty(0, np.int64))  # rows of this block to sample
    picked: list[Rows] = []

    def plan(self, start: int, size: int, age: int, capacity: Capacity, rng: np.random.Generator) -> None:
        """Chooses the rows to sample before they come, so that the choice cannot depend on batches."""
        count = int(size * min(capacity.buffer / min(age + size, LONGEST_MEMORY), 1) + rng.random())
        self.picks = start + np.sort(rng.choice(size, min(max(count, 1), size), replace=False))
        self.picked = []

    def record(self, first_row: int, rows: np.ndarray, stamps: np.ndarray) -> None:
        low, high = self.picks.searchsorted((first_row, first_row + len(rows))).tolist()
        if high > low:
            picks = self.picks[low:high] - first_row
            self.picked.append(Rows(rows[picks], stamps[picks]))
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

    def picked_rows(self) -> Rows:
        if not self.picked:
            return Rows()
        width = self.picked[-1].values.shape[1]
        values = np.concatenate([widened(part.values, width) for part in self.picked])
        return Rows(storable(values), np.concatenate([part.stamps for part in self.picked]))

    def latest(self, next_row: int, most: int = sys.maxsize) -> Rows:
        rows = self.ring[np.arange(max(next_row - min(len(self.ring), most), 0), next_row) % max(len(self.ring), 1)]
        return Rows(storable(rows.values), rows.stamps)

    def note_usual(self, next_row: int) -> None:
        some = np.arange(max(next_row - len(self.ring), 0), next_row, 8) % len(self.ring)
        self.usual = column_quantile(storable(self.ring.values[some]), 0.5)

    def fit_to(self, capacity: Capacity, next_row: int, rng: np.random.Generator) -> None:
        """Resizes the stores, for a new budget or a new number of features."""
        self.buffer = self.buffer.thinned(capacity.buffer, rng)
        if len(self.ring) != capacity.latest:
            latest, size = self.latest(next_row)[-capacity.latest :], capacity.latest
            self.ring = Rows(np.full((size, latest.values.shape[1]), np.nan), np.full(size, np.nan))
            places = np.arange(next_row - len(latest), next_row) % size
            self.ring.values[places], self.ring.stamps[places] = latest.values, latest.stamps
        if self.history is not None and self.history.capacity > capacity.history:
            self.history = self.history.shortened(capacity.history)

    def keep_history(self, ticks: int, model: Model, next_row: int, timed: bool) -> None:
        """Starts a history of so many ticks, or drops it if they are too few."""
        if ticks < SHORTEST_HISTORY:
            self.history = None
        elif self.history is None:
            latest = self.latest(next_row)
            clock = Clock.of(latest.stamps, timed, ticks)
            origin = np.zeros(latest.values.shape[1])
            origin[model.subspace.columns] = model.subspace.center
            self.history = History(clock, ticks, int(clock.ticks(latest.stamps[:1])[0]), origin)
            self.history.add(latest.values + season_at(model.season, latest.stamps, len(origin)), latest.stamps)

    def change_season(self, last: Model | None, model: Model) -> None:
        if last is not None and model.period != last.period:
            self.usual = None
            for rows in (self.buffer, self.ring):
                width = rows.values.shape[1]
                rows.values[:] += season_at(last.season, rows.stamps, width) - season_at(
                    model.season, rows.stamps, width
                )

    def forget(self, columns: list[int]) -> None:
        tables = [self.buffer.values, self.ring.values]
        self.usual = None if columns else self.usual
        for table in tables + ([] if self.history is None else [self.history.values]):
            table[:, [column for column in columns if column < table.shape[1]]] = np.nan

    @property
    def nbytes(self) -> int:
        history = 0 if self.history is None else self.history.values.nbytes + self.history.ticks.nbytes
        return history + sum(rows.values.nbytes + rows.stamps.nbytes for rows in (self.buffer, self.ring))
