"""A robust fit: pursuit picks the first inliers, and least squares on the rows that agree with them does the rest."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import msgspec
import numpy as np

from stream_outliers.detector import inliers
from stream_outliers.detector.factors import refine
from stream_outliers.detector.inliers import column_quantile
from stream_outliers.detector.options import Options
from stream_outliers.detector.start import Start
from stream_outliers.detector.subspace import Subspace
from stream_outliers.detector.threshold import levels_of, threshold_from
from stream_outliers.solvers.threshold import chi_quantile

# Light tails are fitted whole. Heavy ones are left out, unless they are the everyday spikes of a dependent stream.
Tails = Literal["light", "heavy", "spiky"]

PURSUED_ROWS = 256
CORE = 0.75
HEAVY = 0.3  # how far the 97th percentile of levels may lie above that of Gaussian rows
WILDEST = 1e5  # in a feature's scale


def fit_robustly(
    sample: np.ndarray, start: Start, options: Options, rng: np.random.Generator, *, may_spike: bool
) -> tuple[Subspace, Tails]:
    first = start.subspace
    if not len(first.columns):
        return first, "light"
    bound = WILDEST / first.weight if options.scale is None and options.noise is None else np.inf
    values = np.clip(sample.take(first.columns, axis=1), first.center - bound, first.center + bound)
    fit = _Fit(values, start, options, rng, may_spike)
    subspace, tails = fit.run()
    return fit.without_corrupt_cells(subspace, tails) or (subspace, tails)


@dataclass(frozen=True)
class _Fit:
    values: np.ndarray
    start: Start
    options: Options
    rng: np.random.Generator
    may_spike: bool

    def run(self) -> tuple[Subspace, Tails]:
        rough = self._pursued()
        subspace, energy = self._core(rough)
        near = _near(energy)
        far = ~near & ~np.isnan(energy)
        regime = far.mean() > inliers.LARGEST_CLUSTER and self._is_regime(subspace, self.values[far])
        heavy = _tail_excess(energy[near], len(subspace.columns)) > HEAVY
        if self.may_spike and heavy:
            return self._with_spikes(subspace, far & (not regime)), "spiky"
        if regime:
            return self._step(subspace, self.values[near | far], times=2), "heavy"
        if not heavy:
            rough = self._step(rough, self.values[near][:1024], times=2, ridge=0)
            return self._step(rough, self.values[near], ridge=0), "light"
        spread = column_quantile(np.abs(self.values[near][:2048] - subspace.center), 0.99) / 3
        core = self.values[near & _lowest(energy, CORE * near.mean())]
        if 3 * subspace.rank > min(len(subspace.columns), 180):  # no clear subspace: trust correlations little
            return self._step(subspace, core, spread=spread, ridge=0.7, relative=False), "heavy"
        return self._step(subspace, core, spread=spread), "heavy"

    def without_corrupt_cells(self, subspace: Subspace, tails: Tails) -> tuple[Subspace, Tails] | None:
        """A fit that takes corrupt cells as missing, if most rows have one and that leaves far less noise."""
        first, some = self.start.subspace, self.values[:512]
        scaled = subspace.scaled(some[:128])
        residual = scaled - (np.nan_to_num(scaled) @ subspace.basis) @ subspace.basis.T
        smooth = ~self.start.resting
        if smooth.sum() < 8 or inliers.spikes(residual[:, smooth]).any(axis=1).mean() < 0.4 or tails == "spiky":
            return None
        holed = np.where(inliers.corrupt_cells(first.scaled(some)), np.nan, some)
        cleaned = replace(self, values=holed, may_spike=False).run()[0]
        return (cleaned, "heavy") if np.median(cleaned.weight / subspace.weight) > 2 else None

    def _pursued(self) -> Subspace:
        """A first fit, of the pursuit's inliers and of low rank: a noisy feature would yet pass for a direction."""
        subspace, first = self.start.subspace, self.values[:PURSUED_ROWS]
        scaled = subspace.scaled(first)
        misfit = inliers.pursued_misfit(scaled, self.options, self.rng)
        # Pursuit takes a tight crowd in as one more dimension, however far out it lies.
        lengths = np.nansum(np.square(scaled, dtype=float), axis=1) / np.maximum((~np.isnan(scaled)).sum(axis=1), 1)
        agreeing = first[_lowest(misfit, 0.75) & _lowest(lengths, 0.8)]
        times, most_rank = 5 if np.isnan(first).any() else 2, max(min(first.shape[1] // 4, 32), 1)
        return self._step(subspace, agreeing, times=times, ridge=0, most_rank=most_rank)

    def _core(self, subspace: Subspace) -> tuple[Subspace, np.ndarray]:
        """A fit of the rows that agree most, and each row's energy under it."""
        for some in (self.values[:512], self.values[:1024]):
            subspace = self._step(subspace, some[_lowest(_energy(subspace, some), CORE)])
        energy = _energy(subspace, self.values)
        near = np.flatnonzero(_near(energy))
        scaled = subspace.filled(self.values[near])
        along = scaled @ subspace.basis
        residual = (scaled - along @ subspace.basis.T)[:, ~self.start.resting]
        members = inliers.cluster_members(along / np.sqrt(subspace.variance), residual, self.rng)
        if members.any():
            energy[near[members]] = np.inf
            subspace = self._step(subspace, self.values[_lowest(energy, CORE) & (energy < np.inf)])
            energy = _energy(subspace, self.values)
        return subspace, energy

    def _with_spikes(self, subspace: Subspace, far: np.ndarray) -> Subspace:
        """Fits all rows, short of a crowd that is wrong in most features, and of a lone wild value."""
        first, wrong = self.start.subspace, np.zeros_like(far)
        wrong[far] = np.median(np.abs(subspace.whitened(self.values[far])), axis=1) > 3
        rows = self.values[~wrong] if wrong.mean() > 0.03 else self.values
        reach = np.maximum(1000 / first.weight, 2 * column_quantile(np.abs(rows - first.center), 0.998))
        rows = np.clip(rows, first.center - reach, first.center + reach)
        if not np.isnan(rows).any():
            deviation = np.maximum(rows.std(axis=0), self.start.least_noise)
            subspace = msgspec.structs.replace(first, weight=(1 / deviation).astype(np.float32))
        return self._step(subspace, rows, times=2, ridge=0.25, relative=False)

    def _is_regime(self, subspace: Subspace, rows: np.ndarray) -> bool:
        """Whether rows far from the subspace are as orderly among themselves as those in it."""
        own = self._step(self.start.subspace, rows, times=2)
        return bool(np.median(subspace.weight / own.weight) < 2 and np.median(own.spread / subspace.spread) < 3)

    def _step(self, subspace: Subspace, rows: np.ndarray, times: int = 1, ridge: float = 1.5, **more: Any) -> Subspace:
        for _ in range(times if len(rows) > 2 else 0):
            subspace = refine(subspace, rows, self.start, self.options, ridge=ridge, **more)
        return subspace


def _energy(subspace: Subspace, values: np.ndarray) -> np.ndarray:
    """For rows that hold the varying features alone."""
    return msgspec.structs.replace(subspace, constants=subspace.constants[:0]).energy(values)


def _lowest(energy: np.ndarray, share: float) -> np.ndarray:
    # The margin keeps rounding from splitting rows that tie.
    lowest: np.ndarray = energy <= column_quantile(energy[:, None], share)[0] * (1 + 1e-3)
    return lowest


def _near(energy: np.ndarray) -> np.ndarray:
    levels = levels_of(energy / (column_quantile(energy[:, None], 0.5)[0] + 1e-3))
    near: np.ndarray = levels <= threshold_from(levels).fence(1e-3)
    return near


def _tail_excess(energy: np.ndarray, width: int) -> float:
    middle, high = np.quantile(energy, [0.5, 0.97]) + 1e-3 if len(energy) else (1, 1)
    return float(0.5 * np.log(high / middle) - np.log(chi_quantile(width, 1.88) / chi_quantile(width, 0)))
