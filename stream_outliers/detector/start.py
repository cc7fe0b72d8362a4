"""Where a fit starts: which features vary, and a robust centre, scale and least noise for each."""

from dataclasses import dataclass

import numpy as np

from stream_outliers.detector.inliers import MAD_TO_DEVIATION, column_quantile
from stream_outliers.detector.options import Options
from stream_outliers.detector.rows import widened
from stream_outliers.detector.subspace import Subspace

LEAST_NOISE = 1e-3  # of a feature's scale
# Every move of a feature that mostly rests at one value may be left out of a fit, which would find it free of noise.
LEAST_NOISE_AT_REST = 0.3


@dataclass(frozen=True)
class Start:
    subspace: Subspace  # of rank 0
    resting: np.ndarray  # for each varying feature, whether it mostly stays at one value
    least_noise: np.ndarray  # in each varying feature's own unit


def start_from(sample: np.ndarray, options: Options) -> Start:
    """A feature that was seen too seldom is left out until it has warmed up."""
    counts = np.count_nonzero(~np.isnan(sample), axis=0)
    known = np.flatnonzero(counts >= min(128, max(counts.max(initial=0) // 3, 4)))
    values = sample.take(known, axis=1)
    center = column_quantile(values[:1024], 0.5)
    center = np.where(np.isnan(center), np.fmax.reduce(values, initial=np.nan), center)
    gaps = np.abs(values - center)
    moves = gaps > 1e-12 * np.abs(center)
    # A season is learned in float32, and taking it off a feature at rest leaves specks that are no moves.
    still = np.flatnonzero(2 * np.count_nonzero(moves, axis=0) < counts[known])
    moves[:, still] &= gaps[:, still] > 1e-6 * np.sort(np.nan_to_num(gaps[:, still]), axis=0)[-3:].min(
        axis=0, initial=np.inf
    )
    moves_seen = np.count_nonzero(moves, axis=0)
    varying = moves_seen > 1  # one move, which may be wild, gives no scale
    # The plain median gap is 0 for a feature at rest, so only its moves are counted.
    scale = column_quantile(np.where(moves[:1024], gaps[:1024], np.nan), 0.5)
    scale = np.where(np.isnan(scale), np.fmax.reduce(gaps, initial=0), scale)[varying]
    scale = np.clip(MAD_TO_DEVIATION * scale, 1e-30, 1e25)
    resting = (2 * moves_seen < counts[known])[varying]
    least_noise = scale * np.where(resting, LEAST_NOISE_AT_REST, LEAST_NOISE)
    columns = known[varying]
    if options.scale is not None or options.noise is not None:
        by_hand = np.asarray(options.scale or 1, float)
        scale = (widened(by_hand, sample.shape[1], 1) if by_hand.ndim else np.full(sample.shape[1], by_hand))[columns]
    subspace = Subspace(
        columns=columns,
        center=center[varying],
        weight=(1 / scale).astype(np.float32),
        basis=np.empty((len(columns), 0), np.float32),
        variance=np.empty(0, np.float32),
        constant_columns=known[~varying],
        constants=center[~varying],
    )
    return Start(subspace, resting, least_noise)
