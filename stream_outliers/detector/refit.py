"""A refit: a pure function of copied state, which may run on another thread."""

import math
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from stream_outliers.detector.evidence import dependence
from stream_outliers.detector.fit import Tails, fit_robustly
from stream_outliers.detector.history import Series
from stream_outliers.detector.model import Cue, Model, all_zero
from stream_outliers.detector.options import Options
from stream_outliers.detector.rows import Rows, widened
from stream_outliers.detector.season import Season, find_season, period_of, season_at
from stream_outliers.detector.start import start_from
from stream_outliers.detector.subspace import Subspace
from stream_outliers.detector.threshold import levels_of, threshold_from

DEPENDENT, INDEPENDENT = 0.1, 0.05  # correlations of neighbouring rows; between the two, the last finding stands


@dataclass(frozen=True)
class Refit:
    options: Options
    row: int
    buffer: Rows
    latest: Rows
    last: Model | None = None
    history: Series | None = None
    lasting: bool = True  # whether a high level tends to last

    def run(self) -> Model:
        options, last = self.options, self.last
        rng = np.random.default_rng([options.seed, self.row, 1])
        season, values = self._season()
        order, held = rng.permutation(len(values)), len(values) // (4 if len(values) < 1024 else 6)
        most = 4096 if values.shape[1] <= 256 else 512  # the cost grows with the square of the smaller side
        sample = values[order[held : held + most]]
        start = start_from(sample, options)

        dependent = last is not None and last.dependent
        may_spike = self.lasting and options.uses("spikes")
        subspace, tails = fit_robustly(sample, start, options, rng, may_spike=dependent and may_spike)
        correlation = self._dependence(subspace)
        if dependent != (correlation > (INDEPENDENT if dependent else DEPENDENT)):
            dependent = not dependent
            if may_spike and tails != "light":
                subspace, tails = fit_robustly(sample, start, options, rng, may_spike=dependent)
        subspace, energy = _calibrated(_as_asked(subspace, options, rng), values[order[:held]])

        held_out, spectrum, width = levels_of(energy), _spectrum(subspace), len(subspace.columns)
        leading, seen = min(subspace.rank, width // 2), threshold_from(held_out)
        sees_outages = options.uses("in_subspace") and width >= 3 and season is None
        return Model(
            subspace=subspace,
            season=season,
            tails=tails,
            dependence=correlation,
            dependent=dependent,
            remembers=dependent and options.uses("evidence"),
            cue=self._cue(tails, width > 1 and seen.past_ties is None),
            held_out=held_out,
            ceiling=max(seen.level(1e-3), 0.0),
            quietest=float(energy.min(initial=1)) / 9 if options.uses("in_subspace") and width >= 8 else 0.0,
            zero_is_odd=sees_outages and bool(all_zero(values, subspace).mean() < 2 * options.false_alarm_rate),
            spectrum=spectrum.tolist(),
            low_rank=bool(leading and spectrum[:leading].sum() > leading / width + 0.1),
            width=values.shape[1],
        )

    def _cue(self, tails: Tails, varied: bool) -> Cue:
        if tails == "spiky" and self.options.uses("jumps"):
            return "jump"
        return "breadth" if tails == "heavy" and varied and self.options.uses("breadth") else "level"

    def _season(self) -> tuple[Season | None, np.ndarray]:
        """The new season, and the buffer less it. Under the same period, rows keep the honest errors they came with."""
        last, values, stamps = self.last, self.buffer.values, self.buffer.stamps
        if last is None:
            return None, values
        season = None
        if self.history is not None and len(last.subspace.columns):
            season = find_season(self.history, last.subspace, last.season, spiky=last.tails == "spiky")
        if period_of(season) == last.period:
            return season, values
        width = values.shape[1]
        return season, values + season_at(last.season, stamps, width) - season_at(season, stamps, width)

    def _dependence(self, subspace: Subspace) -> float:
        before = 0.0 if self.last is None else self.last.dependence
        rows = widened(self.latest.values, self.buffer.values.shape[1])
        if not len(subspace.columns):
            return before
        usable = subspace.energy(rows) < (9 if self.last is None else math.exp(2 * self.last.ceiling))
        now = dependence(subspace.filled(rows), usable)
        if now is None:
            return before
        doubt = 3 / math.sqrt(usable.sum() * (subspace.rank or len(subspace.columns)))
        return now - doubt if self.last is None else before + 0.25 * (now - doubt / 3 - before)


def _as_asked(subspace: Subspace, options: Options, rng: np.random.Generator) -> Subspace:
    if not options.uses("in_subspace"):
        subspace = replace(subspace, counts_inside=False)
    size, width = options.residual_sketch_size, len(subspace.columns)
    if size is None or size >= width:
        return subspace
    signs = rng.choice(np.array([-1, 1], np.float32), width)
    return replace(subspace, weight=subspace.weight * signs, basis=subspace.basis * signs[:, None], sketch_size=size)


def _calibrated(subspace: Subspace, held_out: np.ndarray) -> tuple[Subspace, np.ndarray]:
    """The subspace with its typical energy set by rows that it was not fitted on, and their energies."""
    width = max(len(subspace.columns), 1)
    subspace = replace(subspace, typical=float(width))
    for _ in range(3 if np.isnan(held_out[:, subspace.columns]).any() else 1):  # rows with gaps are mapped by these
        energy = subspace.energy(held_out)
        energy = np.unique(energy[~np.isnan(energy)])  # idle rows all alike are not what is typical
        low, middle, high = np.quantile(energy, [0.25, 0.5, 0.75]) + 1e-3 if len(energy) else (1, 1, 1)
        excess = max((np.log(high / low) / 2.698) ** 2 - 0.5 / width, 0)
        subspace = replace(subspace, typical=float(subspace.typical * middle), excess=float(excess))
    # Where constant features keep turning out to vary, as rare words do, one more move says little.
    surprises = int(np.count_nonzero(subspace.moved(held_out)))
    subspace = replace(subspace, move_energy=100 * subspace.typical / (1 + surprises) ** 2)
    energy, breadth = subspace.measure(held_out, broadly=True)
    scored = ~np.isnan(energy)
    typical = np.exp(np.median(np.unique(breadth[scored]))) if breadth is not None and scored.any() else 1
    return replace(subspace, typical_breadth=float(typical)), energy[scored]


def _spectrum(subspace: Subspace) -> np.ndarray:
    """The share of the variance along each direction, with every feature scaled to variance 1."""
    spread = subspace.spread * np.abs(subspace.weight)
    signal = np.linalg.svd(subspace.loadings / spread[:, None], compute_uv=False) ** 2
    noise = float(np.mean(spread**-2.0)) if len(spread) else 0.0
    shown = min(subspace.rank + 8, len(spread))
    spectrum: np.ndarray = (np.pad(signal, (0, shown - subspace.rank)) + noise) / max(len(spread), 1)
    return spectrum
