"""The one scorer: how far a row lies from a fitted subspace, and how far along it."""

import math
from functools import cached_property

import msgspec
import numpy as np

from stream_outliers.solvers.completion import coordinates

FARTHEST = 1e12  # in noise deviations; keeps squares inside float32
LINE = 8  # rows that are scaled as one, since numpy is slow on short loops
CHUNK_ENTRIES = 1 << 17  # scoring works on pieces that stay in the processor's cache


class Subspace(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """Scaled rows, `(row[columns] - center) * weight`, are a point in `basis` plus noise of variance 1."""

    columns: np.ndarray
    center: np.ndarray
    weight: np.ndarray
    basis: np.ndarray  # (columns, rank), orthonormal
    variance: np.ndarray  # along each direction of the basis, noise included
    inside: np.ndarray  # what a squared coordinate adds to the energy
    constant_columns: np.ndarray
    constants: np.ndarray
    move_energy: float = 0.0  # what a constant feature adds when it moves
    typical: float = 1.0  # the median energy of rows that were held out of the fit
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

    def scaled(self, rows: np.ndarray, lead: int = 0, tile: int = 1) -> np.ndarray:
        """As float32, after `lead` rows of padding, and padded to a multiple of `tile` rows."""
        width, stop = len(self.columns), lead + len(rows)
        picked = rows if rows.shape[1] == width else rows.take(self.columns, axis=1)
        padded = np.empty((-(-stop // tile) * tile, width), np.float32)
        if len(padded) > len(rows):
            padded[:lead] = padded[stop:] = 0
        center, weight, rounds_safely = self._line
        if rounds_safely:
            padded[lead:stop] = picked
        else:
            np.subtract(picked, self.center, out=padded[lead:stop], casting="same_kind")
        span = width * min(tile, LINE)
        lines = padded.reshape(-1, span or 1)
        lines -= center[:span]
        lines *= weight[:span]
        return padded

    @cached_property
    def _line(self) -> tuple[np.ndarray, np.ndarray, bool]:
        """The centre and weight for several rows end to end, and whether to round rows before centring them."""
        rounds_safely = bool(np.abs(self.center * self.weight).max(initial=0) < 1e3)
        center = self.center.astype(np.float32) if rounds_safely else np.zeros_like(self.weight)
        return np.tile(center, LINE), np.tile(self.weight, LINE), rounds_safely

    @cached_property
    def _back(self) -> np.ndarray:
        """From coordinates to a scaled row, or to its sketch."""
        return np.ascontiguousarray(self.basis.T if self.sketch_size is None else fold(self.basis.T, self.sketch_size))

    @np.errstate(all="ignore")
    def energy(self, rows: np.ndarray, first_row: int | None = None) -> np.ndarray:
        """Squared distances, as multiples of the typical one. NaN where too little was observed.

        BLAS rounds by the shape of its input. Given `first_row`, each row is scored in the same place in a tile of the
        same shape, however the stream was cut, so its result is the same to the last bit.
        """
        width = len(self.columns)
        tile = 1 if first_row is None and len(rows) == 1 else 64 if width <= 1024 else 8
        chunk = tile * max(CHUNK_ENTRIES // (tile * max(width, 1)), 1)
        lead = (first_row or 0) % tile
        if 0 < len(rows) <= chunk - lead:
            energy = self._chunk_energy(rows, lead, tile).astype(float)
        else:
            energy = np.empty(len(rows))
            for start in range(-lead, len(rows), chunk):
                part = slice(max(start, 0), start + chunk)
                energy[part] = self._chunk_energy(rows[part], part.start - start, tile)
        if len(self.constants):
            energy += self.move_energy * self.moved(rows).sum(axis=1)
        energy /= self.typical
        return energy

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

    def _chunk_energy(self, rows: np.ndarray, lead: int, tile: int) -> np.ndarray:
        stop, width = lead + len(rows), len(self.columns)
        if not width:
            return np.where(np.isfinite(rows[:, self.constant_columns]).any(axis=1), 0.0, np.nan)
        padded = self.scaled(rows, lead, tile)
        scaled, tiles = padded[lead:stop], padded.reshape(-1, tile, width)
        energy = self._tile_energy(tiles)[lead:stop]
        if energy[energy.argmax()] < np.inf:
            return energy
        odd: slice | np.ndarray = slice(None) if np.isnan(energy).all() else np.flatnonzero(~np.isfinite(energy))
        seen = np.isfinite(rows[odd] if rows.shape[1] == width else rows[odd][:, self.columns])
        scaled[odd] = self.fill(np.clip(scaled[odd], -FARTHEST, FARTHEST), seen)
        energy = self._tile_energy(tiles)[lead:stop]
        energy[odd] = self._as_if_whole(energy[odd], seen.view(np.uint8).sum(axis=1, dtype=np.int32))
        return energy

    def _tile_energy(self, tiles: np.ndarray) -> np.ndarray:
        along = tiles @ self.basis
        residual = along @ self._back
        residual -= tiles if self.sketch_size is None else fold(tiles, self.sketch_size)
        energy: np.ndarray = np.vecdot(residual, residual) + np.square(along, out=along) @ self.inside
        return energy.ravel()

    def _as_if_whole(self, energy: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """The energy that would be as rare in a whole row. Cube roots of chi-squares are close to normal."""
        width = len(self.columns)
        unscored = 0 if self.inside.any() else self.rank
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
