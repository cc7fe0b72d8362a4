"""The interface of a features stage. Each model has its own, so a stage sees the records of one key."""

import math
from abc import ABC, abstractmethod

import msgspec

from stream_outliers.detector.verdicts import Contribution
from stream_outliers.features.records import Produced, Records


class Explanation(msgspec.Struct, frozen=True):
    """The features at fault. An episode carries the `details` of its peak, which must be plain JSON values.

    `subjects` are the addresses or the like behind it, the chief first. New ones make a new incident.
    """

    features: list[Contribution]
    details: dict[str, object] | None = None
    subjects: tuple[str, ...] | None = None


class Stage(ABC):
    """Turns records into vectors. What it yields must not depend on how the records are cut into batches.

    A vector keeps the place in the log of the record that completed it:
    `replace(records.take(closing_rows), values=..., names=..., times=..., table=..., derived=True)`.
    """

    # Seconds of silence after which `idle` may have work.
    patience = math.inf

    @abstractmethod
    def process(self, records: Records) -> Produced: ...

    @abstractmethod
    def to_bytes(self) -> bytes: ...

    def idle(self, seconds: float, at: Records) -> Produced:
        """No record has come for `seconds`, which is infinite at the end of input. `at` is one row: the place."""
        return Produced()

    def explain(self, vectors: Records, index: int, features: list[Contribution]) -> Explanation:
        """Rename or enrich the explanation of a flagged vector; `vectors.table` can carry what that needs."""
        return Explanation(features)
