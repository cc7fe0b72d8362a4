"""Turns one model's verdicts into events: alert rules, the cap, episodes, notices and silences."""

import math
from collections import Counter
from collections.abc import Callable

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_outliers.features.records import Ints, Records
from stream_outliers.features.stage import Explanation, Stage
from stream_outliers.formats.events import EpisodeEvent, NoticeEvent, VectorEvent, event_time
from stream_outliers.pipeline.alerts import Allowance, worth_alerting
from stream_outliers.pipeline.episodes import Change, Episodes, EpisodeState
from stream_outliers.pipeline.model import Judged
from stream_outliers.pipeline.output import Scored
from stream_outliers.pipeline.report import Place, Report, culprits, finite, place, stamp
from stream_outliers.pipeline.settings import PipelineSettings

_SILENT_STEPS = 10  # hourly rows are not silent after 15 minutes


class AnnouncerState(msgspec.Struct):
    episodes: EpisodeState = msgspec.field(default_factory=EpisodeState)
    allowance: Allowance = msgspec.field(default_factory=Allowance)
    open: dict[int, EpisodeEvent] = {}  # by first row
    rows: int = 0
    # Of the last vector: its time, the log's clock, and the step that the clock took from the one before.
    time: float = math.nan
    age: int | None = None
    step: int = 0


