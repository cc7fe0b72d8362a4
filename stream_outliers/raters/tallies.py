"""Counts of extreme ratings by item, and how unlikely it is that a group of ordinary users would cast as many."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from stream_outliers.features.records import Floats, Ints
from stream_outliers.raters.profiles import Mask, Rows, lengths_of, with_values
from stream_outliers.raters.views import Scale

AIMS = (0.95, 0.7, -0.95, -0.7)  # on the scale from -1 to 1: a ring votes at an end, or near it
_MEAN_PRIOR, _SHARE_PRIOR = 2.0, 20.0  # in ratings: that an item's mean is usual, and that its extremes suit its mean
_SPREAD = 0.5  # of one item's ratings, on that scale
_MOST_CERTAIN = 100  # ratings: no group rates an item just as everybody else does, however many those are
_FASHION = 10.0  # the shape of the gamma law by which any group of users favours some items
_RING_AGREES = (8.0, 0.5)  # the beta law of the share of a ring's ratings of its target that are extreme


def votes_of(values: np.ndarray, scale: Scale) -> Mask:
    """For each of AIMS, which ratings serve it."""
    places = scale.place(values)
    return np.array([places >= aim if aim > 0 else places <= aim for aim in AIMS])


@dataclass(frozen=True)
class Tally:
    """For each item, how many of some users rated it, the sum of their ratings' places, and the votes: (aim, item)."""

    rated: Floats
    places: Floats
    votes: Floats

    @classmethod
    def of(cls, rows: Rows, scale: Scale) -> "Tally":
        ones = np.ones(rows.shape[0], np.float32)
        columns = (None, scale.place(rows.data), *votes_of(rows.data, scale))
        rated, places, *votes = ((ones @ with_values(rows, column)).astype(np.float64) for column in columns)
        return cls(rated, places, np.array(votes))

    def __sub__(self, part: "Tally") -> "Tally":
        return Tally(self.rated - part.rated, self.places - part.places, self.votes - part.votes)


def agreement(own: Tally, others: Tally, aim: int, items: Ints, ballots: Rows) -> Floats:
    """The log odds of a ring, from the share of the group's ratings of each item that are votes.

    `ballots` are the group's profiles, with true for a vote.
    """
    votes, raters, outsiders = own.votes[aim, items], own.rated[items], others.rated[items]
    usual, mean = (others.votes[aim].sum() + 1) / (others.rated.sum() + 2), others.places.sum() / others.rated.sum()
    liked = (others.places[items] - mean * outsiders) / (outsiders + _MEAN_PRIOR)
    suited = special.ndtr(special.ndtri(usual) + np.sign(AIMS[aim]) * liked / _SPREAD)
    chance = (others.votes[aim, items] + _SHARE_PRIOR * suited) / (outsiders + _SHARE_PRIOR)
    # Users who give extremes to other items are expected to give them here too. Each is drawn to the group's habit.
    elsewhere = (own.votes[aim].sum() - votes + _SHARE_PRIOR * usual) / (own.rated.sum() - raters + _SHARE_PRIOR)
    weights, rated = 1 / np.maximum(lengths_of(ballots), 1), with_values(ballots)
    habit = ((ballots.sum(axis=1) * weights) @ rated - weights @ ballots)[items] + elsewhere * (weights @ rated)[items]
    keener = np.maximum(special.logit(np.clip(habit / raters, 1e-6, 1 - 1e-6)) - special.logit(usual), 0)
    chance = np.clip(special.expit(special.logit(chance) + keener), 1e-6, 1 - 1e-6)
    # With few outsiders the item's mean is itself unsure: it may simply be that good.
    weight = np.minimum(outsiders + 1 / (1 / _SHARE_PRIOR + 0.5 / (outsiders + _MEAN_PRIOR)), _MOST_CERTAIN)
    return _sequence(votes, raters, *_RING_AGREES) - _sequence(votes, raters, chance * weight, (1 - chance) * weight)


def crowding(own: Tally, others: Tally, aim: int, items: Ints) -> Floats:
    """Minus the log of the chance that so many of the group rate each item at all."""
    popularity = np.log2(own.rated + others.rated + 1).astype(np.int64)
    theirs, rest = (np.bincount(popularity, tally.rated) for tally in (own, others))
    # How many of the group an item has for each other rater, among items about as popular.
    odds = np.maximum(theirs / (rest + 1), theirs.sum() / rest.sum())[popularity[items]]
    outsiders = others.rated[items] + 1
    expected, shape = outsiders * odds, 1 / (1 / outsiders + 1 / _FASHION)
    surprise: Floats = -np.log(special.betainc(own.votes[aim, items], shape, expected / (expected + shape)) + 1e-300)
    return surprise


def _sequence(hits: Floats, trials: Floats, a: Floats | float, b: Floats | float) -> Floats:
    """The log probability of one sequence with that many hits, if the chance of a hit follows Beta(a, b)."""
    odds: Floats = special.betaln(a + hits, b + trials - hits) - special.betaln(a, b)
    return odds
