"""A window's tally as a vector, whose width depends on the settings alone."""

import msgspec
import numpy as np

from stream_outliers.features.flow_tally import CELLS, MEASURES, PROTOCOLS, ROLES, Tally
from stream_outliers.features.records import Floats

BUCKET = "#"
_MEMORY = 64  # windows
# The detector weighs each feature by its own noise, so one packet of a rare protocol would outweigh a flood.
# Seeded noise of this size, in units, is added to every feature: a smaller change is then no news.
_FLOOR = 0.05
_ENTROPY_UNIT = 4.0  # bits
_LARGEST_RATIO = 10.0  # of the lull and the surges, which one large incident must not dull
_NOTHING = 0.01  # of the usual total; it keeps the features of an empty window finite


def feature_names(buckets: int) -> tuple[str, ...]:
    return (
        *MEASURES,
        *(f"distinct {role}" for role in ROLES),
        *(f"log of {measure}" for measure in MEASURES),
        "lull",
        *(f"{role} surge of {measure}" for role in ROLES for measure in MEASURES),
        *(f"{role} entropy of {measure}" for role in ROLES for measure in MEASURES),
        *(f"{protocol} {measure}" for protocol in PROTOCOLS for measure in MEASURES),
        *(f"{role} {measure} {BUCKET}{bucket}" for role in ROLES for bucket in range(buckets) for measure in MEASURES),
    )


class Gauge(msgspec.Struct):
    """Counts are measured in usual windows, so that a flood is large on any network, by day or by night.

    They stay linear, as a flood would vanish in a logarithm. The logarithms of the totals show a climb so slow that the
    usual window follows it. The lull, how many times fewer flows there are than usual, makes an outage as large.
    It and the surges are squared, so that one of them can stand out as much as a burst that moves every count.
    """

    usual: np.ndarray = msgspec.field(default_factory=lambda: np.ones(len(MEASURES) + len(ROLES)))
    windows: int = 0

    @property
    def totals(self) -> Floats:
        return self.usual[: len(MEASURES)]

    def measure(self, tally: Tally, surges: Floats, buckets: int) -> tuple[Floats, Floats]:
        """The features as they are counted, and the unit of each. The window is then learned, unless it is empty."""
        cells = tally.cells.reshape(len(ROLES), CELLS, len(MEASURES)).transpose(0, 2, 1).copy()
        totals = tally.protocols.sum(axis=0)
        # Linear counting: the share of cells that stay empty tells how many keys fell on them.
        distinct = -CELLS * np.log(np.maximum(1 - np.count_nonzero(cells[:, -1], axis=1) / CELLS, 1 / CELLS))
        sizes = np.concatenate([totals, distinct])
        if not self.windows:
            self.usual = np.maximum(sizes, 1)
        shares = cells / np.maximum(cells.sum(axis=2, keepdims=True), 1e-9)
        entropy = -np.vecdot(shares, np.log2(shares, where=shares > 0, out=np.zeros_like(shares))).ravel()
        spread = np.add.reduceat(cells, np.arange(buckets) * CELLS // buckets, axis=2).transpose(0, 2, 1)
        counts = np.concatenate([tally.protocols, spread.reshape(-1, len(MEASURES))])
        least = totals + np.maximum(_NOTHING * self.totals, 1)
        ratios = [*np.log(least), *np.minimum([self.totals[-1] / least[-1], *surges.flat], _LARGEST_RATIO) ** 2]
        features = np.concatenate([sizes, ratios, entropy, counts.ravel()])
        fixed = [1.0] * len(ratios) + [_ENTROPY_UNIT] * len(entropy)
        units = np.concatenate([self.usual, fixed, np.tile(self.totals, len(counts))])
        if totals.any():
            self.windows += 1
            step = np.minimum(sizes - self.usual, self.usual if self.windows > _MEMORY // 2 else np.inf)
            self.usual = np.maximum(self.usual + step / min(self.windows, _MEMORY), 1)
        return features, units


def vector(features: Floats, units: Floats, window: int) -> Floats:
    return features / units + np.random.default_rng(window % 2**63).normal(0, _FLOOR, len(features))
