"""What the detector hands back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

NoticeKind = Literal["rebaseline", "drift", "no_low_rank", "refit_failed", "feature_added", "feature_retired"]


class Contribution(msgspec.Struct, frozen=True):
    """One feature's part in a score. `observed` and `expected` are in the feature's own unit."""

    feature: str
    observed: float
    expected: float
    share: float


class Notice(msgspec.Struct, frozen=True):
    """Something that the model did or saw at row `index` of the batch."""

    index: int
    kind: NoticeKind
    message: str


class Status(msgspec.Struct, frozen=True, kw_only=True):
    rows: int
    features: int
    warmup: float
    model: int
    model_age: int
    rank: int
    low_rank: bool
    spectrum: list[float]
    dependent: bool = False
    period: int | None = None
    threshold: float
    drift: float
    frozen: bool
    refits: int
    refit_failures: int
    refit_seconds: float
    state_bytes: int


@dataclass(slots=True)
class Verdicts:
    """One verdict for each row of a batch. A score above 1 is an outlier; NaN is no verdict."""

    score: NDArray[np.float64]
    warming: NDArray[np.bool_]
    model: NDArray[np.int64]
    first_row: int
    notices: list[Notice]
    _explain: Callable[[int], list[Contribution]] = field(repr=False)
    # By index, how far a flag counts as one on its own, where that is less than fully.
    weights: dict[int, float] = field(default_factory=dict, repr=False)

    @property
    def outlier(self) -> NDArray[np.bool_]:
        return self.score > 1

    def __len__(self) -> int:
        return len(self.score)

    def explain(self, index: int) -> list[Contribution]:
        """The features at fault in row `index`, largest share first."""
        return self._explain(range(len(self))[index])


def listed(names: list[str]) -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more
