"""A robust fit: pursuit picks the first inliers, and least squares on the rows that agree with them does the rest."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from stream_outliers.detector import inliers
from stream_outliers.detector.factors import refine
from stream_outliers.detector.inliers import MAD_TO_DEVIATION, column_quantile
from stream_outliers.detector.options import Options
from stream_outliers.detector.rows import widened
from stream_outliers.detector.subspace import Subspace
from stream_outliers.detector.threshold import levels_of, threshold_from

PURSUED_ROWS = 256
CORE = 0.75
LEAST_NOISE = 1e-3  # of a feature's spread
WILDEST = 1e5  # in spreads


def fit_subspace(
    rows: np.ndarray,
    options: Options,
    rng: np.random.Generator,
    *,
    keep_tails: bool,
    like: Subspace | None = None,
) -> tuple[Subspace, np.ndarray]:
    """A subspace, and the energies under it of rows that were held out of the fit.

    Without `keep_tails` only the core of the rows is fitted. `like` lends its features and bounds their noise.
    """
    order = rng.permutation(len(rows))
    held = len(rows) // 4 if len(rows) < 1024 else len(rows) // 6
    most = 4096 if rows.shape[1] <= 256 else 512  # the cost grows with the square of the smaller side
    held_out, sample = rows[order[:held]], rows[order[held : held + most]]
    subspace, least_noise = _unfitted(sample, options, like)
    if len(subspace.columns):
        bound = WILDEST / subspace.weight if options.scale is None else np.inf
        values = np.clip(sample[:, subspace.columns], subspace.center - bound, subspace.center + bound)
        subspace = _Fit(values, subspace, least_noise, options, rng).run(keep_tails)
    return _calibrated(_as_asked(subspace, options, rng), held_out)


def _unfitted(sample: np.ndarray, options: Options, like: Subspace | None) -> tuple[Subspace, np.ndarray]:
    """Sorts the features into varying, constant and too new, and gives each a robust centre, scale and least noise."""
    counts = np.count_nonzero(~np.isnan(sample), axis=0)
    known = np.flatnonzero(counts >= min(128, max(counts.max(initial=0) // 3, 4)))
    if like is not None:
        known = np.intersect1d(known, like.columns)
    center = column_quantile(sample[:1024, known], 0.5)
    center = np.where(np.isnan(center), np.nanmax(sample[:, known], axis=0), center)
    gaps = np.abs(sample[:, known] - center)
    moves = gaps > 1e-12 * np.abs(center)
    moving_share = np.count_nonzero(moves, axis=0) / counts[known]
    varying = moving_share > 0
    # The plain median gap is 0 for a feature that mostly rests at one value, so only its moves are counted.
    scale = np.maximum(MAD_TO_DEVIATION * column_quantile(np.where(moves, gaps, np.nan)[:, varying], 0.5), 1e-30)
    # Any move of such a feature may be left out of a core, which would then show it as free of noise.
    least_noise = scale * np.where(moving_share[varying] < 0.5, 0.2, LEAST_NOISE)
    columns = known[varying]
    if like is not None:
        least_noise = np.maximum(least_noise, 0.1 / np.abs(like.weight[np.searchsorted(like.columns, columns)]))
    if options.scale is not None:
        by_hand = np.asarray(options.scale, float)
        scale = (widened(by_hand, sample.shape[1], 1) if by_hand.ndim else np.full(sample.shape[1], by_hand))[columns]
    constant = ~varying if like is None else np.zeros_like(varying)
    none = np.empty(0, np.float32)
    return Subspace(
        columns=columns,
        center=center[varying],
        weight=(1 / scale).astype(np.float32),
        basis=np.empty((len(columns), 0), np.float32),
        variance=none,
        inside=none,
        constant_columns=known[constant],
        constants=center[constant],
    ), least_noise


@dataclass
class _Fit:
    values: np.ndarray
    start: Subspace
    least_noise: np.ndarray
    options: Options
    rng: np.random.Generator

    def run(self, keep_tails: bool) -> Subspace:
        subspace = self._robust(keep_tails)
        return self._cleaned(subspace, keep_tails) or subspace

    def _robust(self, keep_tails: bool) -> Subspace:
        first = self.values[:PURSUED_ROWS]
        misfit = inliers.pursued_misfit(self.start.scaled(first), self.options, self.rng)
        subspace = self._step(self.start, first[_lowest(misfit, 0.7)], repeats=4 if np.isnan(first).any() else 0)
        for size in (1024, len(self.values)):
            some = self.values[:size]
            subspace = self._step(subspace, some[_lowest(self._energy(subspace, some), 0.75)])
        energy = self._energy(subspace, self.values)
        near = _near(energy)
        members = inliers.cluster_members(self._whitened(subspace, self.values[near]), self.rng)
        if members.any():
            energy[np.flatnonzero(near)[members]] = np.inf
            subspace = self._step(subspace, self.values[_lowest(energy, 0.75) & (energy < np.inf)])
            energy = self._energy(subspace, self.values)
            near = _near(energy)
        far = ~near & ~np.isnan(energy)
        if far.mean() > inliers.LARGEST_CLUSTER and self._is_regime(subspace, self.values[far]):
            return self._step(subspace, self.values[near | far], repeats=1)
        if not keep_tails:
            return self._step(subspace, self.values[near & _lowest(energy, CORE * near.mean())])
        if far.mean() < 0.02:
            # Rare spikes are part of such a stream. They are drawn in to the edge of the rest, so none rules the fit.
            pull = np.sqrt(np.minimum(energy[near].max() / np.maximum(energy, 1e-30), 1))[near | far, None]
            return self._step(subspace, subspace.center + pull * (self.values[near | far] - subspace.center))
        return self._step(subspace, self.values[near])

    def _cleaned(self, subspace: Subspace, keep_tails: bool) -> Subspace | None:
        """A fit without the corrupt cells, if most rows have one and it leaves far less noise."""
        some = self.values[:512]
        scaled = subspace.scaled(some[:128])
        residual = scaled - (np.nan_to_num(scaled) @ subspace.basis) @ subspace.basis.T
        smooth = self.least_noise * self.start.weight < 0.1
        if smooth.sum() < 8 or inliers.spikes(residual[:, smooth]).any(axis=1).mean() < 0.4:
            return None
        holed = np.where(inliers.corrupt_cells(self.start.scaled(some)), np.nan, some)
        cleaned = _Fit(holed, self.start, self.least_noise, self.options, self.rng)._robust(keep_tails)
        return cleaned if np.median(cleaned.weight / subspace.weight) > 2 else None

    def _is_regime(self, subspace: Subspace, rows: np.ndarray) -> bool:
        """Whether rows far from the subspace are as orderly among themselves as those in it."""
        own = self._step(self.start, rows, repeats=1)
        return bool(np.median(subspace.weight / own.weight) < 2 and np.median(_spread(own) / _spread(subspace)) < 3)

    def _step(self, subspace: Subspace, rows: np.ndarray, repeats: int = 0) -> Subspace:
        for _ in range(1 + repeats if len(rows) > 2 else 0):
            if self.options.scale is not None or self.options.noise is not None:
                subspace = _in_units_of(self.start, subspace)
            subspace = refine(subspace, subspace.scaled(rows), self.least_noise, self.options)
        return subspace

    def _energy(self, subspace: Subspace, rows: np.ndarray) -> np.ndarray:
        return replace(subspace, constants=subspace.constants[:0]).energy(rows)

    def _whitened(self, subspace: Subspace, rows: np.ndarray) -> np.ndarray:
        along: np.ndarray = subspace.filled(rows) @ (subspace.basis / np.sqrt(subspace.variance))
        return along


def _in_units_of(start: Subspace, subspace: Subspace) -> Subspace:
    """With one noise level for all features, going back to the first scale changes nothing but a factor."""
    return replace(subspace, weight=start.weight)


def _spread(subspace: Subspace) -> np.ndarray:
    spread: np.ndarray = np.sqrt(1 + subspace.basis**2 @ (subspace.variance - 1)) / subspace.weight
    return spread


def _lowest(energy: np.ndarray, share: float) -> np.ndarray:
    # The margin keeps rounding from splitting rows that tie.
    lowest: np.ndarray = energy <= column_quantile(energy[:, None], share)[0] * (1 + 1e-3)
    return lowest


def _near(energy: np.ndarray) -> np.ndarray:
    levels = levels_of(energy / (column_quantile(energy[:, None], 0.5)[0] + 1e-3))
    near: np.ndarray = levels <= threshold_from(levels).fence(1e-3)
    return near


def _as_asked(subspace: Subspace, options: Options, rng: np.random.Generator) -> Subspace:
    if not options.uses("in_subspace"):
        subspace = replace(subspace, inside=np.zeros_like(subspace.inside))
    size, width = options.residual_sketch_size, len(subspace.columns)
    if size is None or size >= width:
        return subspace
    signs = rng.choice(np.float32([-1, 1]), width)
    return replace(subspace, weight=subspace.weight * signs, basis=subspace.basis * signs[:, None], sketch_size=size)


def _calibrated(subspace: Subspace, held_out: np.ndarray) -> tuple[Subspace, np.ndarray]:
    width = max(len(subspace.columns), 1)
    subspace = replace(subspace, typical=float(width))
    for _ in range(3 if np.isnan(held_out[:, subspace.columns]).any() else 1):  # rows with gaps are mapped by these
        energy = subspace.energy(held_out)
        energy = energy[~np.isnan(energy)]
        low, middle, high = np.quantile(energy, [0.25, 0.5, 0.75]) + 1e-3 if len(energy) else (1, 1, 1)
        excess = max((np.log(high / low) / 2.698) ** 2 - 0.5 / width, 0)
        subspace = replace(subspace, typical=float(subspace.typical * middle), excess=float(excess))
    # Where constant features keep turning out to vary, as rare words do, one more move says little.
    surprises = np.count_nonzero(subspace.moved(held_out))
    subspace = replace(subspace, move_energy=100 * subspace.typical / (1 + surprises) ** 2)
    energy = subspace.energy(held_out)
    return subspace, energy[~np.isnan(energy)]
