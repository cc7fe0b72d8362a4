"""The levels past which a user is flagged, set so that the false-alarm target holds for a user and not for a look."""

import math

import numpy as np

from stream_outliers.detector.threshold import Threshold
from stream_outliers.features.records import Floats, Ints
from stream_outliers.raters.norms import NATS_PER_LEVEL

_LENGTHS = (8, 24, 64, 160, 400)  # where each class of profile lengths starts, after the first
CLASSES = len(_LENGTHS) + 1
_FEWEST_USERS, _FEWEST_IN_TAIL = 10, 3
_TOTAL_WEIGHT = 0.2


def class_of(lengths: Ints) -> Ints:
    return np.searchsorted(_LENGTHS, lengths, side="right")


def thresholds(peaks: np.ndarray, rate: float, flagged: int) -> Floats:
    """One for each class, from each user's highest level in each: (user, class), NaN where there was no look.

    Peaks so far say little of the looks to come, so the rate is steered by how many of these users were `flagged`.
    """
    steered = rate * np.clip(0.6 * ((rate * len(peaks) + 1) / (flagged + 1)) ** 3, 0.02, 2)
    # Each class has a small share, so that a critic, who passes through all, is not flagged for that.
    own = np.array([_level(column, min(steered, rate) / 4) for column in peaks.T])
    own = np.where(np.count_nonzero(~np.isnan(peaks), axis=0) < _FEWEST_USERS, own.max(), own)
    excess = np.maximum(own - _level(np.fmax.reduce(peaks, axis=1), steered), 0)
    shared = _level(np.fmax.reduce(peaks - excess, axis=1), steered)
    # With too few users to show that far into the tail, the likelihood ratio must be high in its own right.
    least = math.log(_TOTAL_WEIGHT / rate) / NATS_PER_LEVEL if rate * len(peaks) < _FEWEST_IN_TAIL else -math.inf
    return np.maximum(own, max(shared, least))


def scores_of(levels: np.ndarray, limits: Floats, rate: float) -> Floats:
    """Above 1 is flagged. The rest are on a steady scale: a young model's low threshold would rank its users first."""
    steady = np.maximum(limits, -math.log(rate) / NATS_PER_LEVEL)
    scores: Floats = np.exp(levels - np.where(levels > limits, limits, steady))
    return scores


def _level(peaks: np.ndarray, rate: float) -> float:
    peaks, threshold = peaks[~np.isnan(peaks)].astype(np.float64), Threshold()
    if len(peaks) < _FEWEST_USERS:
        return 0.0
    threshold.add(peaks)
    return threshold.level(rate)
