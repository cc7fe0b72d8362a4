"""Finds rings: suspects who give one item an extreme rating far more often, and more alike, than its other raters."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np
from scipy import special

from stream_outliers.features.records import Floats, Ints
from stream_outliers.raters.profiles import Mask, Profiles, Rows, lengths_of, row_sums, with_values
from stream_outliers.raters.views import Scale

FEWEST_ACCOUNTS = 4
_TOP_SHARES = (0.02, 0.06, 0.2)  # of the users, by suspicion
_NEWCOMER_RATINGS = 3
_AIMS = (0.95, 0.7, -0.95, -0.7)  # on the scale from -1 to 1: a ring votes at an end, or near it
_MEAN_PRIOR, _SHARE_PRIOR = 2.0, 10.0  # in ratings: that an item's mean is usual, and that its extremes suit its mean
_FASHION = 6.0  # the shape of the gamma law by which any group of users favours some items
_RING_AGREES = (8.0, 0.5)  # the beta law of the share of extreme ratings among suspects, if they are a ring
_STAYS = 4.0  # a known target needs this much less evidence, so that a ring does not come and go
_CANDIDATES, _TARGETS = 256, 20


class Target(msgspec.Struct, frozen=True):
    item: str
    direction: Literal["push", "bury"]
    ring_ratings: int
    other_ratings: int
    rating: float | None
    rating_without: float | None


@dataclass(frozen=True)
class Ring:
    """`accounts` are the most suspect first. `strength` is the evidence over the least that makes a ring."""

    accounts: Ints
    targets: list[Target]
    strength: float


@dataclass(frozen=True)
class _Tally:
    """For each item, how many of some users rated it, the sum of their ratings' places, and the votes: (aim, item)."""

    rated: Floats
    places: Floats
    extreme: Floats

    def __sub__(self, part: "_Tally") -> "_Tally":
        return _Tally(self.rated - part.rated, self.places - part.places, self.extreme - part.extreme)


