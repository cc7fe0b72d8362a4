"""What the rows just before say about this one, in a stream whose rows depend on each other."""

import msgspec
import numpy as np

LAG = 4
LOWEST, HIGHEST = -2.0, 4.0  # levels; a row at the very centre must not outweigh all others
SLOWEST, FASTEST = 0.03, 0.3
FEWEST_ROWS = 128


class Evidence(msgspec.Struct):
    """A running average of levels. The less of a level lasts, the more rows it takes to see a shift in the noise."""

    average: float = 0.0
    weight: float = FASTEST
    moments: np.ndarray = msgspec.field(default_factory=lambda: np.zeros(4))

    def after(self, levels: np.ndarray, cap: float, average: float) -> np.ndarray:
        """The average after each row. A level counts up to `cap`, so that a spike does not flag many rows after it."""
        counted = np.where(np.isnan(levels), 0, np.minimum(np.maximum(levels, LOWEST), cap))
        kept = 1 - self.weight
        if len(counted) == 1:
            return self.weight * counted + kept * average
        from scipy.signal import lfilter  # slow to import, and independent rows never need it

        averages: np.ndarray = lfilter([self.weight], [1, -kept], counted, zi=[kept * average])[0]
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