class Announcer:
    def __init__(self, key: str, settings: PipelineSettings, state: AnnouncerState, *, every_row: bool) -> None:
        self.state = state
        self._key, self._settings, self._every_row = key, settings, every_row
        self._episodes = Episodes(settings.episodes, settings.detector.false_alarm_rate, state.episodes)
        self._silence = round(settings.episodes.silence_seconds * 1000)

    def announce(self, judged: Judged, stage: Stage, report: Report) -> None:
        vectors, verdicts = judged.vectors, judged.verdicts
        if not len(vectors):
            return
        assert vectors.stamps is not None and vectors.ages is not None
        explained: dict[int, Explanation] = {}

        def explain(index: int) -> Explanation:
            if index not in explained:
                explained[index] = stage.explain(vectors, index, verdicts.explain(index))
            return explained[index]

        flagged = self._count_and_mute(judged, explain, report.output.counts)
        report.output.scored.append(
            Scored(
                self._key, verdicts.first_row, vectors.offsets, vectors.stamps, verdicts.score, flagged, vectors.labels
            )
        )
        self._vector_events(judged, flagged, explain, report)
        self._notices(judged, report)
        changes, silences = judged.changes, {}
        if changes is None:
            silences = self._silences(vectors) if self.state.open or flagged.any() else {}
            changes = self._episodes.update(
                verdicts, vectors.times, stamps=vectors.stamps, flagged=flagged, explain=explain, silences=silences
            )
        for change in changes:
            row = verdicts.first_row + change.index
            time, age = stamp(vectors, change.index), None
            if change.reason == "silence" and change.index in silences:
                time, age = silences[change.index]
            at = place(vectors, change.index) if age is None else (age, -1, -1)
            self._episode_event(change, self._name(report, vectors, change.index, row), time, at, row, report)
        self._remember(vectors.ages, stamp(vectors, -1), verdicts.first_row + len(vectors))

    def silent_at(self) -> float:
        """The reading of the log's clock at which the open episode closes for want of vectors."""
        if self._episodes.state.open is None or self.state.age is None:
            return math.inf
        return self.state.age + max(self._silence, _SILENT_STEPS * self.state.step)

    def close_if_silent(self, age: int, report: Report) -> bool:
        due = self.silent_at()
        if age >= due and self.state.age is not None:
            self.close("silence", self.state.time + (due - self.state.age) / 1000, (int(due), -1, -1), report)
        return age >= due

    def close(self, reason: str, time: float, at: Place, report: Report) -> None:
        for change in self._episodes.close(0, reason):
            self._episode_event(change, "", time, at, self.state.rows, report)
        for opening in self.state.open.values():  # those that the model found by itself
            closing = {"id": f"{opening.episode}/closed", "time": event_time(time), "state": "closed", "reason": reason}
            report.add(msgspec.structs.replace(opening, **closing), at, self.state.rows, 2)
        self.state.open.clear()
        self.state.episodes = self._episodes.state

    def _count_and_mute(
        self, judged: Judged, explain: Callable[[int], Explanation], counts: Counter[str]
    ) -> NDArray[np.bool_]:
        verdicts, rules = judged.verdicts, self._settings.alerts.rules
        flagged = verdicts.outlier
        warming = int(np.count_nonzero(verdicts.warming))
        counts["vectors"] += len(verdicts)
        counts["outliers"] += int(np.count_nonzero(flagged))
        counts["warming_vectors"] += warming
        counts["unscored_vectors"] += int(np.count_nonzero(np.isnan(verdicts.score))) - warming
        for index in flagged.nonzero()[0].tolist() if rules else ():
            if not worth_alerting(explain(index).features, rules):
                flagged[index] = False
                counts["muted_outliers"] += 1
        return flagged

    def _vector_events(
        self, judged: Judged, flagged: NDArray[np.bool_], explain: Callable[[int], Explanation], report: Report
    ) -> None:
        vectors, verdicts = judged.vectors, judged.verdicts
        for index in range(len(vectors)) if self._every_row else flagged.nonzero()[0].tolist():
            at, time, row = place(vectors, index), stamp(vectors, index), verdicts.first_row + index
            if not (self._every_row or self.state.allowance.spend(time, self._settings.alerts)):
                report.output.counts["capped_events"] += 1
                continue
            outlier = bool(flagged[index])
            event = VectorEvent(
                id=self._name(report, vectors, index, row),
                time=event_time(time),
                key=judged.subject(index) if judged.subject else self._key,
                row=row,
                score=finite(verdicts.score[index]),
                outlier=outlier,
                model=int(verdicts.model[index]),
                features=culprits(explain(index).features) if outlier else [],
            )
            report.add(event, at, row)

    def _notices(self, judged: Judged, report: Report) -> None:
        seen: Counter[str] = Counter()
        for notice in judged.verdicts.notices:
            row = judged.verdicts.first_row + notice.index
            name = f"{self._name(report, judged.vectors, notice.index, row)}/{notice.kind}"
            seen[name] += 1
            time = event_time(stamp(judged.vectors, notice.index))
            event = NoticeEvent(f"{name}/{seen[name]}", time, self._key, notice.kind, row, notice.message)
            report.add(event, place(judged.vectors, notice.index), row, 1)
            report.output.counts["rebaselines"] += notice.kind == "rebaseline"

    def _episode_event(self, change: Change, name: str, time: float, at: Place, row: int, report: Report) -> None:
        episode = change.episode
        opening = self.state.open.pop(episode.start_row, None)
        if opening is None and change.state == "closed":
            return
        name = opening.episode if opening else f"{name}/episode/{episode.start_row}"
        event = EpisodeEvent(
            id=f"{name}/{change.state}",
            time=event_time(time),
            key=self._key,
            episode=name,
            state=change.state,
            start=event_time(episode.start_time),
            start_row=episode.start_row,
            end=event_time(episode.end_time),
            end_row=episode.end_row,
            peak=episode.peak,
            peak_row=episode.peak_row,
            count=episode.count,
            features=culprits(episode.features),
            reason=change.reason,
            details=episode.details,
        )
        if change.state == "open":
            self.state.open[episode.start_row] = event
            report.output.counts["episodes"] += 1
        report.add(event, at, row, 2)

    def _silences(self, vectors: Records) -> dict[int, tuple[float, int]]:
        """For each vector that came after a silence, the time and the log's clock when that silence was long enough."""
        assert vectors.ages is not None
        state = self.state
        ages = np.concatenate([[vectors.ages[0] if state.age is None else state.age], vectors.ages])
        steps = np.diff(ages)
        allowed = np.maximum(self._silence, _SILENT_STEPS * np.concatenate([[state.step], steps[:-1]]))
        return {
            i: ((stamp(vectors, i - 1) if i else state.time) + int(allowed[i]) / 1000, int(ages[i] + allowed[i]))
            for i in np.flatnonzero(steps >= allowed).tolist()
        }

    def _remember(self, ages: Ints, time: float, rows: int) -> None:
        state, last = self.state, int(ages[-1])
        before = int(ages[-2]) if len(ages) > 1 else state.age
        state.step = 0 if before is None else last - before
        state.age, state.time, state.rows, state.episodes = last, time, rows, self._episodes.state

    def _name(self, report: Report, vectors: Records, index: int, row: int) -> str:
        name = report.name(vectors, index)
        return f"{name}/{self._key}/{row}" if vectors.derived else name
