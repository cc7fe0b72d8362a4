"""The detector's whole state, and how it moves. It learns only where blocks end, at rows that the stream fixes."""

import math
from concurrent.futures import Executor

import msgspec
import numpy as np

from stream_outliers.detector.columns import Columns
from stream_outliers.detector.evidence import Evidence
from stream_outliers.detector.incidents import Incidents
from stream_outliers.detector.limits import EVIDENCE, OWN, Limits
from stream_outliers.detector.lineage import Lineage
from stream_outliers.detector.memory import Capacity, Memory
from stream_outliers.detector.model import Model
from stream_outliers.detector.options import Options
from stream_outliers.detector.refit import Refit
from stream_outliers.detector.rows import Rows, widened
from stream_outliers.detector.schedule import SMALLEST_BLOCK, Schedule
from stream_outliers.detector.threshold import threshold_from
from stream_outliers.detector.verdicts import NoticeKind, listed
from stream_outliers.errors import UserError

News = list[tuple[NoticeKind, str]]


class Learner(msgspec.Struct, dict=True):
    options: Options
    columns: Columns = msgspec.field(default_factory=Columns)
    memory: Memory = msgspec.field(default_factory=Memory)
    schedule: Schedule = msgspec.field(default_factory=Schedule)
    lineage: Lineage = msgspec.field(default_factory=Lineage)
    evidence: Evidence = msgspec.field(default_factory=Evidence)
    limits: Limits = msgspec.field(default_factory=Limits)
    incidents: Incidents = msgspec.field(default_factory=Incidents)
    rows: int = 0
    block_start: int = 0
    block_end: int = 0
    block_levels: list[np.ndarray] = []
    timed: bool = False
    frozen: bool = False
    unnamed_width: int | None = None

    def __post_init__(self) -> None:
        self.executor: Executor | None = None

    @property
    def capacity(self) -> Capacity:
        return Capacity.of(self.options.memory_bytes, len(self.columns.names))

    def look(
        self, rows: np.ndarray, stamps: np.ndarray, first_row: int | None, average: float
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """The rows less their season, their levels, and the evidence after them, from `average`. Nothing changes."""
        model = self.lineage.model
        if model is None:
            return rows, np.full((1, len(rows)), np.nan), average
        if model.season is not None:
            rows = rows - model.season.at(stamps, rows.shape[1])
        own = model.levels(rows, first_row)
        if not model.gathers_evidence:
            return rows, own[None], average
        averages = self.evidence.after(own, 2 * self.limits.own, average)
        return rows, np.array([own, averages + 0 * own]), float(averages[-1])  # no level of its own, no verdict

    def take(self, rows: np.ndarray, stamps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Scores rows that all lie in the open block, and keeps what learning will need of them."""
        memory = self.memory
        plain, levels, self.evidence.average = self.look(rows, stamps, self.rows, self.evidence.average)
        memory.record(self.rows, plain, stamps)
        if memory.history is not None:
            memory.history.add(rows, stamps)
        self.block_levels.append(levels)
        self.rows += len(rows)
        return plain, self.limits.scores(levels)

    def open_block(self) -> None:
        size, rng = self.schedule.block(self.options), self._rng(0)
        self.block_start, self.block_end, self.block_levels = self.rows, self.rows + size, []
        self.memory.fit_to(self.capacity, self.rows, rng)
        self.memory.plan(self.rows, size, self.schedule.reach, self.capacity, rng)

    def close_block(self) -> News:
        news: News = []
        picked = self.memory.picked_rows()
        self.columns.note_seen(picked.values, self.rows)
        levels, scores, calm = self._review()
        if not self.frozen:
            calm_levels = self._learn(levels, scores, calm, picked)
            if self.incidents.trouble >= self.schedule.patience(self.options):
                return self.rebaseline(f"{self.incidents.trouble} rows of lasting change are taken as the new normal")
            news += self._refit_if_due(calm_levels)
        self.open_block()
        return news

    def accept(self) -> News:
        if self.lineage.model is None:
            return []
        if self.block_levels:
            self._review()
        return self.rebaseline("the latest rows were accepted as the new normal")

    def rebaseline(self, reason: str) -> News:
        """Takes the latest rows as normal. Some old ones stay, so that going back is no incident either."""
        memory, model, rng = self.memory, self.lineage.model, self._rng(2)
        latest = memory.latest(self.rows)
        if self.incidents.trouble:
            latest = latest[-max(self.incidents.trouble, SMALLEST_BLOCK // 2) :]
        latest = latest.thinned(self.capacity.buffer // 2, rng)
        old = len(latest) * (3 if model is not None and model.tails == "spiky" else 1)  # spikes take many rows to know
        memory.buffer = memory.buffer.thinned(min(old, self.capacity.buffer - len(latest)), rng) + latest
        self.schedule = Schedule(age=max(len(memory.buffer), self.options.warmup))
        self.incidents, self.evidence.average = Incidents(), 0.0
        self._start_refit(delay=0)
        news = self._swap(rebaseline=True)
        self.open_block()
        return [("rebaseline", reason), *news]

    def rollback(self) -> None:
        lineage, last = self.lineage, self.lineage.model
        lineage.take_pending()
        if lineage.previous is not None and last is not None:
            model, self.limits.own, self.limits.evidence = lineage.previous
            self.memory.change_season(last, model)
            lineage.adopt(model, self.limits, self.rows, rebaseline=False)
            buffer = self.memory.buffer  # what it holds of the undone change would come back at the next refit
            self.memory.buffer = buffer[model.levels(widened(buffer.values, model.width), None) <= self.limits.own]
            lineage.previous, self.incidents, self.evidence.average = None, Incidents(), 0.0
        self.frozen = True
        self.open_block()

    def reconfigure(self, options: Options) -> None:
        if isinstance(options.scale, tuple) and self.rows and len(options.scale) != len(self.columns.names):
            raise UserError(f"scale has {len(options.scale)} values for the stored {len(self.columns.names)} features")
        last, self.options, model = self.options, options, self.lineage.model
        if model and (options.false_alarm_rate, options.threshold) != (last.false_alarm_rate, last.threshold):
            self.limits.move(options, model)
        self.memory.fit_to(self.capacity, self.rows, self._rng(4))

    def _review(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The levels and scores of the open block, and which of its rows are outside incidents."""
        levels, model = np.concatenate(self.block_levels, axis=1), self.lineage.model
        scores = self.limits.scores(levels)
        return levels, scores, ~self.incidents.lasting(scores, spiky=model is not None and model.tails == "spiky")

    def _learn(self, levels: np.ndarray, scores: np.ndarray, calm: np.ndarray, picked: Rows) -> np.ndarray:
        """Returns the own levels of the calm rows."""
        schedule, model = self.schedule, self.lineage.model
        schedule.age += len(calm)
        usable = calm[self.memory.picks[: len(picked)] - self.block_start] & ~np.isnan(picked.values).all(axis=1)
        self.memory.buffer = self.memory.buffer.admit(picked[usable], self.capacity.buffer, self._rng(3))
        calm &= ~np.isnan(scores)
        own, span = levels[OWN].compress(calm), schedule.span(self.options)
        if model is not None:
            self.limits.learn(levels.compress(calm & ~self.incidents.repeats(scores, levels[-1]), axis=1), span)
            self.limits.move(self.options, model, schedule.pace(len(own), model, self.options))
            if len(levels) > EVIDENCE:
                self.evidence.learn(own, span)
            if model.tails != "spiky":
                self.memory.usual = None
            elif not self.incidents.trouble:
                self.memory.note_usual(self.rows)
        return np.asarray(own)

    def _refit_if_due(self, levels: np.ndarray) -> News:
        lineage, model, warmup = self.lineage, self.lineage.model, self.options.warmup
        if model is None:
            if self.schedule.age >= warmup and 2 * len(self.memory.buffer) >= min(warmup, self.capacity.buffer):
                self.columns.added_at = None
                self._start_refit(delay=0)
        elif lineage.due is None:
            delay = self.schedule.refit_delay(
                model, self.limits, levels, self.rows, self._time(), hurry=self._welcome()
            )
            if delay is not None:
                self._start_refit(delay)
        return self._swap() if lineage.due is not None and self.rows >= lineage.due else []

    def _welcome(self) -> bool:
        """Whether new features have warmed up. An old buffer takes in few rows, so it is handed their first ones."""
        added_at, memory, warmup = self.columns.added_at, self.memory, self.options.warmup
        if added_at is None or self.rows < max(added_at + warmup, self.schedule.soonest) or self.incidents.trouble:
            return False
        self.columns.added_at = None
        if self.schedule.reach > 1.5 * self.capacity.buffer:
            memory.buffer = memory.buffer.admit(memory.latest(self.rows)[-warmup:], self.capacity.buffer, self._rng(5))
        return True

    def _start_refit(self, delay: int) -> None:
        memory, width = self.memory, len(self.columns.names)
        memory.forget(self._dead_columns())
        latest = memory.latest(self.rows)
        refit = Refit(
            self.options,
            self.rows,
            Rows(widened(memory.buffer.values, width).copy(), memory.buffer.stamps.copy()),
            latest,
            self.lineage.model,
            None if memory.history is None else memory.history.series(latest.stamps, width),
            lasting=self.evidence.weight > 0.1,
        )
        self.schedule.fitted_at, self.schedule.fitted_stamp = self.rows, self._time()
        self.lineage.start(refit, self.rows + delay, self.executor)

    def _swap(self, rebaseline: bool = False) -> News:
        lineage, last = self.lineage, self.lineage.model
        model = lineage.take_pending()
        if model is None:
            lineage.failures += 1
            return [("refit_failed", "a refit failed; the last model stays in force")]
        if not len(model.held_out):
            return []  # nothing observed lately is enough to fit
        self.memory.change_season(last, model)
        lineage.adopt(model, self.limits, self.rows, rebaseline=rebaseline)
        if last is None or (rebaseline and model.tails != "spiky"):
            self.limits = Limits(own_levels=threshold_from(model.held_out))
            self.limits.move(self.options, model)
        for levels in (self.limits.own_levels, self.limits.evidence_levels):
            levels.note_ties(model.held_out)
        seasonal = self.options.uses("season") and (self.timed or model.dependent or model.season is not None)
        self.memory.keep_history(self.capacity.history if seasonal else 0, model, self.rows, self.timed)
        news: News = []
        if lineage.measure_drift(model, self.schedule.age):
            news.append(("drift", "the model now accepts rows that its long-lived reference would flag"))
        if not model.low_rank and (last is None or last.low_rank) and len(model.subspace.columns) > 1:
            news.append(("no_low_rank", "the data shows no low-rank structure; features are judged by their spread"))
        return news + self._retire(model)

    def _dead_columns(self) -> list[int]:
        return self.columns.unseen_since(self.rows - max(2048, self.schedule.age // 4))

    def _retire(self, model: Model) -> News:
        in_use = {*model.subspace.columns.tolist(), *model.subspace.constant_columns.tolist()}
        dead = [column for column in self._dead_columns() if column not in in_use]
        if not dead:
            return []
        self.memory.forget(dead)
        self.lineage.previous = self.lineage.reference = None  # they would misread a column that is used again
        return [("feature_retired", f"no longer seen: {listed(self.columns.retire(dead))}")]

    def _time(self) -> float:
        ring = self.memory.ring
        return float(ring.stamps[(self.rows - 1) % len(ring)]) if self.timed else math.nan

    def _rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.options.seed, self.rows, purpose])
