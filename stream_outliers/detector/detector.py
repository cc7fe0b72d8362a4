"""The streaming detector: RACOS-N (Li and Haupt, arXiv 1612.02334) over a stream."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any, Self

import msgspec
import numpy as np

from stream_outliers.detector import commands
from stream_outliers.detector.blocks import close_block
from stream_outliers.detector.columns import Names
from stream_outliers.detector.explain import Flagged
from stream_outliers.detector.inputs import as_seconds, as_table, positions
from stream_outliers.detector.learner import Learner, News
from stream_outliers.detector.options import checked
from stream_outliers.detector.verdicts import Contribution, Notice, Status, Verdicts, listed
from stream_outliers.detector.whole import judge_whole
from stream_outliers.errors import UserError
from stream_outliers.storage import seal, unseal

KIND, FORMAT_VERSION = b"DETC", 1


class _Stored(msgspec.Struct):
    learner: Learner
    news: News


class Detector:
    """Scores each row as the model stands, then learns from it. docs/detector.md has the options and the method.

    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(2000, 3)) @ rng.normal(size=(3, 20)) + 0.1 * rng.normal(size=(2000, 20))
    >>> X[1500, 7] += 3
    >>> verdicts = Detector().process(X)
    >>> bool(verdicts.outlier[1500]), verdicts.explain(1500)[0].feature
    (True, '7')
    """

    def __init__(self, **options: Any) -> None:
        self.learner = Learner(checked(options))  # internal
        self.learner.open_block()
        self._news: News = []  # from commands; the next batch carries it

    @property
    def executor(self) -> Executor | None:
        """Where refits run. Without one they run inside `process`. The verdicts are the same either way."""
        return self.learner.executor

    @executor.setter
    def executor(self, executor: Executor | None) -> None:
        self.learner.executor = executor

    def process(self, X: Any, times: Any = None, names: Sequence[Any] | None = None) -> Verdicts:
        """`X` is an (n, d) array or a data frame, with NaN for missing. `times` are epoch seconds or datetimes."""
        learner = self.learner
        table, given = as_table(X, names)
        seconds = None if times is None else as_seconds(times, len(table))
        count, first_row = len(table), learner.rows
        score, numbers = np.empty(count), np.empty(count, np.int64)
        notices: list[Notice] = []
        flagged: list[Flagged] = []
        weights: dict[int, float] = {}
        labels = self._admit(table, given, seconds) if count else ()
        if count:
            notices, self._news = [Notice(0, *each) for each in self._news], []
        start = 0
        while start < count:
            part = slice(start, min(count, start + learner.block_end - learner.rows))
            rows, new = learner.columns.arrange(table[part], labels, learner.rows, learner.options.max_features)
            model = learner.lineage.model
            if new and model is not None:
                notices += _announced(new, start)
            plain, score[part] = learner.take(rows, self._stamps(seconds, part))
            numbers[part] = learner.lineage.number
            at = (score[part] > 1).nonzero()[0]
            if len(at) and model is not None:
                known, usual = learner.columns.names, learner.memory.usual
                indexes = start + at
                flagged.append(Flagged(model.subspace, known, indexes, rows[at], plain[at], usual))
                if model.dependent:
                    each = learner.limits.weights(score[indexes], first_row + indexes, learner.options.false_alarm_rate)
                    weights |= zip(indexes.tolist(), each.tolist(), strict=True)
            start = part.stop
            if learner.rows == learner.block_end:
                notices += [Notice(start - 1, *each) for each in close_block(learner)]
        return Verdicts(score, numbers == 0, numbers, first_row, notices, partial(_explain, flagged), weights)

    def judge(self, X: Any, times: Any = None, names: Sequence[Any] | None = None) -> Verdicts:
        """Scores an input shorter than the warm-up as one batch, in which order plays no part. Nothing is learned."""
        table, given = as_table(X, names)
        score, flagged = judge_whole(table, list(given or positions(table.shape[1])), self.learner.options)
        return Verdicts(
            score, np.zeros(len(score), bool), np.ones(len(score), np.int64), 0, [], partial(_explain, flagged)
        )

    def status(self) -> Status:
        learner = self.learner
        lineage, model = learner.lineage, learner.lineage.model
        return Status(
            rows=learner.rows,
            features=len(learner.columns),
            warmup=1.0 if model else min(learner.rows / learner.options.warmup, 0.99),
            model=lineage.number,
            model_age=learner.rows - lineage.adopted_at,
            rank=model.subspace.rank if model else 0,
            low_rank=bool(model and model.low_rank),
            spectrum=model.spectrum if model else [],
            dependent=bool(model and model.dependent),
            period=model.period if model else None,
            threshold=math.exp(learner.limits.own),
            drift=lineage.drift,
            frozen=learner.frozen,
            refits=lineage.number,
            refit_failures=lineage.failures,
            refit_seconds=lineage.seconds,
            state_bytes=learner.memory.nbytes,
        )

    def freeze(self) -> None:
        """Goes on scoring, and stops learning."""
        self.learner.frozen = True

    def thaw(self) -> None:
        self.learner.frozen = False

    def accept(self) -> None:
        """Takes the latest rows as the new normal, now."""
        self._news += commands.accept(self.learner)

    def rollback(self) -> None:
        """Goes back to the model before a recent rebaseline, or else before the last refit, and freezes there."""
        commands.rollback(self.learner)

    def to_bytes(self) -> bytes:
        self.learner.lineage.wait()
        return seal(_Stored(self.learner, self._news), kind=KIND, version=FORMAT_VERSION)

    @classmethod
    def from_bytes(cls, data: bytes, **changed_options: Any) -> Self:
        """Goes on as if never stopped. Changed options apply from the next refit on, or at once where they can."""
        stored = unseal(data, _Stored, kind=KIND, version=FORMAT_VERSION)
        detector = cls()
        detector.learner, detector._news = stored.learner, stored.news
        options = checked(msgspec.structs.asdict(stored.learner.options) | changed_options)
        if options != stored.learner.options:
            commands.reconfigure(stored.learner, options)
        return detector

    def _admit(self, table: np.ndarray, names: Names | None, seconds: np.ndarray | None) -> Names:
        """Refuses a batch that does not fit, before anything changes, and settles what the first row decides."""
        learner, width = self.learner, table.shape[1]
        options = learner.options
        if names is None and learner.unnamed_width not in (None, width):
            raise UserError(f"expected {learner.unnamed_width} features, as before, and got {width}")
        if names is None and not 0 < width <= options.max_features:
            raise UserError(f"a vector must have 1 to max_features = {options.max_features} features, not {width}")
        if not learner.rows:
            if isinstance(options.scale, tuple) and len(options.scale) != width:
                raise UserError(f"scale has {len(options.scale)} values for {width} features")
            learner.timed = seconds is not None and bool(np.isfinite(seconds[0]))
            if names is None or isinstance(options.scale, tuple):
                learner.columns.add(names or positions(width))
        if names is None:
            learner.unnamed_width = width
        return positions(width) if names is None else names

    def _stamps(self, seconds: np.ndarray | None, part: slice) -> np.ndarray:
        learner, count = self.learner, part.stop - part.start
        if not learner.timed:
            return np.arange(learner.rows, learner.rows + count, dtype=float)
        return np.full(count, np.nan) if seconds is None else seconds[part]


def _announced(new: dict[str, int], start: int) -> list[Notice]:
    by_row: dict[int, list[str]] = {}
    for name, row in new.items():
        by_row.setdefault(row, []).append(name)
    return [Notice(start + row, "feature_added", f"warming up: {listed(names)}") for row, names in by_row.items()]


def _explain(flagged: list[Flagged], index: int) -> list[Contribution]:
    for stretch in flagged:
        place = int(stretch.indexes.searchsorted(index))
        if place < len(stretch.indexes) and stretch.indexes[place] == index:
            return stretch.explain(place)
    return []
