"""A second opinion on each row, with a limit of its own: from the rows just before it, or from its breadth."""

import msgspec
import numpy as np

from stream_outliers.detector.jumps import BEFORE, Jumps
from stream_outliers.detector.model import Model
from stream_outliers.detector.rows import widened
from stream_outliers.detector.subspace import Measures
from stream_outliers.detector.threshold import levels_of

LAG = 4
LOWEST, HIGHEST = -2.0, 4.0  # levels; a row at the very centre must not outweigh all others
SLOWEST, FASTEST = 0.03, 0.3
FEWEST_ROWS = 128


class Trail(msgspec.Struct, frozen=True):
    """What the rows so far pass on to the next."""

    average: float = 0.0
    rows: np.ndarray | None = None  # the last few, where jumps count


class Evidence(msgspec.Struct):
    """A running average of cues. The less of a level lasts, the more rows it takes to see a shift in the noise."""

    trail: Trail = Trail()
    weight: float = FASTEST
    moments: np.ndarray = msgspec.field(default_factory=lambda: np.zeros(4))
    jumps: Jumps = msgspec.field(default_factory=Jumps)

    def after(
        self, model: Model, rows: np.ndarray, measures: Measures, cap: float, trail: Trail
    ) -> tuple[np.ndarray, Trail]:
        """The evidence after each row. A cue counts up to `cap`, so that a spike does not flag many rows after it."""
        (energy, breadth), last_rows = measures, None
        cues = levels_of(energy) if breadth is None else breadth
        if model.cue == "jump":
            before = np.full((BEFORE, 1), np.nan) if trail.rows is None else trail.rows
            rows = np.concatenate([widened(before, rows.shape[1]), rows])
            cues, last_rows = self.jumps.blend(cues, rows), rows[-BEFORE:].copy()
        average = 0.0
        if model.remembers:
            counted = np.where(np.isnan(energy), 0, np.minimum(np.maximum(cues, LOWEST), cap))
            cues = self._averages(counted, trail.average)
            average = float(cues[-1])
        return cues + 0 * energy, Trail(average, last_rows)  # no energy, no verdict

    def _averages(self, cues: np.ndarray, average: float) -> np.ndarray:
        kept = 1 - self.weight
        if len(cues) == 1:
            return np.asarray(self.weight * cues + kept * average)
        from scipy.signal import lfilter  # slow to import, and independent rows never need it

        averages: np.ndarray = lfilter([self.weight], [1, -kept], cues, zi=[kept * average])[0]
        return averages

    def learn(self, levels: np.ndarray, span: float) -> None:
        """`levels` are those of calm rows, in order. About `span` of them are remembered."""
        levels = np.clip(levels, LOWEST, HIGHEST)
        now, before = levels[LAG:], levels[:-LAG]
        self.moments += len(now), now.sum(), now @ now, np.square(now - before).sum() / 2
        self.moments *= min(span / max(self.moments[0], 1), 1)
        count, total, squares, fleeting = self.moments.tolist()
        if count >= FEWEST_ROWS:
            lasting = 1 - fleeting / (squares - total**2 / count + 1e-9)
            self.weight = min(max(2 * FASTEST * lasting, SLOWEST), FASTEST)


def dependence(scaled: np.ndarray, usable: np.ndarray) -> float | None:
    """The correlation of each row with the next, or None where there are too few pairs to say."""
    pairs = usable[1:] & usable[:-1]
    if pairs.sum() < 32:
        return None
    signs = np.sign(scaled - scaled[usable].mean(axis=0))
    signs -= signs[usable].mean(axis=0)
    return float(np.vdot(signs[1:][pairs], signs[:-1][pairs]) / (np.vdot(signs[1:][pairs], signs[1:][pairs]) + 1e-9))
