"""Who rated what: a sparse matrix of the standing ratings, and a short log of those that came since it was built."""

from collections.abc import Iterator
from typing import TypeAlias

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from stream_outliers.features.records import Ints

Singles = NDArray[np.float32]
Mask = NDArray[np.bool_]
Rows: TypeAlias = sparse.csr_array  # one profile a row, its items in order of arrival; a stored zero is a rating

LIKE, WITHDRAWN = np.nan, -np.inf
BLOCK_RATINGS = 2**20


class Names:
    """Ids, numbered in order of first sight."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self.codes = dict(zip(names, range(len(names)), strict=True))
        self.bytes = sum(map(len, names))

    def __len__(self) -> int:
        return len(self.names)

    def encode(self, column: pa.ChunkedArray) -> Ints:
        encoded = column.combine_chunks().dictionary_encode()
        distinct = encoded.dictionary.to_pylist()
        new = [name for name in distinct if name not in self.codes]
        self.codes.update(zip(new, range(len(self), len(self) + len(new)), strict=True))
        self.names += new
        self.bytes += sum(map(len, new))
        codes: Ints = np.array(list(map(self.codes.__getitem__, distinct)), np.int64)[encoded.indices.to_numpy()]
        return codes

    def only(self, codes: Ints) -> "Names":
        return Names([self.names[code] for code in codes.tolist()])


class Stored(msgspec.Struct):
    """The large part comes first and the log last, so that most chunks of a snapshot stay the same between reviews."""

    items: np.ndarray = msgspec.field(default_factory=lambda: np.zeros(0, np.int32))
    values: np.ndarray = msgspec.field(default_factory=lambda: np.zeros(0, np.float32))
    starts: np.ndarray = msgspec.field(default_factory=lambda: np.zeros(1, np.int32))
    user_names: list[str] = []
    item_names: list[str] = []
    log_users: np.ndarray = msgspec.field(default_factory=lambda: np.zeros(0, np.int64))
    log_items: np.ndarray = msgspec.field(default_factory=lambda: np.zeros(0, np.int64))
    log_values: np.ndarray = msgspec.field(default_factory=lambda: np.zeros(0, np.float32))


class Profiles:
    def __init__(self, stored: Stored) -> None:
        self.users, self.items = Names(stored.user_names), Names(stored.item_names)
        self.settled = self._matrix(stored.values, stored.items, stored.starts)
        self._users, self._items, self._values = stored.log_users, stored.log_items, stored.log_values

    def stored(self) -> Stored:
        rows, names = self.settled, (self.users.names, self.items.names)
        return Stored(rows.indices, rows.data, rows.indptr, *names, self._users, self._items, self._values)

    @property
    def unsettled(self) -> int:
        return len(self._users)

    def append(self, table: pa.Table) -> Ints:
        """Logs a table of user, item and rating, and returns each row's user."""
        users = self.users.encode(table["user"])
        self._users = np.concatenate([self._users, users])
        self._items = np.concatenate([self._items, self.items.encode(table["item"])])
        self._values = np.concatenate([self._values, np.asarray(table["rating"], np.float32)])
        return users

    def as_of(self, users: Ints, ends: Ints) -> Rows:
        """Each user's profile as it stood when the log had that many entries."""
        rows, span = self.settled, self.unsettled + 1
        wanted = np.zeros(len(self.users), bool)
        wanted[users] = True
        logged = np.flatnonzero(wanted[self._users])
        keys = np.sort(self._users[logged] * span + logged)
        recent, recent_owners = spans(*np.searchsorted(keys, [users * span, users * span + ends]))
        old, old_owners = spans(*rows.indptr[np.minimum([users, users + 1], rows.shape[0])])
        recent = keys[recent] % span
        owners = np.concatenate([old_owners, recent_owners])
        order = np.argsort(owners, kind="stable")
        items = np.concatenate([rows.indices[old], self._items[recent]])[order]
        values = np.concatenate([rows.data[old], self._values[recent]])[order]
        owners = owners[order]
        pairs = owners * len(self.items) + items
        order = np.argsort(pairs, kind="stable")
        standing = values != WITHDRAWN
        standing[order[:-1][np.diff(pairs[order]) == 0]] = False  # a later rating of the item replaces it
        starts = np.searchsorted(owners[standing], np.arange(len(users) + 1))
        return self._matrix(values[standing], items[standing], starts)

    def settle(self) -> None:
        """Moves the log into the matrix."""
        if not self.unsettled:
            return
        touched, old = np.unique(self._users), self.settled
        old = self._matrix(old.data, old.indices, old.indptr)
        fresh = [self.as_of(part, np.full(len(part), self.unsettled)) for part in self.in_blocks(touched)]
        source = np.arange(len(self.users))
        source[touched] = old.shape[0] + np.arange(len(touched))
        self.settled = sparse.vstack([old, *fresh], format="csr")[source]
        self._users, self._items, self._values = self._users[:0], self._items[:0], self._values[:0]

    def in_blocks(self, users: Ints) -> Iterator[Ints]:
        """The users, cut so that each part's profiles fit in a little memory."""
        starts, ends = self.settled.indptr[np.minimum([users, users + 1], self.settled.shape[0])]
        blocks = np.cumsum(ends - starts) // BLOCK_RATINGS
        return iter(np.split(users, np.flatnonzero(np.diff(blocks)) + 1))

    def keep(self, users: Ints) -> Ints:
        """Forgets the other users, and the items that only they rated. Returns the items that stay."""
        rows = self.settled[users]
        rated = np.bincount(rows.indices, minlength=len(self.items)) > 0
        items = np.flatnonzero(rated)
        self.users, self.items = self.users.only(users), self.items.only(items)
        self.settled = self._matrix(rows.data, (np.cumsum(rated, dtype=np.int32) - 1)[rows.indices], rows.indptr)
        return items

    def _matrix(self, values: np.ndarray, items: np.ndarray, starts: np.ndarray) -> Rows:
        parts = values, items.astype(np.int32, copy=False), starts.astype(np.int32, copy=False)
        return sparse.csr_array(parts, shape=(len(starts) - 1, len(self.items)))


