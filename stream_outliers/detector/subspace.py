"""The one scorer: how far a row lies from a fitted subspace, and how far along it."""

import math
from functools import cached_property

import msgspec
import numpy as np

from stream_outliers.solvers.completion import coordinates

FARTHEST = 1e12  # in noise deviations; keeps squares inside float32
LINE_ENTRIES = 8192  # rows are scaled end to end, up to so many entries, since numpy is slow on short loops
CHUNK_ENTRIES = 1 << 17  # scoring works on pieces that stay in the processor's cache

Measures = tuple[np.ndarray, np.ndarray | None]  # energy and breadth
Scaling = tuple[np.ndarray, np.ndarray]  # centre and weight


class Subspace(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """Scaled rows, `(row[columns] - center) * weight`, are a point in `basis` plus noise of variance 1."""

    columns: np.ndarray
    center: np.ndarray
    weight: np.ndarray
    basis: np.ndarray  # (columns, rank), orthonormal
    variance: np.ndarray  # along each direction of the basis, noise included
    constant_columns: np.ndarray
    constants: np.ndarray
    counts_inside: bool = True  # whether the distance along the subspace adds to the energy
    move_energy: float = 0.0  # what a constant feature adds when it moves
    typical: float = 1.0  # the median energy of rows that were held out of the fit
    typical_breadth: float = 1.0  # what makes their median breadth 0
    excess: float = 0.0  # variance of the log distance, beyond what Gaussian rows have
    sketch_size: int | None = None

    @property
    def rank(self) -> int:
        return len(self.variance)

    @cached_property
    def loadings(self) -> np.ndarray:
        """Maps standard normal factors to scaled rows."""
        loadings: np.ndarray = self.basis * np.sqrt(self.variance.astype(float) - 1)
        return loadings

    @cached_property
    def spread(self) -> np.ndarray:
        """Each varying feature's standard deviation, in its own unit."""
        spread: np.ndarray = np.sqrt(1 + np.vecdot(self.loadings, self.loadings)) / np.abs(self.weight)
        return spread

    @cached_property
    def precision(self) -> np.ndarray:
        """The energy that a fault of size 1 in each scaled feature adds."""
        precision: np.ndarray = np.maximum(1 - self.basis**2 @ (1 - 1 / self.variance), 1e-6)
        return precision

    def scaled(self, rows: np.ndarray, lead: int = 0, trail: int = 0) -> np.ndarray:
        """As float32, between so many rows of zeros."""
        width, center_first, single, line, in_line = self._scaling
        picked = rows if rows.shape[1] == width else rows.take(self.columns, axis=1)
        if center_first:
            picked = picked - self.center
        if lead or trail:
            scaled = np.empty((lead + len(rows) + trail, width), np.float32)
            scaled[:lead] = scaled[lead + len(rows) :] = 0
            scaled[lead : lead + len(rows)] = picked
        else:
            scaled = picked.astype(np.float32, "C")
        lines, (center, weight) = scaled, single
        if scaled.size and not len(scaled) % in_line:
            lines, (center, weight) = scaled.reshape(-1, in_line * width), line
        lines -= center
        lines *= weight
        return scaled

    @cached_property
    def _scaling(self) -> tuple[int, bool, Scaling, Scaling, int]:
        """The width, whether float32 is too coarse for the centre, the scaling of a row and of a line, and its rows."""
        center_first = not np.abs(self.center * self.weight).max(initial=0) < 1e3
        center = np.zeros_like(self.weight) if center_first else self.center.astype(np.float32)
        width = len(self.columns)
        in_line = min(self._tiling[0], 1 << (LINE_ENTRIES // max(2 * width, 1)).bit_length())
        line = np.tile(center, in_line), np.tile(self.weight, in_line)
        return width, center_first, (center[None], self.weight[None]), line, in_line

    @cached_property
    def _back(self) -> np.ndarray:
        """From coordinates to the part of a scaled row, or of its sketch, that does not count."""
        back = (self.basis * (1 - self.counts_inside * self.variance**-0.5)).T
        return np.ascontiguousarray(back if self.sketch_size is None else fold(back, self.sketch_size))

    @cached_property
    def _tiling(self) -> tuple[int, int]:
        """Rows in a tile, and in a chunk."""
        tile = 64 if len(self.columns) <= 1024 else 8
        return tile, tile * max(CHUNK_ENTRIES // (tile * max(len(self.columns), 1)), 1)

    def energy(self, rows: np.ndarray) -> np.ndarray:
        return self.measure(rows)[0]

    @np.errstate(all="ignore")
    def measure(self, rows: np.ndarray, first_row: int | None = None, broadly: bool = False) -> Measures:
        """Each row's energy and, if asked for, its breadth. NaN where too little was observed.

        Energy is a squared distance, as a multiple of the typical one. Breadth is the level of the same deviations
        under a Cauchy law, to which a few wild ones matter less than many small ones.

        BLAS rounds by the shape of its input. Given `first_row`, each row is scored in the same place in a tile of the
        same shape, however the stream was cut, so its result is the same to the last bit.
        """
        tile, chunk = self._tiling
        lead, tile = (0, 1) if first_row is None else (first_row % tile, tile)
        if len(rows) <= chunk - lead:
            energy, breadth = self._measure_chunk(rows, lead, tile, broadly)
        else:
            parts = [
                self._measure_chunk(rows[max(start, 0) : start + chunk], max(-start, 0), tile, broadly)
                for start in range(-lead, len(rows), chunk)
            ]
            energies, breadths = zip(*parts, strict=True)
            energy, breadth = np.concatenate(energies), np.concatenate(breadths) if broadly else None
        if len(self.constants):
            energy += self.move_energy / self.typical * self.moved(rows).sum(axis=1)
        return energy, breadth

    def moved(self, rows: np.ndarray) -> np.ndarray:
        gaps = np.abs(rows[:, self.constant_columns] - self.constants)
        moved: np.ndarray = (gaps > 1e-12 * np.abs(self.constants)) & (gaps < np.inf)
        return moved

    def fill(self, scaled: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """Scaled rows with each unseen entry at its most likely value, given the seen ones."""
        weights = seen.astype(float)
        known = (scaled.view(np.int32) * seen).view(np.float32)  # far quicker than choosing by a mask
        basis, prior = self.basis.astype(float), 1 / np.maximum(self.variance.astype(float) - 1, 1e-6)
        found = coordinates(known.astype(float), weights, basis, prior=prior)
        likely: np.ndarray = (found @ basis.T).astype(np.float32)
        likely *= ~seen
        likely += known
        return likely

    def filled(self, rows: np.ndarray) -> np.ndarray:
        """Scaled rows, bounded and without gaps."""
        with np.errstate(over="ignore"):
            scaled = np.clip(self.scaled(rows), -FARTHEST, FARTHEST)
        seen = ~np.isnan(scaled)
        return scaled if seen.all() else self.fill(scaled, seen)

    def whitened(self, rows: np.ndarray) -> np.ndarray:
        """Rows mapped so that normal ones have variance 1 in every direction."""
        scaled = self.filled(rows)
        whitened: np.ndarray = scaled - (scaled @ self.basis * (1 - self.variance**-0.5)) @ self.basis.T
        return whitened

    def _measure_chunk(self, rows: np.ndarray, lead: int, tile: int, broadly: bool) -> Measures:
        stop = lead + len(rows)
        padded = self.scaled(rows, lead, -stop % tile)
        if not padded.size:
            nothing = np.where(np.isfinite(rows[:, self.constant_columns]).any(axis=1), 0.0, np.nan)
            return nothing, nothing.copy() if broadly else None
        deviations = self._deviations(padded, tile)[lead:stop]
        energy = np.vecdot(deviations, deviations).astype(float)
        share: np.ndarray | float = 1.0  # of each row that was observed
        if not energy[energy.argmax()] < math.inf:
            width, scaled = len(self.columns), padded[lead:stop]
            odd: slice | np.ndarray = slice(None) if np.isnan(energy).all() else np.flatnonzero(~np.isfinite(energy))
            seen = np.isfinite(rows[odd] if rows.shape[1] == width else rows[odd][:, self.columns])
            scaled[odd] = self.fill(np.clip(scaled[odd], -FARTHEST, FARTHEST), seen)
            deviations = self._deviations(padded, tile)[lead:stop]
            counts, share = seen.view(np.uint8).sum(axis=1, dtype=np.int32), np.ones(len(rows))
            energy[odd] = self._as_if_whole(np.vecdot(deviations[odd], deviations[odd]), counts)
            share[odd] = counts / width
        energy /= self.typical
        if not broadly:
            return energy, None
        deviations *= deviations
        deviations += 1
        total = np.vecdot(np.log(deviations, out=deviations), np.ones(deviations.shape[1], np.float32))
        return energy, np.log(total.astype(float) / (share * self.typical_breadth) + 1e-6) * share**0.5

    def _deviations(self, scaled: np.ndarray, tile: int) -> np.ndarray:
        """The residual, and the part along the subspace in its own standard deviations. Their signs are flipped."""
        if tile == 1:
            deviations: np.ndarray = scaled.dot(self.basis).dot(self._back)
        else:
            deviations = (scaled.reshape(-1, tile, scaled.shape[1]) @ self.basis @ self._back).reshape(len(scaled), -1)
        deviations -= scaled if self.sketch_size is None else fold(scaled, self.sketch_size)
        return deviations

    def _as_if_whole(self, energy: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """The energy that would be as rare in a whole row. Cube roots of chi-squares are close to normal."""
        width = len(self.columns)
        unscored = 0 if self.counts_inside else self.rank
        whole, free = width - unscored, np.maximum(seen - unscored, 1)
        middle = 1 - 2 / (9 * whole)
        unit = self.typical / middle**3 / whole
        root = np.cbrt(energy / (free * unit))
        narrowing = np.sqrt((self.excess + 0.5 / whole) / (self.excess + 0.5 / free))
        root = middle + (root - 1 + 2 / (9 * free)) * narrowing
        needed = min(max(min(self.rank + 1, math.ceil(width / 4)), unscored + 1, 2), max(width - 1, 1))
        return np.where(seen >= needed, np.maximum(root, 0) ** 3 * whole * unit, np.nan)


def fold(rows: np.ndarray, size: int) -> np.ndarray:
    """Adds entry j to sum j % size. Weights carry random signs, which makes this a count sketch."""
    whole = rows.shape[-1] // size * size
    sums: np.ndarray = rows[..., :whole].reshape(*rows.shape[:-1], -1, size).sum(axis=-2)
    sums[..., : rows.shape[-1] - whole] += rows[..., whole:]
    return sums
