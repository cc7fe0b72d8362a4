"""What is usual in each view for a profile of a given length, and one level of suspicion from all the views."""

import msgspec
import numpy as np

from stream_outliers.features.records import Floats, Ints
from stream_outliers.raters.profiles import Rows, first_ratings, lengths_of
from stream_outliers.raters.views import Views

_FEWEST_USERS = 20  # at a length, for it to have norms of its own
_SUSPECT_SIDE = np.array([-1, -1, 1, 1, -1])
_LEAST_SPREAD = np.array([0.3, 0.1, 0.03, 0.03, 0.02, 0.01])
# How many spreads from usual each view expects an attacker to be, and the log of its weight.
_SHIFT = np.array([3.5, 3.5, 3.0, 1.5, 2.0])
_WEIGHT = np.array([-1.0, -3.5, -5.5, -0.6, 1.0])
# A view of a profile this short has half its weight, which saves the false alarms for the looks that can tell.
_HALF_WEIGHT_LENGTH = np.array([6, 12, 30, 0, 0])
_FAR, _STANDS_OUT = 3.0, 2.5  # in spreads
_BORNE = 0.15  # quartiles hardly move for this share of strays
_MOST_FROM_POPULARITY = 1.5
_FAKES_BIAS, _LEAST_BIAS = 0.25, 0.1  # the share of attackers who have a person's bias; the others' share of one
NATS_PER_LEVEL = 8.0


class Norms(msgspec.Struct):
    lengths: np.ndarray
    middles: np.ndarray  # (length, view)
    spreads: np.ndarray
    useful: np.ndarray  # whether each view tells users apart at all

    @classmethod
    def fit(cls, views: Views, rows: Rows, folds: Ints) -> "Norms":
        """From each profile as it was at 1, 2, 4, ... ratings.

        Attackers may be most of the long profiles, so if many stand out at a length, they have no say at the next.
        """
        rungs: list[tuple[int, Floats, Floats]] = []
        sizes, useful = lengths_of(rows), np.zeros(len(_SUSPECT_SIDE), bool)
        users, ordinary, length = np.arange(len(sizes)), np.ones(len(sizes), bool), 1
        while not rungs or ordinary.sum() >= _FEWEST_USERS:
            measured = views.measure(first_ratings(rows, users, np.full(len(users), length)), folds[users])
            lower, middle, upper = np.quantile(measured[ordinary], [0.25, 0.5, 0.75], axis=0)
            spread = np.maximum((upper - lower) / 1.35, _LEAST_SPREAD)
            rungs.append((length, middle, spread))
            useful |= measured[:, :-1].any(axis=0)
            longer, length = sizes[users] >= 2 * length, 2 * length
            users, odd = users[longer], _away(measured[longer], middle, spread)[:, :2].max(axis=1) > _STANDS_OUT
            ordinary = ~odd | (odd.sum() < _BORNE * len(odd))
        lengths, middles, spreads = map(np.array, zip(*rungs, strict=True))
        return cls(lengths, middles, spreads, useful)

    def usual(self, lengths: Ints) -> Floats:
        return self._at(lengths, self.middles)

    def evidence(self, measured: Floats, lengths: Ints) -> Floats:
        """For each view, the log of the weighted likelihood ratio of an attacker to an ordinary user."""
        middles, spreads = self.usual(lengths), self._at(lengths, self.spreads)
        away = _away(measured, middles, spreads)
        away = np.minimum(away, _FAR + np.log1p(np.maximum(away - _FAR, 0)))  # real tails are longer than Gaussian
        shift = np.tile(_SHIFT, (len(lengths), 1))
        # Picks without taste have a coherence of 0, and blind picks a popularity of 0.
        # Where ordinary users have little more, the view says little.
        shift[:, :2] = np.clip(middles[:, :2] / spreads[:, :2], 0, _SHIFT[:2])
        weight = np.tile(_WEIGHT, (len(lengths), 1))
        # Lovers of rare items are many, so popularity counts only as far as coherence cannot tell,
        # or for picks that are nearer to blind than to usual.
        weight[:, 1] -= shift[:, 0] ** 2 * np.clip(2 * measured[:, 1] / np.maximum(middles[:, 1], 1e-9), 0, 1)
        evidence = weight + shift * (away - shift / 2)
        # People are kind or harsh throughout. Values made up around the items' means average out, as idle picks do.
        narrower = np.clip(middles[:, 2] / np.sqrt(np.maximum(lengths, 1)) / spreads[:, -1], _LEAST_BIAS, 1)
        unbiased = np.exp((measured[:, -1] / spreads[:, -1]) ** 2 * (1 - narrower**-2) / 2) / narrower
        evidence[:, 0] += np.where(self.useful[2], np.log(_FAKES_BIAS + (1 - _FAKES_BIAS) * unbiased), 0)
        # Early raters of new items look like blind pickers.
        evidence[:, 1] = -np.logaddexp(-evidence[:, 1], -_MOST_FROM_POPULARITY)
        evidence -= np.log1p(_HALF_WEIGHT_LENGTH / np.maximum(lengths, 1)[:, None])
        return np.where(self.useful, evidence, -40.0)

    def _at(self, lengths: Ints, table: np.ndarray) -> Floats:
        places, rungs = np.log(np.maximum(lengths, 1)), np.log(self.lengths)
        return np.column_stack([np.interp(places, rungs, column) for column in table.T])


def _away(measured: Floats, middles: Floats, spreads: Floats) -> Floats:
    """How many spreads each view is from usual, towards its suspect side."""
    away: Floats = _SUSPECT_SIDE * ((measured - middles) / spreads)[:, :-1]
    return away


def proof_of(evidence: Floats, lengths: Ints) -> np.ndarray:
    """The level that can flag a user. It leaves out popularity: critics and early raters pick obscure items too."""
    return level_of(np.delete(evidence, 1, axis=1), lengths)


def level_of(evidence: Floats, lengths: Ints) -> np.ndarray:
    """NaN for an empty profile."""
    return np.where(lengths > 0, np.log(np.exp(evidence).sum(axis=1)) / NATS_PER_LEVEL, np.nan).astype(np.float32)
