"""What is usual in each view for a profile of a given length, and one level of suspicion from all the views."""

import msgspec
import numpy as np

from stream_outliers.features.records import Floats, Ints
from stream_outliers.raters.profiles import Rows, first_ratings, lengths_of
from stream_outliers.raters.views import Views

_FEWEST_USERS = 20  # at a length, for it to have norms of its own
_SUSPECT_SIDE = np.array([-1, -1, 1, 1, -1])
_LEAST_SPREAD = np.array([0.3, 0.1, 0.03, 0.03, 0.02])
# How many spreads from usual each view expects an attacker to be, and the log of its weight.
_SHIFT = np.array([3.5, 3.5, 3.0, 1.5, 2.0])
_WEIGHT = np.array([-1.0, -3.5, -5.5, -0.6, 1.0])
# A view of a profile this short has half its weight, which saves the false alarms for the looks that can tell.
_HALF_WEIGHT_LENGTH = np.array([6, 12, 30, 0, 0])
_FAR, _PER_DOUBLING = 3.0, 10.0
_MOST_FROM_POPULARITY = 1.5
NATS_PER_LEVEL = 8.0


class Norms(msgspec.Struct):
    lengths: np.ndarray
    middles: np.ndarray  # (length, view)
    spreads: np.ndarray
    useful: np.ndarray  # whether each view tells users apart at all

    @classmethod
    def fit(cls, views: Views, rows: Rows, folds: Ints) -> "Norms":
        """From each profile as it was at 1, 2, 4, ... ratings."""
        sizes = lengths_of(rows)
        lengths = 2 ** np.arange(int(np.sort(sizes)[-min(_FEWEST_USERS, len(sizes))]).bit_length())
        rungs, users = np.nonzero(lengths[:, None] <= sizes)
        measured = views.measure(first_ratings(rows, users, lengths[rungs]), folds[users])
        quartiles = [np.quantile(measured[rungs == rung], [0.25, 0.5, 0.75], axis=0) for rung in range(len(lengths))]
        lower, middles, upper = np.swapaxes(quartiles, 0, 1)
        return cls(
            lengths, middles, np.maximum((upper - lower) / 1.35, _LEAST_SPREAD), np.asarray(measured.any(axis=0))
        )

    def usual(self, lengths: Ints) -> Floats:
        return self._at(lengths, self.middles)

    def evidence(self, measured: Floats, lengths: Ints) -> Floats:
        """For each view, the log of the weighted likelihood ratio of an attacker to an ordinary user."""
        middles, spreads = self.usual(lengths), self._at(lengths, self.spreads)
        away = _SUSPECT_SIDE * (measured - middles) / spreads
        away = np.minimum(away, _FAR + np.log1p(np.maximum(away - _FAR, 0)))  # real tails are longer than Gaussian
        shift = np.tile(_SHIFT, (len(lengths), 1))
        # Picks without taste have a coherence of 0, and blind picks a popularity of 0.
        # Where ordinary users have little more, the view says little.
        shift[:, :2] = np.clip(middles[:, :2] / spreads[:, :2], 0, _SHIFT[:2])
        weight = _WEIGHT - np.log1p(_HALF_WEIGHT_LENGTH / np.maximum(lengths, 1)[:, None])
        # Lovers of rare items are many, so popularity counts only as far as coherence cannot tell,
        # or for picks that are nearer to blind than to usual.
        weight[:, 1] -= shift[:, 0] ** 2 * np.clip(2 * measured[:, 1] / np.maximum(middles[:, 1], 1e-9), 0, 1)
        # The longest profiles have run out of popular items, and there are too few of them to say by how much.
        weight[:, 1] -= _PER_DOUBLING * np.log2(np.maximum(lengths / self.lengths[-1], 1))
        evidence = weight + shift * (away - shift / 2)
        # Early raters of new items look like blind pickers. That makes a suspect for the ring search, but no verdict.
        evidence[:, 1] = -np.logaddexp(-evidence[:, 1], -_MOST_FROM_POPULARITY)
        return np.where(self.useful, evidence, -40.0)

    def _at(self, lengths: Ints, table: np.ndarray) -> Floats:
        places, rungs = np.log(np.maximum(lengths, 1)), np.log(self.lengths)
        return np.column_stack([np.interp(places, rungs, column) for column in table.T])


def level_of(evidence: Floats) -> Floats:
    levels: Floats = np.log(np.exp(evidence).sum(axis=1)) / NATS_PER_LEVEL
    return levels