class RingSearch:
    """`levels` is each user's suspicion: NaN for none yet, and minus infinity for a user who is above it."""

    def __init__(self, profiles: Profiles, scale: Scale, levels: Floats, margin: float) -> None:
        self._profiles, self._scale, self._rows = profiles, scale, profiles.settled
        self._open = levels != -np.inf
        self._ranks = np.empty(len(levels))
        self._ranks[np.argsort(-levels, kind="stable")] = (np.arange(len(levels)) + 0.5) / len(levels)
        self._all = self._tally(self._rows)
        self._popularity = np.log2(self._all.rated + 1).astype(np.int64)
        self._bar = math.log(2 + 2 * np.count_nonzero(self._all.rated >= FEWEST_ACCOUNTS)) + margin

    def find(self, cliques: Mask, known: list[Target]) -> Iterator[Ring]:
        """The strongest first. An account is in one ring at most."""
        bars = np.full(self._all.extreme.shape, self._bar)
        for target in known:
            if (item := self._profiles.items.codes.get(target.item)) is not None:
                bars[np.less(_AIMS, 0) == (target.direction == "bury"), item] -= min(_STAYS, self._bar / 2)
        # Newcomers and cliques differ from others in what they rate by their nature, so only their agreement counts.
        pools = [(self._ranks < share, True) for share in _TOP_SHARES]
        pools += [(lengths_of(self._rows) <= _NEWCOMER_RATINGS, False), (cliques, False)]
        strengths = (
            np.array([self._evidence(np.flatnonzero(pool & self._open), ranked) for pool, ranked in pools]) / bars
        )
        best = strengths.max(axis=0)
        sides, items = np.nonzero(best > 1)
        order = np.argsort(-best[sides, items], kind="stable")[:_CANDIDATES]
        if not len(order):
            return
        sides, items = sides[order], items[order]
        columns, taken = self._rows[:, items].tocsc(), np.zeros(len(self._ranks), bool)
        for column, (side, item) in enumerate(zip(sides.tolist(), items.tolist(), strict=True)):
            entries = slice(*columns.indptr[column : column + 2])
            raters, extreme = columns.indices[entries], self._extremes(columns.data[entries])[side]
            pool, ranked = pools[strengths[:, side, item].argmax()]
            voters = raters[extreme & self._open[raters]]
            if taken[voters[pool[voters]]].mean() > 0.3:
                continue
            accounts = self._likely_members(voters, pool) if ranked else voters[pool[voters]]
            accounts = accounts[~taken[accounts]]
            if len(accounts) >= FEWEST_ACCOUNTS:
                taken[accounts] = True
                accounts = accounts[np.argsort(self._ranks[accounts])].astype(np.int64)
                yield Ring(accounts, self._targets(accounts, side, item), float(best[side, item]))

    def _extremes(self, values: np.ndarray) -> Mask:
        places = self._scale.place(values)
        return np.array([places >= aim if aim > 0 else places <= aim for aim in _AIMS])

    def _tally(self, rows: Rows) -> _Tally:
        ones = np.ones(rows.shape[0])
        extreme = [ones @ with_values(rows, side) for side in self._extremes(rows.data)]
        return _Tally(
            ones @ with_values(rows), ones @ with_values(rows, self._scale.place(rows.data)), np.array(extreme)
        )

    def _evidence(self, users: Ints, count_crowding: bool) -> Floats:
        """For each side and item, the log odds that these users aim at it."""
        rows = self._rows[users]
        own = self._tally(rows)
        others, evidence = self._all - own, np.zeros(own.extreme.shape)
        if not 0 < rows.nnz < self._rows.nnz:
            return evidence
        lengths, overall = lengths_of(rows), rows.nnz / (self._rows.nnz - rows.nnz)
        # How many of these users an item has for each other rater, among items about as popular.
        theirs, rest = (np.bincount(self._popularity, tally.rated) for tally in (own, others))
        odds = np.maximum(theirs / (rest + 1), overall)
        for side, extreme in enumerate(self._extremes(rows.data)):
            items = np.flatnonzero(own.extreme[side] >= FEWEST_ACCOUNTS)
            votes, raters = own.extreme[side, items], own.rated[items]
            if self._scale.graded:
                usual = (others.extreme[side].sum() + 1) / (others.rated.sum() + 2)
                habits = (row_sums(rows, extreme) + usual) / (lengths + 1)
                habit = (habits @ with_values(rows))[items] / raters
                mean = others.places.sum() / others.rated.sum()
                liked = (others.places - mean * others.rated)[items] / (others.rated[items] + _MEAN_PRIOR)
                suited = special.ndtr(special.ndtri(usual) + np.sign(_AIMS[side]) * liked / 0.5)
                weight = others.rated[items] + _SHARE_PRIOR
                chance = (others.extreme[side, items] + _SHARE_PRIOR * suited) / weight
                # Users who give extremes to everything are expected to give them here too.
                chance = special.expit(
                    special.logit(chance) + np.maximum(special.logit(habit) - special.logit(usual), 0)
                )
                weight = np.minimum(weight, 50)
                ordinary = _sequence_odds(votes, raters, chance * weight, (1 - chance) * weight)
                evidence[side, items] = _sequence_odds(votes, raters, *_RING_AGREES) - ordinary
            if count_crowding:
                expected = (others.rated[items] + 1) * odds[self._popularity[items]]
                shape = 1 / (1 / (others.rated[items] + 1) + 1 / _FASHION)
                evidence[side, items] -= np.log(special.betainc(votes, shape, expected / (expected + shape)) + 1e-300)
        return evidence

    def _likely_members(self, voters: Ints, pool: Mask) -> Ints:
        """Ordinary voters have any rank, and a ring's crowd at the top: keep those more likely of the second kind."""
        ranks, members = self._ranks[voters], pool[voters].astype(float)
        for _ in range(8):
            typical = max(float(np.average(ranks, weights=members)), 0.02)
            density = members.sum() * np.exp(-ranks / typical) / typical
            members = density / (density + max(len(voters) - members.sum(), 0.5))
        return voters[members > 0.5]

    def _targets(self, accounts: Ints, side: int, item: int) -> list[Target]:
        """The item that gave the ring away, then the others that most of its accounts aim at."""
        own, evidence = self._tally(self._rows[accounts]), self._evidence(accounts, True)
        evidence[own.extreme < 0.6 * len(accounts)] = 0
        evidence[side, item] = np.inf
        sides, items = np.nonzero(evidence > self._bar / 2)
        order = np.argsort(-evidence[sides, items], kind="stable")
        order = order[np.sort(np.unique(items[order], return_index=True)[1])][:_TARGETS]
        columns, targets = self._rows[:, items[order]].tocsc(), []
        for column, place in enumerate(order.tolist()):
            entries = slice(*columns.indptr[column : column + 2])
            values, theirs = columns.data[entries], np.isin(columns.indices[entries], accounts)
            name, counts = self._profiles.items.names[items[place]], (int(theirs.sum()), int((~theirs).sum()))
            means = _mean(values), _mean(values[~theirs])
            targets.append(Target(name, "bury" if _AIMS[sides[place]] < 0 else "push", *counts, *means))
        return targets


def _sequence_odds(hits: Floats, trials: Floats, a: Floats | float, b: Floats | float) -> Floats:
    """The log probability of one sequence with that many hits, if the chance of a hit follows Beta(a, b)."""
    odds: Floats = special.betaln(a + hits, b + trials - hits) - special.betaln(a, b)
    return odds


def _mean(values: np.ndarray) -> float | None:
    given = values[~np.isnan(values)]
    return float(f"{given.mean(dtype=np.float64):.5g}") if len(given) else None
