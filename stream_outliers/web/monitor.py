"""What a process knows about its pipelines. One thread writes it, and the web server reads it."""

import threading
import time
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from stream_outliers.pipeline.output import ModelStatus, Output
from stream_outliers.web.settings import WebSettings

SCORE_BUCKETS = (0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 5.0, 10.0, 100.0)
STUCK_SECONDS = 60.0


@dataclass(frozen=True)
class LogView:
    models: list[ModelStatus]
    lag: int


class Monitor:
    def __init__(self, settings: WebSettings | None = None) -> None:
        self.settings = settings or WebSettings()
        self.lock = threading.Lock()
        self.counts: defaultdict[str, float] = defaultdict(float)
        self.rejects: defaultdict[str, int] = defaultdict(int)
        self.score_counts = np.zeros(len(SCORE_BUCKETS) + 1, np.int64)
        self.score_sum = 0.0
        self.logs: dict[str, LogView] = {}
        self.last_vector = 0.0
        self.last_beat = time.time()
        self._beat_clock = time.monotonic()
        self._ready = False

    def record(self, log: str, output: Output) -> None:
        with self.lock:
            for name, amount in output.counts.items():
                self.counts[name] += amount
            for reject in output.rejects:
                self.rejects[reject.reason] += 1
            if output.scored:
                scores = np.concatenate([scored.score for scored in output.scored])
                scores = scores[~np.isnan(scores)]
                self.score_counts += np.bincount(
                    np.searchsorted(SCORE_BUCKETS, scores), minlength=len(self.score_counts)
                )
                # Capped, because one absurd value would drown the sum for as long as the process lives.
                self.score_sum += float(np.minimum(scores, 1e6).sum())
                self.last_vector = time.time()

    def report(self, log: str, models: list[ModelStatus], lag: int = 0) -> None:
        """The first report of a log is its baseline: refits from before it belong to another process."""
        with self.lock:
            if log in self.logs:
                before = {model.key: model.status for model in self.logs[log].models}
                for model in models:
                    old, new = before.get(model.key), model.status
                    self.counts["refits"] += max(0, new.refits - (old.refits if old else 0))
                    self.counts["refit_failures"] += max(0, new.refit_failures - (old.refit_failures if old else 0))
                    self.counts["refit_seconds"] += max(0, new.refit_seconds - (old.refit_seconds if old else 0))
            self.logs[log] = LogView(models, lag)

    def forget(self, log: str) -> None:
        with self.lock:
            self.logs.pop(log, None)

    def count(self, name: str, amount: float = 1) -> None:
        with self.lock:
            self.counts[name] += amount

    def beat(self, *, ready: bool) -> None:
        self.last_beat, self._beat_clock, self._ready = time.time(), time.monotonic(), ready

    @property
    def silence(self) -> float:
        return time.monotonic() - self._beat_clock

    @property
    def healthy(self) -> bool:
        """The server's own thread would go on answering while the work is stuck, so this asks the work."""
        return self.silence < STUCK_SECONDS

    @property
    def ready(self) -> bool:
        return self._ready and self.silence < STUCK_SECONDS / 4
