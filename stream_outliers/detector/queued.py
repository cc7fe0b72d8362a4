"""The detector for callers who bring one row at a time. A model changes only where a block ends, so rows can wait."""

import math

import numpy as np

from stream_outliers.detector.columns import Names
from stream_outliers.detector.detector import Detector
from stream_outliers.detector.evidence import Trail


class QueuedDetector:
    """Rows come as packed float64, which is the cheapest form to make from Python numbers."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._waiting: list[bytes] = []
        self._names: Names = ()
        self._trail: Trail | None = None  # after the waiting rows, where that is known
        self._peeked: tuple[bytes, Names, Trail] | None = None

    @property
    def detector(self) -> Detector:
        """With all rows learned."""
        if self._waiting:
            rows = np.frombuffer(b"".join(self._waiting)).reshape(len(self._waiting), len(self._names))
            self._waiting = []
            self._detector.process(rows, names=self._names)
        self._trail = self._peeked = None
        return self._detector

    def put(self, row: bytes, names: Names) -> None:
        peeked, learner = self._peeked, self._detector.learner
        if names is not self._names:
            _, self._names = self.detector, names
        self._waiting.append(row)
        self._trail = peeked[2] if peeked is not None and peeked[0] == row and peeked[1] is names else None
        self._peeked = None
        if learner.rows + len(self._waiting) >= learner.block_end or len(row) * len(self._waiting) > 1 << 20:
            _ = self.detector

    def peek(self, rows: bytes, names: Names) -> np.ndarray:
        """The scores that the rows would get from the model as it stands."""
        learner = self._detector.learner
        model, count = learner.lineage.model, len(rows) // (8 * len(names)) if names else 1
        if not names or model is None:
            return np.full(count, math.nan)
        if self._trail is None:
            self._trail = self.detector.learner.evidence.trail if model.dependent else Trail()
        table = learner.columns.placed(np.ndarray((count, len(names)), float, rows), names)
        first = learner.rows + len(self._waiting)
        _, energy, evidence, trail = learner.look(table, range(first, first + count), None, self._trail)
        self._peeked = rows, names, trail
        return learner.limits.scores(energy, evidence)
