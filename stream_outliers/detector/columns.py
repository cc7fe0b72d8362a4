"""Gives each named feature a lasting column in the model, as features appear, vanish and come back."""

import msgspec
import numpy as np

Names = tuple[str, ...]
FREE, JUST_ADDED = -1, -2


class Columns(msgspec.Struct, dict=True):
    names: list[str | None] = []  # None marks the column of a retired feature, free for a new one
    last_seen: np.ndarray = msgspec.field(default_factory=lambda: np.empty(0, np.int64))
    added_at: int | None = None  # where features last came that no refit has yet been called for

    def __post_init__(self) -> None:
        self._places = {name: column for column, name in enumerate(self.names) if name is not None}
        self._arranged_for: Names | None = None

    def __len__(self) -> int:
        return len(self._places)

    def arrange(self, rows: np.ndarray, names: Names, first_row: int, most: int) -> tuple[np.ndarray, dict[str, int]]:
        """The rows in the model's columns, and each new feature with the index of the row that first showed it."""
        if names is not self._arranged_for and names != self._arranged_for:
            self._look_up(names)
        new: dict[str, int] = {}
        if len(self._unknown) and len(self) < most:
            seen = np.isfinite(rows[:, self._unknown])
            firsts = zip(self._unknown.tolist(), seen.argmax(axis=0).tolist(), seen.any(axis=0), strict=True)
            # After the stream's first row, the order of columns depends on how it was cut, so names break ties.
            found = sorted((row, names[at] if first_row + row else "", at) for at, row, shown in firsts if shown)
            new = {names[at]: row for row, _, at in found[: most - len(self)]}
            if new:
                self.add(tuple(new))
                self._look_up(names)
        return self.placed(rows, names), new

    def placed(self, rows: np.ndarray, names: Names) -> np.ndarray:
        """The rows in the model's columns, without the features that it does not know."""
        if names is not self._arranged_for and names != self._arranged_for:
            self._look_up(names)
        if self._in_order:
            return rows
        arranged = rows.take(self._sources, axis=1) if names else np.empty((len(rows), len(self.names)))
        if len(self._absent):
            arranged[:, self._absent] = np.nan
        return arranged

    def add(self, names: Names) -> None:
        free = [column for column, name in enumerate(self.names) if name is None]
        more = max(len(names) - len(free), 0)
        free += range(len(self.names), len(self.names) + more)
        self.names = self.names + [None] * more  # a new list, as explanations hold on to the old one
        self.last_seen = np.pad(self.last_seen, (0, more))
        for name, column in zip(names, free, strict=False):
            self.names[column], self.last_seen[column] = name, JUST_ADDED
        self.__post_init__()

    def note_seen(self, sample: np.ndarray, row: int) -> None:
        """Called at fixed rows only, which also starts the clock of each new feature."""
        if (self.last_seen == JUST_ADDED).any():
            self.last_seen[self.last_seen == JUST_ADDED], self.added_at = row, self.added_at or row
        self.last_seen[: sample.shape[1]][~np.isnan(sample).all(axis=0)] = row

    def unseen_since(self, row: int) -> list[int]:
        return [int(at) for at in np.flatnonzero((self.last_seen >= 0) & (self.last_seen < row))]

    def retire(self, columns: list[int]) -> list[str]:
        retired = [str(self.names[column]) for column in columns]
        self.names = self.names.copy()
        for column in columns:
            self.names[column], self.last_seen[column] = None, FREE
        self.__post_init__()
        return retired

    def _look_up(self, names: Names) -> None:
        places = np.array([self._places.get(name, -1) for name in names], np.intp)
        self._unknown, self._sources = np.flatnonzero(places < 0), np.full(len(self.names), -1)
        self._sources[places[places >= 0]] = np.flatnonzero(places >= 0)
        self._absent = np.flatnonzero(self._sources < 0)
        self._in_order = np.array_equal(places, np.arange(len(self.names)))
        self._arranged_for = names
