"""A batch of verdicts on users, with what is needed to explain each."""

from dataclasses import dataclass, field

import numpy as np

from stream_outliers.detector.verdicts import Contribution
from stream_outliers.features.records import Floats, Ints
from stream_outliers.raters.cases import Case, Turn
from stream_outliers.raters.views import VIEWS


@dataclass(slots=True)
class Looks:
    causes: Ints  # the rows of the input that led to them
    users: list[str]
    scores: Floats
    model: int
    # The first columns are VIEWS.
    measured: Floats
    usual: Floats
    evidence: Floats
    cases: dict[str, Case]  # by account, those open at the time
    turns: list[Turn] = field(default_factory=list)

    def explain(self, index: int) -> list[Contribution]:
        weights = np.exp(self.evidence[index] - self.evidence[index].max())
        columns = self.measured[index], self.usual[index], weights / weights.sum()
        parts = zip(VIEWS, *(column.tolist() for column in columns), strict=False)
        return sorted((Contribution(*part) for part in parts if part[-1] >= 0.01), key=lambda part: -part.share)
