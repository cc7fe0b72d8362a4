"""One least-squares step of a fit: a subspace and each feature's noise, from rows taken to be normal."""

import msgspec
import numpy as np

from stream_outliers.detector.options import Options
from stream_outliers.detector.subspace import Subspace
from stream_outliers.solvers import choose_rank
from stream_outliers.solvers.spectral import right_singular

MAX_RANK = 64


def refine(last: Subspace, scaled: np.ndarray, least_noise: np.ndarray, options: Options) -> Subspace:
    """Fits rows that `last` has scaled, and whose gaps it fills. `least_noise` is in each feature's own unit."""
    seen = ~np.isnan(scaled)
    counts = np.full(scaled.shape[1], len(scaled)) if seen.all() else np.maximum(seen.sum(axis=0), 1)
    filled = scaled if seen.all() else last.fill(scaled, seen)
    shift = filled.mean(axis=0, dtype=float)
    centred = filled - shift.astype(np.float32)
    values, basis = _principal(centred, options)
    rank, rows = basis.shape[1], len(centred)

    residual = centred - (centred @ basis) @ basis.T
    if not seen.all():
        residual *= seen
    # A feature that steers the basis leaves less residual than it has noise.
    left = np.maximum(1 - np.vecdot(basis, basis), 0) + 1e-3
    energy = np.einsum("ij,ij->j", residual, residual) / counts * rows / max(rows - rank - 1, 1)
    pooled = float(energy.sum()) / max(len(energy) - rank, 1)
    noise = np.sqrt((energy + 1e-3 * pooled) / left)
    unit = 1 / last.weight.astype(float)
    if options.noise is not None:
        noise = np.full(len(unit), options.noise)
    elif options.scale is not None:
        noise = np.full(len(unit), max(np.sqrt(pooled), 1e-4 * values[0] / np.sqrt(rows * len(unit)), 1e-30))
    else:
        noise = np.maximum(noise, least_noise / unit)

    signal = np.sqrt(np.maximum(values[:rank] ** 2 / rows - pooled, 0))
    basis, spread, _ = np.linalg.svd(basis * signal / noise[:, None], full_matrices=False)
    variance = (spread**2 + 1).astype(np.float32)
    return msgspec.structs.replace(
        last,
        center=last.center + shift * unit,
        weight=(1 / (unit * noise)).astype(np.float32),
        basis=basis.astype(np.float32),
        variance=variance,
        inside=1 / variance,
        typical=float(len(unit)),
    )


def _principal(centred: np.ndarray, options: Options) -> tuple[np.ndarray, np.ndarray]:
    """All singular values, and the directions of those that stand above the noise."""
    is_wide = centred.shape[1] > len(centred)
    values, vectors = right_singular(centred.T if is_wide else centred)
    shape = (len(centred) - 1, centred.shape[1])
    rank = min(choose_rank(values[: min(shape)], shape), MAX_RANK) if options.rank is None else options.rank
    rank = min(rank, min(shape) - 1, np.count_nonzero(values > 1e-7 * values[0]))
    leading = np.ascontiguousarray(vectors[:, :rank])
    return values, centred.T @ (leading / values[:rank].astype(np.float32)) if is_wide else leading
