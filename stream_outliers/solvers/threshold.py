"""Where inliers' residuals end, read from the residuals themselves."""

from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from stream_outliers.solvers.inputs import Floats

FALSE_ALARM_CHANCE = 0.01  # of any false alarm at all, in a table with Gaussian noise
CALIBRATION_ROWS = 20_000
TAIL_MARGIN = 1.15
LOW, HIGH = 0.15, 0.75


def chi_quantile(freedom: ArrayLike, deviations: float) -> Floats:
    """The length of so many standard normals, at the quantile so many deviations up (Wilson and Hilferty)."""
    spread = 2 / (9 * np.maximum(freedom, 1))
    length: Floats = np.sqrt(2 / (9 * spread) * np.maximum(1 - spread + deviations * np.sqrt(spread), 0.3) ** 3)
    return length


def find_threshold(scores: Floats, typical: float, freedom: float, widest: float) -> float:
    """The score that no inlier should pass, starting from a rough figure for a `typical` inlier's.

    Gaussian noise would give a chi law. Where the middle of the scores is wider than that, so is the tail taken to be,
    up to `widest` times on a logarithmic scale.
    """
    normal = NormalDist()
    deviations = -normal.inv_cdf(FALSE_ALARM_CHANCE / max(len(scores), 100))
    low, middle, high, tail = (
        float(chi_quantile(freedom, z)) for z in (normal.inv_cdf(LOW), 0, normal.inv_cdf(HIGH), deviations)
    )
    some = scores[:: len(scores) // CALIBRATION_ROWS + 1]
    rising = np.sort(some[some > 0])
    threshold = typical * tail / middle
    for _ in range(3):
        count = int(np.searchsorted(rising, threshold, side="right"))
        if not count:
            break
        seen_low, typical, seen_high = (float(rising[int(share * count)]) for share in (LOW, 0.5, HIGH))
        widening = max(np.log(seen_high / seen_low) / np.log(high / low), 1)
        threshold = typical * (tail / middle) ** (TAIL_MARGIN * min(widening, widest))
    return float(threshold)
