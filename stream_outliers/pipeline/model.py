"""What the pipeline needs of a model, and the Detector in that shape."""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import msgspec
import numpy as np

from stream_outliers.detector.detector import Detector
from stream_outliers.detector.inputs import positions
from stream_outliers.detector.options import Options
from stream_outliers.detector.verdicts import Status, Verdicts
from stream_outliers.features.records import Floats, Records
from stream_outliers.pipeline.episodes import Change

Order = Literal["freeze", "thaw", "accept", "rollback"]


@dataclass(slots=True)
class Judged:
    """`vectors` has one row for each verdict: those given, or a selection if the model does not judge each one."""

    vectors: Records
    verdicts: Verdicts
    # The `key` of a verdict's event, where that is not the model's: the user, for a rater.
    subject: Callable[[int], str] | None = None
    # From a model that finds its own episodes, told apart by `start_row`. None: they are made from the flags.
    changes: list[Change] | None = None
    counts: Counter[str] | None = None


class Model(Protocol):
    def process(self, vectors: Records) -> Judged:
        """Score, then learn. The result must not depend on how the vectors are cut into batches."""

    def judge(self, runs: list[Records]) -> Judged:
        """Score, as one batch, an input that ended during the warm-up. UserError if it is too short even for that."""

    def obey(self, order: Order) -> None: ...

    def status(self) -> Status: ...

    def to_bytes(self) -> bytes: ...


class SubspaceModel:
    def __init__(self, options: Options, state: bytes | None, executor: Executor | None) -> None:
        self._options = msgspec.structs.asdict(options)
        self._detector = Detector(**self._options) if state is None else Detector.from_bytes(state, **self._options)
        self._detector.executor = executor

    def process(self, vectors: Records) -> Judged:
        return Judged(vectors, self._detector.process(vectors.values, _times(vectors), _names(vectors)))

    def judge(self, runs: list[Records]) -> Judged:
        vectors = _joined(runs)
        return Judged(vectors, Detector(**self._options).judge(vectors.values, _times(vectors), vectors.names))

    def obey(self, order: Order) -> None:
        detector = self._detector
        acts = {"freeze": detector.freeze, "thaw": detector.thaw, "accept": detector.accept}
        acts.get(order, detector.rollback)()

    def status(self) -> Status:
        return self._detector.status()

    def to_bytes(self) -> bytes:
        return self._detector.to_bytes()


def _times(vectors: Records) -> Floats | None:
    return None if np.isnan(vectors.times).all() else vectors.times


def _names(vectors: Records) -> tuple[str, ...]:
    assert vectors.values is not None
    return vectors.names or positions(vectors.values.shape[1])


def _joined(runs: list[Records]) -> Records:
    place = {name: i for i, name in enumerate(dict.fromkeys(name for run in runs for name in _names(run)))}
    joined = Records.concatenate(runs)
    values, row = np.full((len(joined), len(place)), np.nan), 0
    for run in runs:
        values[row : row + len(run), [place[name] for name in _names(run)]] = run.values
        row += len(run)
    return replace(joined, values=values, names=tuple(place))
