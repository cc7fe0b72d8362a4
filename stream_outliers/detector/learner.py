"""The detector's whole state, and how it moves. It learns only where blocks end, at rows that the stream itself fixes."""

import math
from concurrent.futures import Executor

import msgspec
import numpy as np

from stream_outliers.detector.columns import Columns
from stream_outliers.detector.incidents import Incidents
from stream_outliers.detector.lineage import Lineage
from stream_outliers.detector.memory import Capacity, Memory, joined
from stream_outliers.detector.model import Model, Refit, season_at
from stream_outliers.detector.options import Options
from stream_outliers.detector.rows import Rows, widened
from stream_outliers.detector.scoring import Scored, Scorer
from stream_outliers.detector.season import DAY, Clock, History
from stream_outliers.detector.threshold import Threshold
from stream_outliers.detector.verdicts import NoticeKind, listed
from stream_outliers.errors import UserError

SMALLEST_BLOCK, LARGEST_BLOCK = 64, 16_384
LONGEST_REFIT_INTERVAL = 1 << 20
SHORTEST_HISTORY = 128

News = list[tuple[NoticeKind, str]]


class Learner(msgspec.Struct, dict=True):
    options: Options
    columns: Columns = msgspec.field(default_factory=Columns)
    memory: Memory = msgspec.field(default_factory=Memory)
    scorer: Scorer = msgspec.field(default_factory=Scorer)
    lineage: Lineage = msgspec.field(default_factory=Lineage)
    threshold: Threshold = msgspec.field(default_factory=Threshold)
    incidents: Incidents = msgspec.field(default_factory=Incidents)
    limit: float = math.nan  # the threshold, as a level
    rows: int = 0
    age: int = 0  # rows since the start or the last rebaseline; it sets the pace of everything
    block_start: int = 0
    block_end: int = 0
    block_levels: list[np.ndarray] = []
    fitted_stamp: float = math.nan
    timed: bool = False
    frozen: bool = False
    unnamed_width: int | None = None

    def __post_init__(self) -> None:
        self.executor: Executor | None = None

    @property
    def capacity(self) -> Capacity:
        return Capacity.of(self.options.memory_bytes, len(self.columns.names))

    def take(self, rows: np.ndarray, stamps: np.ndarray) -> Scored:
        """Scores rows that all lie in the open block, and keeps what learning will need of them."""
        model, memory = self.lineage.model, self.memory
        if model is None:
            scored = Scored(rows, None, np.full(len(rows), np.nan))
        else:
            scored = self.scorer.score(model, rows, stamps, self.rows)
        memory.record(self.rows, scored.rows, scored.changes, stamps)
        if memory.history is not None:
            memory.history.add(rows, stamps)
        self.block_levels.append(scored.levels)
        self.rows += len(rows)
        return scored

    def scores(self, levels: np.ndarray) -> np.ndarray:
        """Scaled so that a score stays proportional to the row's own distance, whatever evidence came before it."""
        model = self.lineage.model
        scores: np.ndarray = np.exp((levels - self.limit) * (1 if model is None else 1 / model.own_weight))
        return scores

    def open_block(self) -> None:
        size = min(max(self.age // 32 // SMALLEST_BLOCK * SMALLEST_BLOCK, SMALLEST_BLOCK), LARGEST_BLOCK)
        if self.age < self.options.warmup:
            size = min(size, self.options.warmup - self.age)
        self.block_start, self.block_end, self.block_levels = self.rows, self.rows + size, []
        rng = self._rng(0)
        self.memory.fit_to(self.capacity, self.rows, rng)
        self.memory.plan(self.rows, size, self.age, self.capacity, rng)

    def close_block(self) -> News:
        news: News = []
        if not self.frozen and self.block_levels:
            levels = np.concatenate(self.block_levels)
            calm = ~self.incidents.mark(self.scores(levels))
            self._learn(levels, calm)
            if self.incidents.trouble >= self._patience():
                return self.rebaseline(f"{self.incidents.trouble} rows of lasting change are taken as the new normal")
            news += self._refit_if_due(levels[calm])
        self.open_block()
        return news

    def rebaseline(self, reason: str) -> News:
        """Takes the latest rows as normal. Some old ones stay, so that going back is no incident either."""
        memory, rng = self.memory, self._rng(2)
        latest = memory.latest(self.rows)[
            -max(self.incidents.trouble, SMALLEST_BLOCK) if self.incidents.trouble else 0 :
        ]
        latest = latest.thinned(self.capacity.buffer // 2, rng)
        memory.buffer = memory.buffer.thinned(len(latest), rng) + latest
        self.age, self.incidents, self.scorer = max(len(memory.buffer), self.options.warmup), Incidents(), Scorer()
        self._start_refit(self.rows)
        news = self._swap(rebaseline=True)
        self.open_block()
        return [("rebaseline", reason), *news]

    def rollback(self) -> None:
        lineage, last = self.lineage, self.lineage.model
        lineage.take_pending()
        if lineage.previous is not None and last is not None:
            model, self.limit = lineage.previous
            if model.period != last.period:
                self._change_season(last, model)
            lineage.adopt(model, self.limit, self.rows, rebaseline=False)
            lineage.previous, self.scorer = None, Scorer()
        self.frozen = True
        self.open_block()

    def reconfigure(self, options: Options) -> None:
        if isinstance(options.scale, tuple) and self.rows and len(options.scale) != len(self.columns.names):
            raise UserError(f"scale has {len(options.scale)} values for the stored {len(self.columns.names)} features")
        last, self.options = self.options, options
        if (options.false_alarm_rate, options.threshold) != (last.false_alarm_rate, last.threshold):
            self.recalibrate()
        self.memory.fit_to(self.capacity, self.rows, self._rng(4))

    def recalibrate(self) -> None:
        """Reads the threshold off the scores seen, unless it was set by hand."""
        model, by_hand = self.lineage.model, self.options.threshold
        if model is not None:
            self.limit = self.threshold.level(self.options.false_alarm_rate) if by_hand is None else math.log(by_hand)

    def _learn(self, levels: np.ndarray, calm: np.ndarray) -> None:
        memory, capacity, rng = self.memory, self.capacity, self._rng(3)
        self.age += len(levels)
        picked, changes = joined(memory.picked), joined(memory.picked_changes)
        self.columns.note_seen(picked.values, self.rows)
        usable = calm[memory.picks[: len(picked)] - self.block_start] & ~np.isnan(picked.values).all(axis=1)
        memory.buffer = memory.buffer.admit(picked[usable], capacity.buffer, rng)
        if len(changes):
            memory.changes = memory.changes.admit(changes[usable][::1], capacity.changes, rng)
        if self.lineage.model is not None:
            self.threshold.add(levels[calm])
            self.threshold.fade_to(min(self.age * 0.5, max(400 / self.options.false_alarm_rate, 1 << 16)))
            self.recalibrate()

    def _patience(self) -> float:
        """A young model is soon doubted, and a stream of millions of rows is given longer than a slow one."""
        policy = self.options.rebaseline_after
        if policy == "auto":
            return max(min(self.age // 3, 600), min(self.age // 32, LONGEST_REFIT_INTERVAL), 160)
        return math.inf if policy == "never" else int(policy)

    def _refit_if_due(self, levels: np.ndarray) -> News:
        lineage, model = self.lineage, self.lineage.model
        if lineage.due is not None:
            return self._swap() if self.rows >= lineage.due else []
        waited = self.rows - lineage.fitted_at
        if model is None:
            ready = self.age >= self.options.warmup and 2 * len(self.memory.buffer) >= min(
                self.options.warmup, self.capacity.buffer
            )
            if not ready:
                return []
            self._start_refit(self.rows)
            return self._swap()
        interval = min(max(self.age // 5, 128), LONGEST_REFIT_INTERVAL)
        some = levels[-256:]
        drifting = 2 * np.count_nonzero(some > 0.35 * model.ceiling) > len(some)
        a_day_old = self.timed and self._now() - self.fitted_stamp > DAY and waited >= 128
        if waited >= interval or (drifting and waited >= max(interval // 4, 128)) or a_day_old:
            self._start_refit(self.rows + min(interval // 16, 1 << 16))
        return []

    def _start_refit(self, due: int) -> None:
        memory, width = self.memory, len(self.columns.names)
        memory.forget(self._dead_columns())
        latest, history = memory.latest(self.rows), memory.history
        refit = Refit(
            self.options,
            self.rows,
            self.lineage.model,
            Rows(widened(memory.buffer.values, width).copy(), memory.buffer.stamps.copy()),
            Rows(memory.changes.values.copy(), memory.changes.stamps),
            latest,
            None if history is None else (*history.series(latest.stamps, width), history.clock),
        )
        self.fitted_stamp = self._now()
        self.lineage.start(refit, due, self.executor)

    def _swap(self, rebaseline: bool = False) -> News:
        lineage, last = self.lineage, self.lineage.model
        model = lineage.take_pending()
        if model is None:
            lineage.failures += 1
            return [("refit_failed", "a refit failed; the last model stays in force")]
        if not len(model.held_out):
            return []  # nothing observed lately is enough to fit
        news: News = []
        if last is not None and model.period != last.period:
            self._change_season(last, model)
        lineage.adopt(model, self.limit, self.rows, rebaseline=rebaseline)
        if last is None or rebaseline:
            self.threshold = Threshold()
            self.threshold.add(model.held_out)
        self.recalibrate()
        self._keep_history(model)
        if lineage.measure_drift(model, self.age):
            news.append(("drift", "the model now accepts rows that its long-lived reference would flag"))
        if not model.low_rank and (last is None or last.low_rank) and len(model.level.columns) > 1:
            news.append(
                ("no_low_rank", "the data shows no low-rank structure; each feature is judged by its own spread")
            )
        return news + self._retire(model)

    def _change_season(self, last: Model, model: Model) -> None:
        for rows in (self.memory.buffer, self.memory.ring):
            width = rows.values.shape[1]
            rows.values[:] += season_at(last, rows.stamps, width) - season_at(model, rows.stamps, width)
        self.memory.changes, self.scorer = Rows(), Scorer(evidence=self.scorer.evidence)

    def _keep_history(self, model: Model) -> None:
        memory, ticks = self.memory, self.capacity.history
        wanted = self.options.uses("season") and ticks >= SHORTEST_HISTORY
        if not (wanted and (self.timed or model.dependent or model.season is not None)):
            memory.history = None
        elif memory.history is None:
            latest = memory.latest(self.rows)
            clock = Clock.of(latest.stamps, self.timed, ticks)
            origin = np.zeros(latest.values.shape[1])
            origin[model.level.columns] = model.level.center
            memory.history = History(clock, ticks, int(clock.ticks(latest.stamps[:1])[0]), origin)
            memory.history.add(latest.values + season_at(model, latest.stamps, len(origin)), latest.stamps)

    def _dead_columns(self) -> list[int]:
        return self.columns.unseen_since(self.rows - max(2048, self.age // 4))

    def _retire(self, model: Model) -> News:
        in_use = {*model.level.columns.tolist(), *model.level.constant_columns.tolist()}
        dead = [column for column in self._dead_columns() if column not in in_use]
        if not dead:
            return []
        self.memory.forget(dead)
        self.scorer.trend.forget(dead)
        self.lineage.previous = self.lineage.reference = None  # they would misread a column that is used again
        return [("feature_retired", f"no longer seen: {listed(self.columns.retire(dead))}")]

    def _now(self) -> float:
        return float(self.memory.ring.stamps[(self.rows - 1) % len(self.memory.ring)])

    def _rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.options.seed, self.rows, purpose])
