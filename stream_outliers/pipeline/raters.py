"""The rater model, in the shape that the pipeline drives."""

import math
from bisect import bisect_right
from collections import Counter
from dataclasses import replace
from itertools import accumulate, chain

import msgspec
import numpy as np

from stream_outliers.detector.options import Options
from stream_outliers.detector.verdicts import Contribution, Status, Verdicts
from stream_outliers.errors import UserError
from stream_outliers.features.records import Produced, Records
from stream_outliers.features.stage import Stage
from stream_outliers.pipeline.episodes import Change, Episode
from stream_outliers.pipeline.model import Judged, Order
from stream_outliers.raters.cases import Case, Turn
from stream_outliers.raters.profiles import WITHDRAWN
from stream_outliers.raters.settings import RaterSettings
from stream_outliers.raters.taste import RANK
from stream_outliers.raters.watch import FEWEST_USERS, WARMUP_USERS, Watch

_NAME_BYTES = 200_000  # of a ring's accounts in one event, which must fit in a Kafka record


class RatingStage(Stage):
    """Passes ratings on. After a silence it sends one row whose value is its length, to ask for a review."""

    def __init__(self, settings: RaterSettings, state: bytes | None) -> None:
        self._quiet, self._waiting = settings.review_quiet_seconds, state == b"1"

    @property
    def patience(self) -> float:  # type: ignore[override]
        return self._quiet if self._waiting else math.inf

    def process(self, records: Records) -> Produced:
        assert records.table is not None
        self._waiting, values = True, np.asarray(records.table["rating"])
        likes, withdrawals = int(np.isnan(values).sum()), int((values == WITHDRAWN).sum())
        return Produced([records], counts=Counter(ratings=len(records), likes=likes, withdrawals=withdrawals))

    def idle(self, seconds: float, at: Records) -> Produced:
        self._waiting = False
        return Produced([replace(at, values=np.array([[seconds]]))])

    def to_bytes(self) -> bytes:
        return b"1" if self._waiting else b"0"


class RaterModel:
    def __init__(self, settings: RaterSettings, options: Options, budget: int, state: bytes | None) -> None:
        self._watch = Watch(settings, options.false_alarm_rate, options.seed, budget, state)
        self._labels: dict[str, float] = {}  # for `scan --label`, which grades each user's last verdict

    def process(self, vectors: Records) -> Judged:
        assert vectors.stamps is not None
        watch, first_row = self._watch, self._watch.state.looks
        last = vectors.values is not None and math.isinf(vectors.values[0, 0])
        if vectors.table is None:
            batches = list(watch.review(0, float(vectors.stamps[0]), last=last))
        else:
            batches = list(watch.process(vectors.table, vectors.stamps))
            if vectors.labels is not None:
                known = np.flatnonzero(~np.isnan(vectors.labels))
                self._labels.update(
                    zip(vectors.table["user"].take(known).to_pylist(), vectors.labels[known], strict=True)
                )
        users = list(chain.from_iterable(looks.users for looks in batches))
        causes = np.concatenate([np.zeros(0, np.int64), *(looks.causes for looks in batches)])
        judged = replace(vectors, table=None, values=None, labels=None, derived=True).take(causes)
        if last and self._labels:
            judged.labels = np.array([self._labels.get(user, np.nan) for user in users])
        starts = [0, *accumulate(len(looks.users) for looks in batches)]

        def explain(index: int) -> list[Contribution]:
            batch = bisect_right(starts, index) - 1
            looks, index = batches[batch], index - starts[batch]
            case = looks.cases.get(looks.users[index])
            return _aims(case) if case else looks.explain(index)

        scores = np.concatenate([np.zeros(0), *(looks.scores for looks in batches)])
        models = np.repeat(np.array([looks.model for looks in batches], np.int64), np.diff(starts))
        verdicts = Verdicts(scores, np.zeros(len(scores), bool), models, first_row, [], explain)
        changes = [_change(turn, first_row, judged) for looks in batches for turn in looks.turns]
        counts, watch.forgotten = Counter(forgotten_users=watch.forgotten), 0
        return Judged(judged, verdicts, users.__getitem__, changes, counts)

    def judge(self, runs: list[Records]) -> Judged:
        users = len(self._watch.profiles.users)
        raise UserError(f"raters are judged against each other, which takes {FEWEST_USERS}, and there are {users}")

    def obey(self, order: Order) -> None:
        if order == "rollback":
            raise UserError("the rater model keeps no earlier state; rings are left out of its fits in any case")
        if order == "accept":
            self._watch.accept()
        else:
            self._watch.state.frozen = order == "freeze"

    def status(self) -> Status:
        watch, state = self._watch, self._watch.state
        return Status(
            rows=state.looks,
            features=len(watch.profiles.items),
            warmup=1.0 if state.fits else min(len(watch.profiles.users) / WARMUP_USERS, 0.99),
            model=state.fits,
            model_age=state.ratings - state.fitted_at,
            rank=RANK if state.fits else 0,
            low_rank=True,
            spectrum=[],
            threshold=math.exp(state.thresholds.min()),
            drift=0.0,
            frozen=state.frozen,
            refits=state.fits,
            refit_failures=0,
            refit_seconds=watch.fit_seconds,
            state_bytes=watch.size(),
        )

    def to_bytes(self) -> bytes:
        return self._watch.to_bytes()


def _aims(case: Case) -> list[Contribution]:
    """Each target's mean rating and what it would be without the ring; for likes, their counts."""
    parts = []
    for target in case.targets:
        counts = target.ring_ratings + target.other_ratings, target.other_ratings
        observed, expected = counts if target.rating is None else (target.rating, target.rating_without)
        expected = math.nan if expected is None else expected
        parts.append(Contribution(f"item {target.item}", observed, expected, 1 / len(case.targets)))
    return parts


def _change(turn: Turn, first_row: int, judged: Records) -> Change:
    assert judged.stamps is not None
    case, index = turn.case, turn.row - first_row
    now = float(judged.stamps[index])
    shown = bisect_right(list(accumulate(len(msgspec.json.encode(name)) for name in case.accounts)), _NAME_BYTES)
    details: dict[str, object] = {
        "direction": case.targets[0].direction,
        "targets": msgspec.to_builtins(case.targets),
        "accounts": case.accounts[:shown],
    }
    aims = _aims(case)
    shares, worst = {aim.feature: aim.share for aim in aims}, {aim.feature: (aim.share, aim) for aim in aims}
    episode = Episode(
        case.row, case.time, turn.row, now, case.strength, turn.row, len(case.accounts), shares, worst, 1, details
    )
    return Change(index, "closed" if turn.reason else "open", episode, turn.reason)
