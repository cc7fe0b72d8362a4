"""Merges flags into incidents.

False flags come at a known rate, so the gaps between them have a known law, and their scores lie near 1. Each flag
adds the log likelihood ratio of its gap and of its score to a cumulative sum (Page's CUSUM), and an episode opens
when the sum passes a bar. A false flag gets that far with probability below exp(-bar). The bar grows with the log of
the rows seen, so a fast stream needs a few more flags than a slow one, and neither needs a clock.
"""

import copy
import math
from collections.abc import Callable, Iterable
from typing import Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_outliers.detector.verdicts import Contribution, Verdicts
from stream_outliers.features.records import Floats
from stream_outliers.features.stage import Explanation
from stream_outliers.pipeline.settings import EpisodeSettings

_EXPLAIN_EVERY = 32  # after that many flags, as explanations cost far more than flags
_FEATURES_KEPT, _FEATURES_SHOWN = 50, 10
_CHIEF_SUBJECTS, _SUBJECTS_KEPT = 2, 64
_LEAP = 1.5  # times the score of the flag before
_LARGE_SCORE = 20.0  # a larger one adds no more evidence, so that one wild row never pages
_SIZE_POWER = 1.6
# The mean of min(score, _LARGE_SCORE) ** _SIZE_POWER if false scores pass s with probability s ** -2.
_SIZE_MEAN = (2 - _SIZE_POWER * _LARGE_SCORE ** (_SIZE_POWER - 2)) / (2 - _SIZE_POWER)


class Episode(msgspec.Struct):
    """A cluster of flags. Rows are the model's; times are NaN where there are none."""

    start_row: int
    start_time: float
    end_row: int = 0
    end_time: float = math.nan
    peak: float = 0.0
    peak_row: int = 0
    count: int = 0
    shares: dict[str, float] = {}  # summed over the flags that were explained
    worst: dict[str, tuple[float, Contribution]] = {}
    explained: float = 0.0  # the weight of those flags
    details: dict[str, object] | None = None

    @property
    def features(self) -> list[Contribution]:
        """By mean share, each with the values of the row where it was most at fault."""
        return [
            msgspec.structs.replace(self.worst[name][1], share=self.shares[name] / self.explained)
            for name in self._ranked()[:_FEATURES_SHOWN]
        ]

    def add(self, row: int, time: float, score: float, explain: Callable[[], Explanation]) -> None:
        flag = Episode(row, time, row, time, score, row, 1)
        if self.count < _EXPLAIN_EVERY or self.count % _EXPLAIN_EVERY == 0 or score > self.peak:
            explanation = explain()
            weight = min(score, _LARGE_SCORE)  # a faint flag must not dilute the names of a clear one
            flag.shares = {part.feature: part.share * weight for part in explanation.features}
            flag.worst = {part.feature: (part.share * score, part) for part in explanation.features}
            flag.explained, flag.details = weight, explanation.details
        self.absorb(flag)

    def absorb(self, later: "Episode") -> None:
        self.end_row, self.end_time = later.end_row, later.end_time
        self.count += later.count
        self.explained += later.explained
        if later.peak > self.peak:
            self.peak, self.peak_row, self.details = later.peak, later.peak_row, later.details
        for name, share in later.shares.items():
            self.shares[name] = self.shares.get(name, 0.0) + share
            if name not in self.worst or later.worst[name][0] > self.worst[name][0]:
                self.worst[name] = later.worst[name]
        if len(self.shares) > _FEATURES_KEPT:
            for name in self._ranked()[_FEATURES_KEPT:]:
                del self.shares[name], self.worst[name]

    def _ranked(self) -> list[str]:
        return sorted(self.shares, key=lambda name: -self.shares[name])


class Change(msgspec.Struct, frozen=True):
    """An episode opened or closed at row `index` of the batch."""

    index: int
    state: Literal["open", "closed"]
    episode: Episode
    reason: str | None = None


class EpisodeState(msgspec.Struct):
    evidence: float = 0.0
    last_flag: int | None = None
    suspect: Episode | None = None  # flags that have not yet passed the bar
    open: Episode | None = None
    holding: bool = False  # the evidence has stayed high since the open episode's last flag
    subjects: tuple[str, ...] | None = None  # of the open episode, and of those that it superseded
    newcomers: tuple[str, ...] = ()  # subjects of the last flag that may be behind another incident
    last_score: float = 0.0


