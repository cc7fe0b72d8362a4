"""A first streaming model: whitened distance to the recent unflagged rows."""

from concurrent.futures import Executor
from typing import Any

import msgspec
import numpy as np

from stream_outliers.detector.options import Options, checked
from stream_outliers.detector.verdicts import Contribution, Status, Verdicts
from stream_outliers.errors import UserError
from stream_outliers.storage import seal, unseal


class _State(msgspec.Struct):
    options: Options
    names: list[str]
    buffer: np.ndarray
    center: np.ndarray
    whiten: np.ndarray
    threshold: float = np.nan
    rows: int = 0
    model: int = 0
    frozen: bool = False


class Detector:
    executor: Executor | None = None

    def __init__(self, **options: Any) -> None:
        self._state = _State(checked(options), [], np.empty((0, 0)), np.empty(0), np.empty((0, 0)))

    def process(self, X: Any, times: Any = None, names: Any = None) -> Verdicts:
        state, X = self._state, np.asarray(X, float)
        if names is None and state.names and X.shape[1] != len(state.names):
            raise UserError(f"expected {len(state.names)} features, got {X.shape[1]}")
        names = list(map(str, range(X.shape[1]) if names is None else names))
        if not state.names:
            state.names, state.buffer = names, np.empty((0, len(names)))
        rows = np.full((len(X), len(state.names)), np.nan)
        for column, name in enumerate(names):
            if name in state.names:
                rows[:, state.names.index(name)] = X[:, column]
        rows = np.nan_to_num(rows, posinf=0, neginf=0)
        first, start = state.rows, 0
        score, model = np.full(len(X), np.nan), np.zeros(len(X), np.int64)
        while start < len(X):
            part = slice(start, min(len(X), start + 256 - state.rows % 256))
            if state.model:
                score[part], model[part] = self._distance(rows[part]) / state.threshold, state.model
            state.buffer = np.vstack([state.buffer, rows[part][~(score[part] > 2)]])[-2048:]
            state.rows += part.stop - start
            start = part.stop
            if state.rows % 256 == 0 and not state.frozen:
                self._fit()
        center, spread = state.center, state.buffer.std(0) + 1e-9

        def explain(i: int) -> list[Contribution]:
            energy = ((rows[i] - center) / spread) ** 2
            return [
                Contribution(state.names[j], float(rows[i, j]), float(center[j]), float(energy[j] / energy.sum()))
                for j in np.argsort(-energy)[:10]
            ]

        return Verdicts(score, model == 0, model, first, [], explain)

    def _distance(self, rows: Any) -> Any:
        return np.linalg.norm((rows - self._state.center) @ self._state.whiten, axis=1)

    def _fit(self) -> None:
        state = self._state
        state.center, spread = state.buffer.mean(0), state.buffer.std(0) + 1e-9
        z = (state.buffer[::2] - state.center) / spread
        values, vectors = np.linalg.eigh(z.T @ z / len(z))
        state.whiten = vectors / np.sqrt(np.abs(values) + 1e-2) / spread[:, None]
        held_out = self._distance(state.buffer[1::2])
        state.threshold = 1.1 * float(np.quantile(held_out, 1 - state.options.false_alarm_rate)) + 1e-9
        state.model += 1

    def judge(self, X: Any, times: Any = None, names: Any = None) -> Verdicts:
        if len(X) < 16:
            raise UserError(f"{len(X)} rows are too few to judge; 16 are needed")
        self.process(X, times, names)
        self._fit()
        self._state.rows = 0
        return self.process(X, times, names)

    def status(self) -> Status:
        s = self._state
        return Status(
            rows=s.rows, features=len(s.names), warmup=min(1, s.rows / 256), model=s.model, model_age=s.rows % 256,
            rank=len(s.whiten), low_rank=False, spectrum=[], threshold=s.threshold, drift=0, frozen=s.frozen,
            refits=s.model, refit_failures=0, refit_seconds=0, state_bytes=s.buffer.nbytes,
        )  # fmt: skip

    def freeze(self) -> None:
        self._state.frozen = True

    def thaw(self) -> None:
        self._state.frozen = False

    def accept(self) -> None:
        self._state.buffer = self._state.buffer[-256:]

    def rollback(self) -> None:
        self.freeze()

    def to_bytes(self) -> bytes:
        return seal(self._state, kind=b"DETC", version=1)

    @classmethod
    def from_bytes(cls, data: bytes, **changed: Any) -> "Detector":
        detector = cls()
        detector._state = state = unseal(data, _State, kind=b"DETC", version=1)
        state.options = checked(msgspec.structs.asdict(state.options) | changed)
        return detector
