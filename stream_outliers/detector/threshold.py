"""A threshold for a target false-alarm rate, from scores that each row got before it was learned."""

import math

import msgspec
import numpy as np

BINS = 2048
FINEST = 0.01  # bins are narrow near the typical level, where all the scores of very wide rows fall
REACH = math.asinh(16 / FINEST)
UPPER_EDGES = FINEST * np.sinh(np.linspace(-REACH, REACH, BINS + 1)[1:])
GAP, VALLEY = math.log(2.5), math.log(1.4)


class Threshold(msgspec.Struct):
    """A fading histogram of levels. A level is the log of a distance, 0 for a typical row."""

    counts: np.ndarray = msgspec.field(default_factory=lambda: np.zeros(BINS))

    def add(self, levels: np.ndarray) -> None:
        places = (np.arcsinh(levels[~np.isnan(levels)] / FINEST) + REACH) * (BINS / (2 * REACH))
        self.counts += np.bincount(np.clip(places, 0, BINS - 1).astype(np.intp), minlength=BINS)

    def fade_to(self, rows: float) -> None:
        total = self.counts.sum()
        if total > rows:
            self.counts *= rows / total

    def fence(self, rate: float) -> float:
        """Where the normal tail ends. Levels past it are outliers however many they are, and cannot lift the threshold.

        It is the far side of a wide stretch that holds next to nothing, or of a valley before a crowd. In one
        population's tail, however heavy, a valley's width holds a good part of all that is left.
        """
        below = np.cumsum(self.counts)
        past_gap, past_valley = (np.interp(UPPER_EDGES + width, UPPER_EDGES, below) for width in (GAP, VALLEY))
        gap, valley = past_gap - below <= rate * below, 10 * (past_valley - below) + 5 <= below[-1] - past_valley
        end = int(((below >= 0.6 * below[-1]) & (gap | valley)).argmax())
        return float(UPPER_EDGES[end]) + (GAP if gap[end] else VALLEY)

    def level(self, rate: float, fewest_in_tail: int = 6, *, light: bool = False) -> float:
        """The level that a share `rate` of normal rows pass.

        Where fewer than `fewest_in_tail` of the rows seen would, the tail is extended: as a power law, or
        exponentially if it is `light`.
        """
        below = np.cumsum(self.counts[: np.searchsorted(UPPER_EDGES, self.fence(rate))])
        total = max(float(below[-1]), 1e-9)
        seen_rate = min(max(rate, fewest_in_tail / total), 0.2)
        wider_rate = min(10 * seen_rate, 0.5)
        wider, seen = UPPER_EDGES[np.searchsorted(below, [(1 - wider_rate) * below[-1], (1 - seen_rate) * below[-1]])]
        further = math.log(seen_rate / rate) / math.log(wider_rate / seen_rate)
        return float(seen + (math.log1p(-math.expm1(wider - seen) * further) if light else (seen - wider) * further))


def levels_of(energy: np.ndarray) -> np.ndarray:
    levels: np.ndarray = 0.5 * np.log(energy + 1e-12)
    return levels


def threshold_from(levels: np.ndarray) -> Threshold:
    threshold = Threshold()
    threshold.add(levels)
    return threshold
