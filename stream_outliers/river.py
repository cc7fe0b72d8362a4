"""The detector as a river estimator."""

import struct
from collections.abc import Callable, Hashable, Mapping
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np
from river import base

from stream_outliers.detector.columns import Names
from stream_outliers.detector.detector import Detector
from stream_outliers.detector.inputs import as_table, positions
from stream_outliers.detector.queued import QueuedDetector

if TYPE_CHECKING:
    import pandas as pd


class SubspaceDetector(base.AnomalyDetector):
    """Flags rows that lie far from a robustly fitted subspace. A score above 1 is an outlier; 0 is no verdict.

    Parameters
    ----------
    false_alarm_rate
        The share of normal rows that may score above 1.
    seed
        Fixes the random samples.
    options
        Any other option of `stream_outliers.Detector`.

    Examples
    --------
    >>> import random
    >>> rng, model = random.Random(0), SubspaceDetector()
    >>> for _ in range(1000):
    ...     load = rng.gauss(50, 10)
    ...     model.learn_one({"requests": load, "cpu": load / 2 + rng.gauss(0, 0.5)})
    >>> model.score_one({"requests": 60, "cpu": 30}) > 1, model.score_one({"requests": 60, "cpu": 20}) > 1
    (False, True)

    References
    ----------
    [^1]: Li and Haupt, Robust Low-Complexity Randomized Methods for Locating Outliers in Large Matrices, 2016.
    """

    def __init__(self, false_alarm_rate: float = 1e-3, seed: int | None = 0, options: dict[str, Any] | None = None):
        self.false_alarm_rate = false_alarm_rate
        self.seed = seed
        self.options = options
        self._use(Detector(false_alarm_rate=false_alarm_rate, seed=seed or 0, **options or {}))

    @property
    def detector(self) -> Detector:
        """The detector inside, with every row learned so far."""
        return self._queue.detector

    def learn_one(self, x: Mapping[Any, Any]) -> None:
        self._queue.put(self._packed(x), self._names)

    def score_one(self, x: Mapping[Any, Any]) -> float:
        score: float = self._queue.peek(self._packed(x), self._names).item()
        return score if score > 0 else 0.0

    def learn_many(self, X: "pd.DataFrame") -> None:
        rows, names = _in_order(X)
        self.detector.process(rows, names=names)

    def score_many(self, X: "pd.DataFrame") -> "pd.Series":
        import pandas as pd

        rows, names = _in_order(X)
        scores = self._queue.peek(rows.astype(float).tobytes(), names) if rows.size else np.zeros(len(rows))
        return pd.Series(np.nan_to_num(scores), index=getattr(X, "index", None))

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("false_alarm_rate", "seed", "options")} | {
            "state": self.detector.to_bytes()
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update({name: value for name, value in state.items() if name != "state"})
        self._use(Detector.from_bytes(state["state"]))

    def _use(self, detector: Detector) -> None:
        self._queue = QueuedDetector(detector)
        self._expect({})

    def _expect(self, x: Mapping[Hashable, Any]) -> None:
        keys = sorted(x, key=str)
        self._names: Names = tuple(map(str, keys))
        self._values: Callable[[Any], Any] = itemgetter(*keys) if len(keys) > 1 else lambda x: [x[key] for key in keys]
        self._format = f"{len(keys)}d"

    def _packed(self, x: Mapping[Any, Any]) -> bytes:
        try:
            if len(x) == len(self._names):
                return struct.pack(self._format, *self._values(x))
        except (KeyError, struct.error):
            pass  # other keys, or a value such as None
        names = self._names
        self._expect(x)
        self._names = names if names == self._names else self._names
        return as_table([self._values(x)], self._names)[0].tobytes()


def _in_order(X: Any) -> tuple[np.ndarray, Names]:
    rows, names = as_table(X, None)
    given = names or positions(rows.shape[1])
    order = sorted(range(len(given)), key=given.__getitem__)
    return rows[:, order], tuple(given[at] for at in order)
