"""The rater model's schedule: looks at growing profiles, and reviews of the whole feed at fixed counts of ratings."""

import time
from collections.abc import Iterator

import msgspec
import numpy as np
import pyarrow as pa

from stream_outliers.features.records import Floats, Ints
from stream_outliers.raters.accounts import Accounts
from stream_outliers.raters.alarms import CLASSES, class_of, scores_of, thresholds
from stream_outliers.raters.cases import Case, Turn, by_account, follow
from stream_outliers.raters.looks import Looks
from stream_outliers.raters.norms import Norms, level_of, proof_of
from stream_outliers.raters.profiles import Profiles, Rows, Stored, lengths_of
from stream_outliers.raters.rings import RingSearch
from stream_outliers.raters.settings import RaterSettings
from stream_outliers.raters.taste import cliques
from stream_outliers.raters.views import FOLDS, Views
from stream_outliers.storage import seal, unseal

WARMUP_USERS, FEWEST_USERS = 50, 20
_LOOKS = np.unique(np.ceil(2.4 * 1.25 ** np.arange(1, 120) - 1e-9)).astype(np.int64)  # 3, 4, 5, 6, 8, 10, 12, 15, ...
_LEAST_REVIEW, _REVIEW_GROWTH, _REFIT_GROWTH, _REFIT_REVIEWS = 500, 0.04, 0.15, 16
_SAMPLE_RATINGS, _NORM_USERS, _ENOUGH_TRUSTED = 2**20, 4000, 100
_RATING_BYTES, _USER_BYTES, _ITEM_BYTES = 8, 60, 416


class State(msgspec.Struct):
    profiles: Stored = msgspec.field(default_factory=Stored)
    views: Views | None = None
    norms: Norms | None = None
    accounts: Accounts = msgspec.field(default_factory=Accounts.empty)
    cases: list[Case] = []
    ratings: int = 0
    looks: int = 0
    next_review: int = 0
    fitted_at: int = 0
    fits: int = 0
    thresholds: np.ndarray = msgspec.field(default_factory=lambda: np.zeros(CLASSES))
    frozen: bool = False


