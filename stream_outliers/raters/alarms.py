"""The levels past which a user is flagged, set so that the false-alarm target holds for a user and not for a look."""

import math

import numpy as np
from scipy import special

from stream_outliers.detector.threshold import Threshold
from stream_outliers.features.records import Floats, Ints
from stream_outliers.raters.norms import NATS_PER_LEVEL

_LENGTHS = (8, 24, 64, 160, 400)  # where each class of profile lengths starts, after the first
_SHARES = (0.5, 0.25, 0.13, 0.06, 0.04, 0.02)  # of the target: a critic passes through all, and they add up to 1
CLASSES = len(_SHARES)
_FEWEST_USERS = 10
_TOTAL_WEIGHT = 0.08


def class_of(lengths: Ints) -> Ints:
    return np.searchsorted(_LENGTHS, lengths, side="right")


def thresholds(peaks: np.ndarray, rate: float, flagged: int) -> Floats:
    """One for each class, from each user's highest level in each: (user, class), NaN where there was no look.

    Peaks so far say little of the looks to come, so the rate is steered by how many of these users were `flagged`.
    """
    steered = rate * np.clip(((rate * len(peaks) + 1) / (flagged + 1)) ** 3, 0.02, 3)
    levels = [_level(column, steered * share) for column, share in zip(peaks.T, _SHARES, strict=True)]
    # Until the target allows one false alarm, the likelihood ratio must be high in its own right.
    least = math.log(_TOTAL_WEIGHT / rate) / NATS_PER_LEVEL if rate * len(peaks) < 1 else -math.inf
    limits: Floats = np.maximum.accumulate(np.maximum(levels, least))  # long profiles are few, and their tail unsure
    return limits


def scores_of(levels: np.ndarray, proofs: np.ndarray, limits: Floats) -> Floats:
    """Above 1 is flagged. The rest are ranked by their level alone, since limits differ by length and over time."""
    scores: Floats = np.where(proofs > limits, np.exp(levels - limits), special.expit(levels))
    return scores


def _level(peaks: np.ndarray, rate: float) -> float:
    peaks, threshold = peaks[~np.isnan(peaks)].astype(np.float64), Threshold()
    if len(peaks) < _FEWEST_USERS:
        return 0.0
    threshold.add(peaks)
    return threshold.level(rate)
