"""A threshold for a target false-alarm rate, from scores that each row got before it was learned."""

import math

import msgspec
import numpy as np

BINS = 2048
FINEST = 0.01  # bins are narrow near the typical level, where all the scores of very wide rows fall
REACH = math.asinh(16 / FINEST)
UPPER_EDGES = FINEST * np.sinh(np.linspace(-REACH, REACH, BINS + 1)[1:])
BULK = 0.65  # so many of the rows are normal, at least
GAP, VALLEY = math.log(2.5), math.log(1.4)


class Threshold(msgspec.Struct):
    """A fading histogram of levels. A level is the log of a distance, 0 for a typical row."""

    counts: np.ndarray = msgspec.field(default_factory=lambda: np.zeros(BINS))
    past_ties: float | None = None  # where many rows tie, as idle ones do, the level that most others are under
    above_ties: float = 1.0  # and the share of rows above them

    def add(self, levels: np.ndarray) -> None:
        places = (np.arcsinh(levels[~np.isnan(levels)] / FINEST) + REACH) * (BINS / (2 * REACH))
        self.counts += np.bincount(np.clip(places, 0, BINS - 1).astype(np.intp), minlength=BINS)

    def note_ties(self, sample: np.ndarray) -> None:
        """Ties leave gaps that say nothing of outliers."""
        values, counts = np.unique(sample[~np.isnan(sample)].round(5), return_counts=True)
        self.past_ties, self.above_ties = None, 1.0
        if len(counts) > 1 and counts.max() > max(0.15 * counts.sum(), 4):
            self.above_ties = float(max(counts[counts.argmax() + 1 :].sum(), 1) / counts.sum())
            counts[counts.argmax()] = 0
            self.past_ties = float(values[np.searchsorted(counts.cumsum(), BULK * counts.sum())])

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
        ends = gap | valley if self.past_ties is None else gap & (min(self.past_ties, UPPER_EDGES[-1]) <= UPPER_EDGES)
        end = int(((below >= BULK * below[-1]) & ends).argmax())
        return float(UPPER_EDGES[end]) + (GAP if gap[end] else VALLEY)

    def level(self, rate: float, fewest_in_tail: int = 6, *, light: bool = False, steepest: float = math.inf) -> float:
        """The level that a share `rate` of normal rows pass.

        Where fewer than `fewest_in_tail` of the rows seen would, the tail is extended: as a power law whose level
        rises by at most `steepest` for each factor e of rarity, or exponentially if it is `light`.
        """
        below = np.cumsum(self.counts[: np.searchsorted(UPPER_EDGES, self.fence(rate))])
        total = max(float(below[-1]), 1e-9)
        seen_rate = max(rate, min(fewest_in_tail / total, 0.2 * self.above_ties))
        wider_rate = max(min(10 * seen_rate, 0.5 * self.above_ties), 1.1 * seen_rate)
        wider, seen = UPPER_EDGES[np.searchsorted(below, [(1 - wider_rate) * below[-1], (1 - seen_rate) * below[-1]])]
        step = math.log(wider_rate / seen_rate)
        rise = seen - wider if self.past_ties is None else max(seen - wider, 0.15 * step)  # the few above may tie too
        rise = min(rise, steepest * step)
        further = math.log(seen_rate / rate) / step
        return float(seen + (math.log1p(-math.expm1(-rise) * further) if light else rise * further))


def levels_of(energy: np.ndarray) -> np.ndarray:
    levels: np.ndarray = 0.5 * np.log(energy + 1e-12)
    return levels


def threshold_from(levels: np.ndarray) -> Threshold:
    threshold = Threshold()
    threshold.add(levels)
    threshold.note_ties(levels)
    return threshold
