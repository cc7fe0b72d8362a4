"""From rows to levels: the season, the two views of a row, and the evidence of the rows before it."""

import math
from dataclasses import dataclass

import msgspec
import numpy as np

from stream_outliers.detector.model import Model
from stream_outliers.detector.recent import Evidence, Trend
from stream_outliers.detector.threshold import levels_of


@dataclass(slots=True)
class Scored:
    rows: np.ndarray  # less their season
    changes: np.ndarray | None  # gaps to the slow average
    levels: np.ndarray


class Scorer(msgspec.Struct):
    trend: Trend = msgspec.field(default_factory=Trend)
    evidence: Evidence = msgspec.field(default_factory=Evidence)

    def score(self, model: Model, rows: np.ndarray, stamps: np.ndarray, first_row: int | None) -> Scored:
        if model.season is not None:
            rows = rows - model.season.at(stamps, rows.shape[1])
        energy = model.level.energy(rows, first_row)
        changes = None
        if model.follows_changes:
            changes = rows - self.trend.advance(
                rows, np.where(energy < 1 * math.exp(2 * model.ceiling), 1 / (1 + energy / 4) ** 1, 0)
            )
        energy = model.with_quiet(energy)
        e0 = sudden = energy
        if changes is not None and model.change is not None:
            sudden = model.change.energy(changes, first_row)
            energy = np.where(np.isnan(sudden), energy, (1 - 0.5) * energy + 0.5 * sudden)
        levels = levels_of(energy)
        if model.own_weight < 1:
            before = self.evidence.advance(levels, model.ceiling + 0)
            levels = model.own_weight * levels + (1 - model.own_weight) * before
        return Scored(rows, changes, levels)
