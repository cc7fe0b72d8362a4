"""Finds rings: suspects who give one item an extreme rating far more often, and more alike, than its other raters."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np

from stream_outliers.features.records import Floats, Ints
from stream_outliers.raters.profiles import Mask, Profiles, Rows, lengths_of, only, with_values
from stream_outliers.raters.tallies import AIMS, Tally, agreement, crowding, votes_of
from stream_outliers.raters.views import Scale

FEWEST_ACCOUNTS = 4
_TOP_SHARES = (0.01, 0.02, 0.04, 0.08, 0.16, 0.32)  # of the users, by suspicion
_NEWCOMER_RATINGS = 3
_STAYS = 5.5  # a known target needs this much less evidence, so that a ring does not come and go
_SAME_RING, _MOST = 0.3, 0.6  # shares of a group's accounts
_HAUNT_ACCOUNTS, _HAUNT_SHARE = 3, 0.2  # of an item's raters, for the group to be said to meet there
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


class RingSearch:
    """`levels` is each user's suspicion: NaN for none yet, and minus infinity for a user who is above it.

    `measure` gives the levels that users would have with other profiles.
    """

    def __init__(
        self, profiles: Profiles, scale: Scale, levels: Floats, measure: Callable[[Rows, Ints], Floats], margin: float
    ) -> None:
        self._profiles, self._scale, self._rows, self._measure = profiles, scale, profiles.settled, measure
        self._open, self._ladder = levels != -np.inf, np.sort(-levels)
        self._ranks = self._rank(levels)
        self._all = Tally.of(self._rows, scale)
        self._bar = math.log(2 + 2 * np.count_nonzero(self._all.rated >= FEWEST_ACCOUNTS)) + margin

    def find(self, cliques: Mask, known: list[Target]) -> list[Ring]:
        """The strongest first. An account is in one ring at most."""
        groups = list(self._groups(cliques, known))
        raters = self._raters([item for _, aims, _ in groups for _, item in aims])
        return [
            Ring(accounts, _most_moved([self._target(accounts, *aim, *raters[aim[1]]) for aim in aims]), strength)
            for accounts, aims, strength in groups
        ]

    def _groups(self, cliques: Mask, known: list[Target]) -> Iterator[tuple[Ints, list[tuple[int, int]], float]]:
        bars = np.full(self._all.votes.shape, self._bar)
        for target in known:
            if (item := self._profiles.items.codes.get(target.item)) is not None:
                bars[np.less(AIMS, 0) == (target.direction == "bury"), item] -= min(_STAYS, self._bar / 2)
        # Newcomers and cliques differ from others in what they rate by their nature, so only their agreement counts.
        kinds = [(lengths_of(self._rows) <= _NEWCOMER_RATINGS) & self._open, cliques & self._open]
        evidence = [self._against_top(share, bars) for share in _TOP_SHARES]
        strengths = np.array(evidence + [self._evidence(self._rows[kind], False) for kind in kinds]) / bars
        pools = [(self._ranks < share, True) for share in _TOP_SHARES] + [(kind, False) for kind in kinds]
        best = strengths.max(axis=0)
        candidates, taken = _above(best, 1)[:_CANDIDATES], np.zeros(len(self._ranks), bool)
        raters = self._raters([item for _, item in candidates])
        for aim, item in candidates:
            (users, values), (pool, ranked) = raters[item], pools[strengths[:, aim, item].argmax()]
            voters = users[votes_of(values, self._scale)[aim] & self._open[users]]
            if taken[voters[pool[voters]]].mean() > _SAME_RING:
                continue
            accounts = self._likely_members(voters, item, pool) if ranked else voters[pool[voters]]
            accounts = accounts[~taken[accounts]]
            if len(accounts) >= FEWEST_ACCOUNTS:
                taken[accounts] = True
                yield (
                    accounts[np.argsort(self._ranks[accounts])],
                    self._aims(accounts, aim, item),
                    max(float(best[aim, item] * bars[aim, item]) / self._bar, 1),
                )

    def _raters(self, items: list[int]) -> dict[int, tuple[Ints, np.ndarray]]:
        """Who rated each item, and how. It takes a pass over all the ratings."""
        if not items:
            return {}
        columns = self._rows[:, items].tocsc()
        users, values = (
            np.split(part, columns.indptr[1:-1]) for part in (columns.indices.astype(np.int64), columns.data)
        )
        return dict(zip(items, zip(users, values, strict=True), strict=True))

    def _rank(self, levels: Floats) -> Floats:
        """The share of the users who are at least as suspect."""
        return np.searchsorted(self._ladder, -levels, side="right") / len(self._ladder)

    def _ranks_without(self, users: Ints, items: Ints) -> Floats:
        """Each user's rank, had they not rated that item."""
        levels = []
        for part in self._profiles.in_blocks(users):
            rows, own, items = self._rows[part], items[: len(part)], items[len(part) :]
            levels.append(self._measure(only(rows, rows.indices != np.repeat(own, lengths_of(rows))), part))
        return self._rank(np.concatenate(levels))

    def _against_top(self, share: float, bars: Floats) -> Floats:
        """The evidence against that share of the users, the most suspect.

        An item can make suspects of all who rate it, so a rater counts only if they would be among them without it.
        """
        users = np.flatnonzero((self._ranks < share) & self._open)
        rows = self._rows[users]
        evidence = self._evidence(rows, True)
        doubted = np.asarray((evidence > bars).any(axis=0))[rows.indices]
        if doubted.any():
            kept = ~doubted
            owners = np.repeat(users, lengths_of(rows))[doubted]
            kept[doubted] = self._ranks_without(owners, rows.indices[doubted]) < share
            evidence = np.minimum(evidence, self._evidence(only(rows, kept), True))
        return evidence

    def _evidence(self, rows: Rows, count_crowding: bool) -> Floats:
        """For each aim and item, the log odds that the users of these profiles share that aim."""
        own = Tally.of(rows, self._scale)
        others, evidence = self._all - own, np.zeros(own.votes.shape)
        if 0 < rows.nnz < self._rows.nnz:
            for aim, votes in enumerate(votes_of(rows.data, self._scale)):
                items = np.flatnonzero(own.votes[aim] >= FEWEST_ACCOUNTS)
                if len(items) and self._scale.graded:
                    evidence[aim, items] = agreement(own, others, aim, items, with_values(rows, votes))
                if len(items) and count_crowding:
                    evidence[aim, items] += crowding(own, others, aim, items)
        return evidence

    def _likely_members(self, voters: Ints, item: int, pool: Mask) -> Ints:
        """Ordinary voters have any rank, and a ring's crowd at the top: keep those more likely of the second kind.

        Where most of the ring meets on other items too, a voter who is on none of them is the less likely a member.
        """
        ranks = self._ranks_without(voters, np.full(len(voters), item))
        members, rated = pool[voters].astype(float), with_values(self._rows[voters])
        haunts = members @ rated >= np.maximum(_HAUNT_ACCOUNTS, _HAUNT_SHARE * self._all.rated)
        apart = rated @ haunts.astype(np.float32) <= 1
        for _ in range(8):
            typical = max(float(np.average(ranks, weights=members)), 0.02)
            density = members.sum() * np.exp(-ranks / typical) / typical
            density[apart] *= (members @ apart + 0.5) / (members.sum() + 1)
            members = density / (density + max(len(voters) - members.sum(), 0.5))
        return voters[members > 0.5]

    def _aims(self, accounts: Ints, aim: int, item: int) -> list[tuple[int, int]]:
        """The aim and item that gave the ring away, then the others that most of its accounts share."""
        evidence = self._evidence(self._rows[accounts], True)
        evidence[Tally.of(self._rows[accounts], self._scale).votes < _MOST * len(accounts)] = 0
        aims = {item: aim}
        for other_aim, other in _above(evidence, self._bar / 2):
            aims.setdefault(other, other_aim)
        return [(aim, item) for item, aim in aims.items()][:_TARGETS]

    def _target(self, accounts: Ints, aim: int, item: int, raters: Ints, values: np.ndarray) -> Target:
        theirs = np.isin(raters, accounts)
        name, counts = self._profiles.items.names[item], (int(theirs.sum()), int((~theirs).sum()))
        return Target(name, "bury" if AIMS[aim] < 0 else "push", *counts, _mean(values), _mean(values[~theirs]))


def _most_moved(targets: list[Target]) -> list[Target]:
    def moved(target: Target) -> float:
        if target.rating is None:
            return target.ring_ratings / (target.other_ratings + 1)
        return 0.0 if target.rating_without is None else abs(target.rating - target.rating_without)

    return sorted(targets, key=moved, reverse=True)


def _above(table: Floats, least: float) -> list[tuple[int, int]]:
    """The cells that pass, the highest first."""
    rows, columns = np.nonzero(table > least)
    order = np.argsort(-table[rows, columns], kind="stable")
    return list(zip(rows[order].tolist(), columns[order].tolist(), strict=True))


def _mean(values: np.ndarray) -> float | None:
    given = values[~np.isnan(values)]
    return float(f"{given.mean(dtype=np.float64):.5g}") if len(given) else None
