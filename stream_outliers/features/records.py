"""The one batch type that formats yield, features stages transform and models read."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

Reason = Literal[
    "malformed",
    "not_numeric",
    "wrong_width",
    "bad_time",
    "no_key",
    "too_large",
    "too_deep",
    "too_many_features",
    "too_many_keys",
    "unknown_schema",
]
REASONS: tuple[Reason, ...] = get_args(Reason)


class Reject(msgspec.Struct, frozen=True):
    """A message that was not scored. `reason` is fit for a metric label; `detail` is for a person."""

    offset: int
    reason: Reason
    detail: str


class Note(msgspec.Struct, frozen=True):
    """Something worth a notice event, seen at the record `index` of the message `offset`."""

    offset: int
    index: int
    kind: str
    message: str


@dataclass(slots=True)
class Records:
    """Rows in log order. Every array, and `table`, has one entry a row. Times are epoch seconds, NaN for none."""

    offsets: Ints
    indexes: Ints  # the place within the message
    times: Floats  # the data's own
    values: NDArray[np.floating[Any]] | None = None  # (n, d), NaN for missing
    names: tuple[str, ...] | None = None  # None: the columns have only positions
    table: pa.Table | None = None  # whatever is not a vector: flows, samples, ratings
    keys: pa.Array | None = None  # strings, when the log has a model for each key
    labels: Floats | None = None  # the truth, for `scan --label`
    derived: bool = False  # true when a record may give several rows, as when it closes several windows
    # The pipeline fills these.
    stamps: Floats | None = None  # the data's own time, or else the message's
    sources: Ints | None = None  # the input partition, on a re-key topic
    ages: Ints | None = None  # the log's clock, in milliseconds

    def __len__(self) -> int:
        return len(self.offsets)

    def take(self, rows: slice | Ints) -> "Records":
        def pick(column: Any) -> Any:
            if column is None:
                return None
            return column[rows] if isinstance(rows, slice) or isinstance(column, np.ndarray) else column.take(rows)

        return Records(
            self.offsets[rows],
            self.indexes[rows],
            self.times[rows],
            pick(self.values),
            self.names,
            pick(self.table),
            pick(self.keys),
            pick(self.labels),
            self.derived,
            pick(self.stamps),
            pick(self.sources),
            pick(self.ages),
        )

    @staticmethod
    def concatenate(runs: list["Records"]) -> "Records":
        """All but the values, whose columns may differ from run to run, and the keys."""

        def join(columns: list[Any]) -> Any:
            if any(column is None for column in columns):
                return None
            return np.concatenate(columns) if isinstance(columns[0], np.ndarray) else pa.concat_tables(columns)

        columns = zip(
            *((r.offsets, r.indexes, r.times, r.table, r.labels, r.stamps, r.ages) for r in runs), strict=True
        )
        offsets, indexes, times, table, labels, stamps, ages = (join(list(column)) for column in columns)
        derived = runs[0].derived
        return Records(offsets, indexes, times, table=table, labels=labels, derived=derived, stamps=stamps, ages=ages)

    def refuse(self, reason: Reason, detail: str) -> list[Reject]:
        return [Reject(offset, reason, detail) for offset in np.unique(self.offsets).tolist()]


@dataclass(slots=True)
class Produced:
    """What a format or a features stage made of its input. `runs` are in log order, and none is empty."""

    runs: list[Records] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    counts: Counter[str] | None = None