class Watch:
    def __init__(self, settings: RaterSettings, rate: float, seed: int, budget: int, data: bytes | None = None) -> None:
        self.state = State() if data is None else unseal(data, State, kind=b"RATE", version=1)
        self.profiles, self.state.profiles = Profiles(self.state.profiles), Stored()
        self.forgotten, self.fit_seconds = 0, 0.0
        self._settings, self._rate, self._seed, self._budget = settings, rate, seed, budget
        self._trusted = set(map(str, settings.trusted))
        self._mark_trusted(0)
        self._cases = by_account(self.state.cases)

    @property
    def accounts(self) -> Accounts:
        return self.state.accounts.take(slice(len(self.profiles.users)))

    def to_bytes(self) -> bytes:
        state = msgspec.structs.replace(self.state, profiles=self.profiles.stored(), accounts=self.accounts)
        return seal(state, kind=b"RATE", version=1)

    def size(self) -> int:
        users, items = self.profiles.users, self.profiles.items
        ratings = _RATING_BYTES * int(self.profiles.settled.nnz)
        return ratings + _USER_BYTES * len(users) + users.bytes + _ITEM_BYTES * len(items) + items.bytes

    def process(self, table: pa.Table, times: Floats) -> Iterator[Looks]:
        state, start = self.state, 0
        while start < len(table):
            if state.ratings >= state.next_review:
                step = max(_LEAST_REVIEW, int(_REVIEW_GROWTH * self.profiles.settled.nnz))
                state.next_review = state.ratings + min(step, self._settings.review_ratings)
            stop = min(len(table), start + state.next_review - state.ratings)
            yield from self._take(table[start:stop], start)
            if state.ratings >= state.next_review:
                yield from self.review(stop - 1, float(times[stop - 1]))
            start = stop

    def review(self, cause: int, now: float, *, last: bool = False) -> Iterator[Looks]:
        """Refits if that is due, and searches for rings.

        A refit judges every user again, since what others have rated since then changes the case, and gives a look
        at those who are more suspect than ever. The `last` review gives a look at all.
        """
        state, first = self.state, self.state.views is None
        self.profiles.settle()
        self._forget()
        present = np.flatnonzero(lengths_of(self.profiles.settled))
        enough = len(present) >= (FEWEST_USERS if last or not first else WARMUP_USERS)
        if first and not enough:
            return
        if refit := first or (enough and not state.frozen and (last or self._refit_is_due())):
            self._refit(present)
        accounts, before = self.accounts, self.accounts.ring > 0
        due = np.zeros(len(before), bool)
        for users in self.profiles.in_blocks(present) if refit or last else ():
            rows, highest = self.profiles.settled[users], np.fmax.reduce(accounts.peaks[users], axis=1)
            _, proofs = self._note(users, lengths_of(rows), self._evidence(rows, users))
            due[users] = last | ~(proofs <= highest)
        turns = self._search()
        if not state.frozen or first:
            self._calibrate()
        due |= (accounts.ring > 0) & ~before
        turns += [Turn(case, "end_of_input") for case in state.cases] if last else []
        # A turn is reported at a verdict on the ring's first account, whose row also tells rings apart.
        leaders = [self.profiles.users.codes[turn.case.accounts[0]] for turn in turns]
        due[leaders] = True
        users = np.flatnonzero(due)
        for turn, place in zip(turns, np.searchsorted(users, leaders).tolist(), strict=True):
            turn.row = state.looks + place
            if turn.reason is None:
                turn.case.row, turn.case.time = turn.row, now
        for part in self.profiles.in_blocks(users) if len(users) else ():
            looks = self._look(self.profiles.settled[part], part, np.full(len(part), cause))
            looks.turns, turns = turns, []
            yield looks

    def accept(self) -> None:
        """The accounts of the open rings are not put in a ring again."""
        accounts = self.accounts
        accounts.cleared |= accounts.ring > 0
        accounts.ring[:], self.state.cases, self._cases = 0, [], {}

    def _mark_trusted(self, start: int) -> None:
        self.accounts.trusted[start:] = list(map(self._trusted.__contains__, self.profiles.users.names[start:]))

    def _take(self, table: pa.Table, offset: int) -> Iterator[Looks]:
        state, known, logged = self.state, len(self.profiles.users), self.profiles.unsettled
        users = self.profiles.append(table)
        state.accounts.make_room(len(self.profiles.users))
        accounts = self.accounts
        accounts.fold[known:] = np.arange(known, len(accounts.fold)) % FOLDS
        self._mark_trusted(known)
        order = np.argsort(users, kind="stable")
        events = np.empty_like(users)
        events[order] = np.arange(1, len(users) + 1) - np.searchsorted(users[order], users[order])
        events += accounts.events[users]
        np.maximum.at(accounts.events, users, events)
        np.maximum.at(accounts.last_seen, users, state.ratings + np.arange(len(users)))
        state.ratings += len(users)
        due = np.flatnonzero(_LOOKS[np.searchsorted(_LOOKS, events)] == events)
        if state.views is not None and len(due):
            yield self._look(self.profiles.as_of(users[due], logged + due + 1), users[due], offset + due)

    def _look(self, rows: Rows, users: Ints, causes: Ints) -> Looks:
        state, accounts, lengths = self.state, self.accounts, lengths_of(rows)
        assert state.views is not None and state.norms is not None
        measured = state.views.measure(rows, accounts.fold[users])
        evidence = state.norms.evidence(measured, lengths)
        scores = scores_of(*self._note(users, lengths, evidence), state.thresholds[class_of(lengths)])
        accounts.flagged[users[scores > 1]] = True
        scores += accounts.ring[users]
        names = [self.profiles.users.names[user] for user in users.tolist()]
        state.looks += len(users)
        return Looks(causes, names, scores, state.fits, measured, state.norms.usual(lengths), evidence, self._cases)

    def _note(self, users: Ints, lengths: Ints, evidence: Floats) -> tuple[np.ndarray, np.ndarray]:
        levels, proofs = level_of(evidence, lengths), proof_of(evidence, lengths)
        distinct, last = np.unique(users[::-1], return_index=True)
        self.accounts.level[distinct] = levels[::-1][last]
        np.fmax.at(self.accounts.peaks, (users, class_of(lengths)), proofs)
        return levels, proofs

    def _evidence(self, rows: Rows, users: Ints) -> Floats:
        views, norms = self.state.views, self.state.norms
        assert views is not None and norms is not None
        return norms.evidence(views.measure(rows, self.accounts.fold[users]), lengths_of(rows))

    def _levels(self, rows: Rows, users: Ints) -> Floats:
        return level_of(self._evidence(rows, users), lengths_of(rows))

    def _refit_is_due(self) -> bool:
        step = min(_REFIT_GROWTH * self.profiles.settled.nnz, _REFIT_REVIEWS * self._settings.review_ratings)
        return bool(self.state.ratings >= self.state.fitted_at + step)

    def _refit(self, present: Ints) -> None:
        state, accounts, rows, started = self.state, self.accounts, self.profiles.settled, time.process_time()
        rng, honest = np.random.default_rng([self._seed, state.fits]), accounts.ring == 0
        shuffled = rng.permutation(present)
        count = np.searchsorted(np.cumsum(lengths_of(rows)[shuffled]), _SAMPLE_RATINGS)
        sample = np.sort(shuffled[: max(int(count), WARMUP_USERS)])
        state.views = Views.fit(rows, accounts.fold, sample, honest, accounts.trusted, [self._seed, state.fits, 1])
        models = self._exemplars(shuffled)[:_NORM_USERS]
        state.norms = Norms.fit(state.views, rows[models], accounts.fold[models])
        accounts.clique[sample] = cliques(rows[sample], rng)
        state.fits, state.fitted_at = state.fits + 1, state.ratings
        self.fit_seconds += time.process_time() - started

    def _exemplars(self, users: Ints) -> Ints:
        """Those who show what is normal: the trusted if there are enough, or else all outside the rings."""
        trusted, honest = users[self.accounts.trusted[users]], users[self.accounts.ring[users] == 0]
        return trusted if len(trusted) >= _ENOUGH_TRUSTED else honest if len(honest) else users

    def _search(self) -> list[Turn]:
        state, accounts = self.state, self.accounts
        assert state.views is not None
        levels = np.where(accounts.trusted | accounts.cleared, -np.inf, accounts.level)
        search = RingSearch(self.profiles, state.views.scale, levels, self._levels, self._settings.ring_evidence)
        rings = search.find(accounts.clique, [target for case in state.cases for target in case.targets])
        accounts.ring[:] = 0
        for ring in rings:
            accounts.ring[ring.accounts] = ring.strength
        state.cases, turns = follow(state.cases, rings, self.profiles.users)
        self._cases = by_account(state.cases)
        return turns

    def _calibrate(self) -> None:
        accounts = self.accounts
        judged = self._exemplars(np.flatnonzero(~np.isnan(accounts.peaks).all(axis=1)))
        if len(judged):
            flagged = int(np.count_nonzero(accounts.flagged[judged]))
            self.state.thresholds = thresholds(accounts.peaks[judged], self._rate, flagged)

    def _forget(self) -> None:
        """Over the byte budget, the users who have been away longest go, unless they are trusted or in a ring."""
        while (size := self.size()) > self._budget:
            accounts = self.accounts
            costs = _RATING_BYTES * lengths_of(self.profiles.settled) + _USER_BYTES
            order = np.lexsort((accounts.last_seen, accounts.trusted))
            order = order[accounts.ring[order] == 0]
            gone = order[: 1 + np.searchsorted(np.cumsum(costs[order]), costs.sum() * (1 - 0.9 * self._budget / size))]
            if not len(gone):
                return
            kept = np.delete(np.arange(len(costs)), gone)
            self.state.accounts, items = accounts.take(kept), self.profiles.keep(kept)
            if self.state.views is not None:
                self.state.views.keep(items)
            self.forgotten += len(gone)
