"""Everything that one refit produces, and the refit itself: a pure function that may run on another thread."""

import math
from dataclasses import dataclass

import msgspec
import numpy as np

from stream_outliers.detector.fit import fit_subspace
from stream_outliers.detector.options import Options
from stream_outliers.detector.recent import dependence
from stream_outliers.detector.rows import Rows, widened
from stream_outliers.detector.season import Clock, Season, find_season
from stream_outliers.detector.subspace import Subspace
from stream_outliers.detector.threshold import levels_of, threshold_from

OWN_WEIGHT = 0.3  # of a row's own level, against the evidence before it
DEPENDENT, INDEPENDENT = 0.1, 0.05
FEWEST_CHANGES = 128


class Model(msgspec.Struct, frozen=True, kw_only=True):
    level: Subspace  # of rows, less their season
    change: Subspace | None  # of their gaps to the slow average
    season: Season | None
    dependence: float
    dependent: bool
    follows_changes: bool
    own_weight: float
    held_out: np.ndarray  # levels of rows that the fit did not see
    ceiling: float  # the level that one normal row in a thousand passes
    quietest: float  # an energy under this is too close to the centre to be natural
    spectrum: list[float]
    low_rank: bool
    width: int

    @property
    def period(self) -> int | None:
        return None if self.season is None else len(self.season.profile)

    def with_quiet(self, energy: np.ndarray) -> np.ndarray:
        """An energy that is far too low, as when every feature stops at its mean, counts as one too high."""
        return np.where(energy < self.quietest, 4 * math.exp(2 * self.ceiling), energy)


def season_at(model: Model | None, stamps: np.ndarray, width: int) -> np.ndarray | float:
    return 0.0 if model is None or model.season is None else model.season.at(stamps, width)


@dataclass(frozen=True)
class Refit:
    """The inputs of a refit, copied so that the stream can go on."""

    options: Options
    row: int
    last: Model | None
    buffer: Rows
    changes: Rows
    latest: Rows
    history: tuple[np.ndarray, int, Clock] | None

    def run(self) -> Model:
        options, last = self.options, self.last
        rng = np.random.default_rng([options.seed, self.row, 1])
        season, values = None, self.buffer.values
        width = values.shape[1]
        if last is not None and self.history is not None and len(last.level.columns):
            season = find_season(*self.history, last.level, last.period)
        same_season = (None if season is None else len(season.profile)) == (None if last is None else last.period)
        if not same_season:
            stamps = self.buffer.stamps
            values = values + season_at(last, stamps, width) - (0 if season is None else season.at(stamps, width))

        dependent = last is not None and last.dependent
        level, held_out = fit_subspace(values, options, rng, keep_tails=dependent)
        correlation = self._dependence(level)
        if dependent != (correlation > (INDEPENDENT if dependent else DEPENDENT)):
            dependent = not dependent
            level, held_out = fit_subspace(values, options, rng, keep_tails=dependent)
        change = None
        if (
            dependent
            and options.uses("change")
            and same_season
            and len(self.changes) >= FEWEST_CHANGES
            and len(level.columns)
        ):
            changes = widened(self.changes.values, width)
            change = fit_subspace(changes, options, rng, keep_tails=True, like=level)[0]

        spectrum = _spectrum(level)
        leading = min(level.rank, len(level.columns) // 2)
        return Model(
            level=level,
            change=change,
            season=season,
            dependence=correlation,
            dependent=dependent,
            follows_changes=dependent and options.uses("change"),
            own_weight=OWN_WEIGHT if dependent and options.uses("evidence") else 1.0,
            held_out=levels_of(held_out),
            ceiling=max(threshold_from(levels_of(held_out)).level(1e-3), 0.0),
            quietest=float(held_out.min(initial=1)) / 9 if options.uses("in_subspace") else 0.0,
            spectrum=spectrum.tolist(),
            low_rank=bool(leading and spectrum[:leading].sum() > leading / len(level.columns) + 0.1),
            width=width,
        )

    def _dependence(self, level: Subspace) -> float:
        before = 0.0 if self.last is None else self.last.dependence
        rows = widened(self.latest.values, self.buffer.values.shape[1])
        if not len(level.columns):
            return before
        energy = level.energy(rows)
        usable = energy < (9 if self.last is None else math.exp(2 * self.last.ceiling))
        now = dependence(level.filled(rows), usable)
        if now is None:
            return before
        doubt = 3 / math.sqrt(usable.sum() * max(len(level.columns) if level.rank == 0 else level.rank, 1))
        return now - doubt if self.last is None else before + 0.25 * (now - doubt / 3 - before)


def _spectrum(level: Subspace) -> np.ndarray:
    """The share of the variance along each direction, with every feature scaled to variance 1."""
    loadings = level.basis * np.sqrt(level.variance - 1)
    spread = np.sqrt(1 + np.vecdot(loadings, loadings))
    signal = np.linalg.svd(loadings / spread[:, None], compute_uv=False) ** 2
    noise = float(np.mean(spread**-2.0)) if len(spread) else 0.0
    shown = min(level.rank + 8, len(spread))
    spectrum: np.ndarray = (np.pad(signal, (0, shown - level.rank)) + noise) / max(len(spread), 1)
    return spectrum
