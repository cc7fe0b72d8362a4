"""One least-squares step of a fit: a subspace and each feature's noise, from rows taken to be normal."""

import msgspec
import numpy as np

from stream_outliers.detector.options import Options
from stream_outliers.detector.start import Start
from stream_outliers.detector.subspace import Subspace
from stream_outliers.solvers import choose_rank
from stream_outliers.solvers.completion import coordinates
from stream_outliers.solvers.spectral import right_singular

MAX_RANK = 64


def refine(
    last: Subspace,
    rows: np.ndarray,
    start: Start,
    options: Options,
    *,
    ridge: float,
    relative: bool = True,
    spread: np.ndarray | float = 0.0,
    most_rank: int = MAX_RANK,
) -> Subspace:
    """Fits rows in the scale of `last`, which also fills their gaps.

    A feature's noise is at least a share `ridge` of its variance, or of `spread` squared: real features that seem to
    follow others exactly do not keep to it. A `relative` share is in units of the median correlation eigenvalue.
    """
    by_hand = options.scale is not None or options.noise is not None
    if by_hand:  # one noise level serves all features, so going back to the first scale changes only a factor
        last = msgspec.structs.replace(last, weight=start.subspace.weight)
    scaled = last.scaled(rows)
    seen = ~np.isnan(scaled)
    whole = bool(seen.all())
    filled, unexplained = (scaled, 0.0) if whole else _filled(last, scaled, seen)
    shift = filled.mean(axis=0, dtype=float)
    centred = filled - shift.astype(np.float32)
    values, basis = _principal(centred, options, most_rank)
    count, rank = len(centred), basis.shape[1]

    residual = centred - (centred @ basis) @ basis.T
    if not whole:
        residual *= seen
    counts = count if whole else np.maximum(seen.sum(axis=0), 1)
    energy = np.einsum("ij,ij->j", residual, residual) / counts * count / max(count - rank - 1, 1)
    pooled = float(energy.sum()) / max(len(energy) - rank, 1)
    unit = 1 / last.weight.astype(float)
    if by_hand:
        noise = np.full(len(unit), options.noise or max(pooled**0.5, 1e-4 * values[0] / centred.size**0.5, 1e-30))
    else:
        # A feature that steers the basis leaves less residual than it has noise.
        left = np.maximum(1 - np.vecdot(basis, basis), 0) + 1e-3
        variance = np.einsum("ij,ij->j", centred, centred) / count
        share = ridge * (_median_eigenvalue(centred, variance) if relative and ridge else 1)
        least = np.maximum(share * np.maximum(variance, (spread / unit) ** 2), (start.least_noise / unit) ** 2)
        squared = (energy + 1e-3 * pooled) / left
        if not ridge and 2 * rank <= len(unit):
            # A direction that only one feature uses is that feature's noise.
            precision = 1 - basis**2 @ (1 - np.minimum(pooled * count / values[:rank] ** 2, 1))
            squared = np.where(precision < 0.25, np.minimum(squared / np.maximum(precision, 1e-6), variance), squared)
        noise = np.sqrt(np.maximum(squared, np.maximum(least, unexplained)))

    signal = np.sqrt(np.maximum(values[:rank] ** 2 / count - pooled, 0))
    basis, strength, _ = np.linalg.svd(basis * signal / noise[:, None], full_matrices=False)
    return msgspec.structs.replace(
        last,
        center=last.center + shift * unit,
        weight=(1 / (unit * noise)).astype(np.float32),
        basis=basis.astype(np.float32),
        variance=(strength**2 + 1).astype(np.float32),
        typical=float(len(unit)),
    )


def _filled(last: Subspace, scaled: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows without gaps, and a least noise variance for each feature.

    A feature seen in few rows is regressed on the others. Filled from the last fit it would hardly move, and it would
    come to seem free of noise.
    """
    filled, counts = last.fill(scaled, seen), seen.sum(axis=0)
    rare, unexplained = counts < np.median(counts) / 2, np.zeros(len(counts))
    if rare.any():
        weights, known = seen[:, rare].T.astype(float), np.where(seen, scaled, 0)[:, rare].T.astype(float)
        factors = np.linalg.qr(np.column_stack([np.ones(len(filled)), filled[:, ~rare] @ last.basis[~rare]]))[0]
        loadings = coordinates(known, weights, factors, prior=0.1 / len(filled))
        freedom = counts[rare] - factors.shape[1]
        loadings[freedom < 8] = 0
        fitted = loadings @ factors.T
        unexplained[rare] = np.where(
            freedom < 8, 1, np.square((known - fitted) * weights).sum(axis=1) / np.maximum(freedom, 1)
        )
        filled[:, rare] = np.where(weights, known, fitted).T
    return filled, unexplained


def _principal(centred: np.ndarray, options: Options, most_rank: int) -> tuple[np.ndarray, np.ndarray]:
    """All singular values, and the directions of those that stand above the noise."""
    is_wide = centred.shape[1] > len(centred)
    values, vectors = right_singular(centred.T if is_wide else centred)
    shape = (len(centred) - 1, centred.shape[1])
    rank = min(choose_rank(values[: min(shape)], shape), most_rank) if options.rank is None else options.rank
    rank = min(rank, min(shape) - 1, int(np.count_nonzero(values > 1e-7 * values[0])))
    leading = np.ascontiguousarray(vectors[:, :rank])
    return values, centred.T @ (leading / values[:rank].astype(np.float32)) if is_wide else leading


def _median_eigenvalue(centred: np.ndarray, variance: np.ndarray) -> float:
    columns = np.flatnonzero(variance > 1e-20)[:: len(variance) // 128 + 1]
    if not len(columns):
        return 0.0
    some = centred[:512, columns] / np.sqrt(variance[columns], dtype=float)
    gram = some.T @ some if len(some) > len(columns) else some @ some.T
    return float(max(np.linalg.eigvalsh(gram)[(len(gram) - 1) // 2], 0) / max(some.shape))
