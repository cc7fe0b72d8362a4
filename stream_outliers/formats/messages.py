"""A run of messages from one ordered log, held by column."""

from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import iadd
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stream_outliers.features.records import REASONS, Reason, Reject

__all__ = ["REASONS", "Messages", "Reason", "Reject"]


@dataclass(frozen=True)
class Messages:
    """Timestamps are in milliseconds, -1 for none. A value of None is a tombstone. `keys` may be empty if unused."""

    topic: str
    partition: int
    offsets: NDArray[np.int64]
    timestamps: NDArray[np.int64]
    keys: list[bytes | None]
    values: list[bytes | None]
    # Only on a re-key topic: the input partition of each message, and its place there.
    sources: NDArray[np.int64] | None = None
    source_positions: NDArray[np.int64] | None = None
    # By offset, those that a step before the pipeline (Avro) could not read.
    refused: dict[int, Reject] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        """Of the values; -1 for a tombstone."""
        try:
            return np.fromiter(map(len, self.values), np.int64, len(self))  # type: ignore[arg-type]
        except TypeError:
            return np.array([-1 if value is None else len(value) for value in self.values], np.int64)

    @staticmethod
    def joined(parts: list["Messages"]) -> "Messages":
        """Of consecutive batches, as a driver gives them."""
        if len(parts) == 1:
            return parts[0]
        whole = Messages(
            parts[0].topic,
            parts[0].partition,
            offsets=np.concatenate([part.offsets for part in parts]),
            timestamps=np.concatenate([part.timestamps for part in parts]),
            keys=reduce(iadd, (part.keys for part in parts), []),
            values=reduce(iadd, (part.values for part in parts), []),
        )
        vars(whole)["sizes"] = np.concatenate([part.sizes for part in parts])
        return whole

    def slice(self, start: int, stop: int) -> Self:
        if (start, stop) == (0, len(self)):
            return self
        return self._select(np.s_[start:stop], self.keys[start:stop], self.values[start:stop])

    def take(self, indexes: NDArray[np.int64]) -> Self:
        chosen = indexes.tolist()
        return self._select(indexes, self.keys and [self.keys[i] for i in chosen], [self.values[i] for i in chosen])

    def _select(self, where: "Selection", keys: list[bytes | None], values: list[bytes | None]) -> Self:
        return replace(
            self,
            offsets=self.offsets[where],
            timestamps=self.timestamps[where],
            keys=keys,
            values=values,
            sources=None if self.sources is None else self.sources[where],
            source_positions=None if self.source_positions is None else self.source_positions[where],
        )


Selection = slice | NDArray[np.int64]
