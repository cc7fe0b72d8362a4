"""What one window's flows add up to, in memory that does not grow with the flows or with their addresses.

A key is an address or a port in one role: three words, the role and then the value. Each adds to one of a fixed
number of cells, by its hash, and the heaviest keys are also kept by name.
"""

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_outliers.features.addresses import Words
from stream_outliers.features.records import Floats, Ints

ROLES = ("src_addr", "dst_addr", "src_port", "dst_port")
MEASURES = ("bytes", "packets", "flows")
PROTOCOLS = ("tcp", "udp", "icmp", "other")
CELLS = 4096  # for each role
HEAVIEST = 48  # for each role and measure
_BLOCK = 4096  # flows are added in blocks fixed by their count, so that no sum depends on the batches


def hashed(keys: Words) -> Words:
    """SplitMix64's finaliser over each word in turn."""
    state = np.zeros(len(keys), np.uint64)
    for word in keys.T:
        state = (state ^ word) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> 31
    return state


def sums(groups: Ints, amounts: Floats, size: int) -> Floats:
    return np.stack([np.bincount(groups, column, size) for column in amounts.T], axis=1).astype(float, copy=False)


class Ledger(msgspec.Struct, frozen=True):
    """Keys, their hashes, and a row of amounts for each. The first amounts are the three measures."""

    keys: np.ndarray
    hashes: np.ndarray
    amounts: np.ndarray

    @classmethod
    def empty(cls, width: int = len(MEASURES)) -> "Ledger":
        return cls(np.empty((0, 3), np.uint64), np.empty(0, np.uint64), np.empty((0, width)))

    def __getitem__(self, rows: np.ndarray) -> "Ledger":
        return Ledger(self.keys[rows], self.hashes[rows], self.amounts[rows])

    def __add__(self, other: "Ledger") -> "Ledger":
        encoded = pa.array(np.concatenate([self.hashes, other.hashes])).dictionary_encode()
        hashes, groups = encoded.dictionary.to_numpy(), encoded.indices.to_numpy().astype(np.intp)
        examples = np.empty(len(hashes), np.intp)
        examples[groups] = np.arange(len(groups))
        amounts = sums(groups, np.concatenate([self.amounts, other.amounts]), len(hashes))
        return Ledger(np.concatenate([self.keys, other.keys])[examples], hashes, amounts)

    def heaviest(self, count: int) -> np.ndarray:
        """A mask of the keys that are among the first `count` of their role, by any measure. Ties for last are out."""
        chosen = np.zeros(len(self.keys), bool)
        for role in range(len(ROLES)):
            rows = np.flatnonzero(self.keys[:, 0] == role)
            if len(rows) > count:
                amounts = self.amounts[rows, : len(MEASURES)].T.copy()
                rows = rows[(amounts > np.sort(amounts)[:, -count - 1, None]).any(axis=0)]
            chosen[rows] = True
        return chosen


class Tally(msgspec.Struct):
    """A flow is a row of nine words, two for each role and then the protocol, and a row of the three measures."""

    waiting: list[tuple[np.ndarray, np.ndarray]] = []
    count: int = 0  # of the waiting flows
    protocols: np.ndarray = msgspec.field(default_factory=lambda: np.zeros((len(PROTOCOLS), len(MEASURES))))
    cells: np.ndarray = msgspec.field(default_factory=lambda: np.zeros((1, len(MEASURES))))  # grows at the first block
    heavy: Ledger = msgspec.field(default_factory=Ledger.empty)

    def add(self, words: Words, amounts: Floats, watched: Words) -> None:
        """The keys whose hashes are `watched` are kept by name however light they are."""
        while len(words):
            room = _BLOCK - self.count
            self.waiting.append((words[:room].copy(), amounts[:room].copy()))
            self.count += len(words[:room])
            words, amounts = words[room:], amounts[room:]
            if self.count == _BLOCK:
                self.settle(watched)

    def settle(self, watched: Words) -> None:
        """Add the waiting flows to the sums."""
        nothing = np.empty((0, 9), np.uint64), np.empty((0, len(MEASURES)))
        words, amounts = (np.concatenate(parts) for parts in zip(nothing, *self.waiting, strict=True))
        self.waiting, self.count = [], 0
        self.protocols += sums(words[:, -1].astype(np.int64), amounts, len(PROTOCOLS))
        values = words[:, :-1].reshape(-1, len(ROLES), 2)
        flows, roles = np.nonzero(values[:, :, 0] | values[:, :, 1])
        keys = np.column_stack([roles.astype(np.uint64), values[flows, roles]])
        block = Ledger(keys, hashed(keys), amounts[flows])
        cells = roles * CELLS + (block.hashes % CELLS).astype(np.int64)
        self.cells = self.cells + sums(cells, block.amounts, len(ROLES) * CELLS)
        heavy = self.heavy + block
        self.heavy = heavy[heavy.heaviest(HEAVIEST) | np.asarray(pc.is_in(heavy.hashes, pa.array(watched)))]