def spans(starts: np.ndarray, stops: np.ndarray) -> tuple[Ints, Ints]:
    """The ranges from each start to its stop, end to end, and the number of the range that each entry is from."""
    lengths = stops - starts
    owners = np.repeat(np.arange(len(starts)), lengths)
    return np.arange(len(owners)) + (stops - np.cumsum(lengths))[owners], owners


def lengths_of(rows: Rows) -> Ints:
    return np.asarray(np.diff(rows.indptr), np.int64)


def with_values(rows: Rows, values: np.ndarray | None = None) -> Rows:
    """The same entries holding other values; ones by default."""
    values = np.ones(rows.nnz, np.float32) if values is None else values
    return sparse.csr_array((values, rows.indices, rows.indptr), shape=rows.shape)


def only(rows: Rows, kept: Mask) -> Rows:
    """The same profiles with only those entries."""
    starts = rows.indptr - np.searchsorted(np.flatnonzero(~kept), rows.indptr)
    return sparse.csr_array((rows.data[kept], rows.indices[kept], starts), shape=rows.shape)


def row_sums(rows: Rows, values: np.ndarray) -> np.ndarray:
    sums: np.ndarray = with_values(rows, values) @ np.ones(rows.shape[1], np.float32)
    return sums


def first_ratings(rows: Rows, users: Ints, counts: Ints) -> Rows:
    """Those users' profiles as they were with that many ratings."""
    entries, _ = spans(rows.indptr[users], rows.indptr[users] + counts)
    parts = rows.data[entries], rows.indices[entries], np.concatenate([[0], np.cumsum(counts)])
    return sparse.csr_array(parts, shape=(len(users), rows.shape[1]))