class Episodes:
    """Feed it every batch of one model's verdicts. The changes do not depend on how the batches are cut."""

    def __init__(self, settings: EpisodeSettings, false_alarm_rate: float, state: EpisodeState | None = None) -> None:
        self.state = state or EpisodeState()
        self._settings, self._rate = settings, false_alarm_rate
        # Allow for a detector that flags up to twice its target.
        self._chance = min(2 * false_alarm_rate, false_alarm_rate + 0.05)
        self._tilt = 1 + 1 / math.log(self._chance)  # the most telling, for flags in a row

    def update(
        self,
        verdicts: Verdicts,
        times: Floats | None = None,
        *,
        stamps: Floats | None = None,
        flagged: NDArray[np.bool_] | None = None,
        explain: Callable[[int], Explanation] | None = None,
        silences: Iterable[int] = (),
    ) -> list[Change]:
        """`stamps` date an episode where `times` are missing, and decide nothing. `flagged` and `explain` stand in
        for the verdicts' own. `silences` are the rows that came after a long one.
        """
        flags = (verdicts.outlier if flagged is None else flagged).nonzero()[0].tolist()
        # At one row: a silence came before it, and a rebaseline after its flag.
        steps = [(index, 0, "silence") for index in silences] + [(index, 1, "") for index in flags]
        steps += [(notice.index, 2, "rebaseline") for notice in verdicts.notices if notice.kind == "rebaseline"]
        if not steps and self.state.open is None:
            return []
        times = np.full(len(verdicts), np.nan) if times is None else times
        stamps = times if stamps is None else stamps
        explain = explain or (lambda index: Explanation(verdicts.explain(index)))
        changes, searched = [], 0
        for index, _, reason in sorted(steps):
            changes += self._close_if_quiet(verdicts.first_row, times, searched, index)
            searched = index
            if reason:
                changes += self.close(index, reason)
            else:
                changes += self._flag(verdicts, index, float(stamps[index]), explain)
        return changes + self._close_if_quiet(verdicts.first_row, times, searched, len(verdicts))

    def close(self, index: int, reason: str) -> list[Change]:
        episode, self.state = self.state.open, EpisodeState()
        return [] if episode is None else [Change(index, "closed", episode, reason)]

    def _flag(self, verdicts: Verdicts, index: int, time: float, explain: Callable[[int], Explanation]) -> list[Change]:
        state, row, score = self.state, verdicts.first_row + index, float(verdicts.score[index])
        gap = math.inf if state.last_flag is None else row - state.last_flag
        state.last_flag = row
        closeness = -self._tilt * math.log(1 - (1 - self._chance) ** gap) + math.log(1 - self._tilt)
        size = math.log(0.5 + 0.5 * min(score, _LARGE_SCORE) ** _SIZE_POWER / _SIZE_MEAN)
        weight = verdicts.weights.get(index, 1.0)
        carried = state.evidence + min(closeness, weight * closeness)
        # The last is a gap that is common between false flags.
        if carried <= 0 or gap > (self._settings.longest_gap_rows or math.inf) or gap * self._chance > 0.5:
            carried = 0.0
        if not carried or (closeness < 0 and gap > self._settings.quiet_rows):
            state.suspect = None  # an earlier, lone flag does not date the incident
        bar = self._settings.evidence + math.log(max(10.0, self._rate * row))
        state.evidence = min(max(carried + weight * size, 0.0), bar)
        state.holding = state.evidence >= (bar / 2 if state.holding else bar)
        return self._gather(index, row, time, score, lambda: explain(index))

    def _gather(
        self, index: int, row: int, time: float, score: float, explain: Callable[[], Explanation]
    ) -> list[Change]:
        """The flag joins the open episode, opens one, or waits in the suspect for the next flag to tell."""
        state = self.state
        another = state.subjects is not None and self._is_another(explain().subjects or (), score)
        if state.open and state.suspect and state.holding and not another:
            state.open.absorb(state.suspect)
            state.suspect = None
        joins = state.holding and (another or not state.newcomers)
        cluster = state.suspect or (state.open if joins and not another else None) or Episode(row, time)
        cluster.add(row, time, score, explain)
        state.suspect, state.last_score = None if joins else cluster, score
        if not joins or cluster is state.open:
            return []
        ended = [Change(index, "closed", state.open, "superseded")] if state.open else []
        state.open, state.newcomers = cluster, ()
        if (subjects := explain().subjects) is not None:
            state.subjects = (*(state.subjects or ()), *subjects)[-_SUBJECTS_KEPT:]
        return [*ended, Change(index, "open", copy.deepcopy(cluster))]

    def _is_another(self, subjects: tuple[str, ...], score: float) -> bool:
        """Whether two flags running have had the same new subject. A scanner's next victim is no new incident, so
        beside a known subject the score must leap too.
        """
        state, chief = self.state, subjects[:_CHIEF_SUBJECTS]
        new = tuple(subject for subject in chief if subject not in (state.subjects or ()))
        again = not set(new).isdisjoint(state.newcomers)
        state.newcomers = new if again or new == chief or score > _LEAP * state.last_score else ()
        return again

    def _close_if_quiet(self, first_row: int, times: Floats, start: int, stop: int) -> list[Change]:
        episode, least = self.state.open, self._settings.quiet_rows
        if episode is None:
            return []
        # A long or a patchy incident must stay quiet for longer, so that it pages once.
        length = episode.end_row - episode.start_row + 1
        rows = max(least, min(length // 2, 10 * least), 10 * length // episode.count)
        rows = min(rows, self._settings.longest_gap_rows or rows)
        start = max(start, episode.end_row + rows - first_row)
        if start >= stop:
            return []
        quiet = ~(np.abs(times[start:stop] - episode.end_time) < self._settings.quiet_seconds)
        return self.close(start + int(quiet.argmax()), "quiet") if quiet.any() else []
