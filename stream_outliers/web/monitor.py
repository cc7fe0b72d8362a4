"""What a process knows about its pipelines. One thread writes it, and the web server reads it."""

import threading
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field

import numpy as np

from stream_outliers.formats.events import EpisodeEvent, Event, NoticeEvent, VectorEvent
from stream_outliers.pipeline.output import ModelStatus, Output
from stream_outliers.web.episodes import GRACE_STEPS, EpisodeBoard
from stream_outliers.web.settings import WebSettings
from stream_outliers.web.trace import LARGEST_SCORE, Traces

SCORE_BUCKETS = (0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 5.0, 10.0, 100.0)
STUCK_SECONDS = 60.0
_CHART_SECONDS = 86_400.0
_RECENT = 8


@dataclass
class Watch:
    """One model, with what only the wall clock can tell of it."""

    model: ModelStatus
    fed: float  # when it last got a vector that it could use
    refitted: float
    behind: float = 0.0  # how old its last vector was when it came

    def overdue(self, now: float) -> float:
        return max(0.0, now - self.fed - GRACE_STEPS * self.model.step)

    @property
    def delay(self) -> float:
        return max(0.0, self.behind - GRACE_STEPS * self.model.step)


@dataclass
class LogView:
    watches: dict[str, Watch] = field(default_factory=dict)
    traces: Traces = field(default_factory=lambda: Traces(_CHART_SECONDS))
    lag: int = 0
    scored: set[str] = field(default_factory=set)  # keys that got a score since the last report

    @property
    def models(self) -> list[ModelStatus]:
        return [watch.model for watch in self.watches.values()]


class Monitor:
    def __init__(self, settings: WebSettings | None = None) -> None:
        self.settings = settings or WebSettings()
        self.lock = threading.Lock()
        self.counts: defaultdict[str, float] = defaultdict(float)
        self.rejects: defaultdict[str, int] = defaultdict(int)
        self.score_counts = np.zeros(len(SCORE_BUCKETS) + 1, np.int64)
        self.score_sum = 0.0
        self.logs: dict[str, LogView] = {}
        self.episodes = EpisodeBoard(self.settings)
        self.flags: deque[VectorEvent] = deque(maxlen=_RECENT)
        self.notices: deque[NoticeEvent] = deque(maxlen=_RECENT)
        self.caption = ""  # a line for the top of the page
        self.last_vector = 0.0
        self.started = self.last_beat = time.time()
        self._beat_clock = time.monotonic()
        self._ready = False

    def record(self, log: str, output: Output) -> None:
        with self.lock:
            view = self.logs.setdefault(log, LogView())
            for name, amount in output.counts.items():
                self.counts[name] += amount
            for reject in output.rejects:
                self.rejects[reject.reason] += 1
            for scored in output.scored:
                view.traces.add(scored)
                if not np.isnan(scored.score).all():
                    view.scored.add(scored.key)
            if output.scored:
                self._tally(np.concatenate([scored.score for scored in output.scored]))
            for event in output.events:
                self._note(log, event)

    def report(self, log: str, models: list[ModelStatus], lag: int = 0) -> None:
        """The first report of a log is its baseline: refits from before it belong to another process."""
        with self.lock:
            now, baseline, view = time.time(), log not in self.logs, self.logs.setdefault(log, LogView())
            watches = {}
            for model in models:
                known = view.watches.get(model.key)
                if not baseline:
                    for name in ("refits", "refit_failures", "refit_seconds"):
                        before = getattr(known.model.status, name) if known else 0
                        self.counts[name] += max(0, getattr(model.status, name) - before)
                watches[model.key] = _updated(known, model, now, scored=model.key in view.scored)
                for episode in filter(None, (model.episode, *model.later_episodes)):
                    self.episodes.see(log, episode, now)
            for key in view.traces.keys() - watches.keys():
                del view.traces[key]
            view.watches, view.lag, view.scored = watches, lag, set()
            self.episodes.review(self.find, now)

    def forget(self, log: str) -> None:
        with self.lock:
            self.episodes.review(self.find, time.time())
            self.episodes.forget(log)
            self.logs.pop(log, None)

    def count(self, name: str, amount: float = 1) -> None:
        with self.lock:
            self.counts[name] += amount

    def beat(self, *, ready: bool) -> None:
        self.last_beat, self._beat_clock, self._ready = time.time(), time.monotonic(), ready

    def watches(self) -> list[tuple[str, Watch]]:
        return [(log, watch) for log, view in self.logs.items() for watch in view.watches.values()]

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

    def find(self, log: str, key: str) -> ModelStatus | None:
        watch = self.logs[log].watches.get(key) if log in self.logs else None
        return watch.model if watch else None

    def _tally(self, scores: np.ndarray) -> None:
        scores = scores[~np.isnan(scores)]
        self.score_counts += np.bincount(np.searchsorted(SCORE_BUCKETS, scores), minlength=len(self.score_counts))
        self.score_sum += float(np.minimum(scores, LARGEST_SCORE).sum())
        self.last_vector = time.time()

    def _note(self, log: str, event: Event) -> None:
        if isinstance(event, EpisodeEvent):
            self.episodes.see(log, event, time.time())
            if event.state == "closed" and (trace := self.logs[log].traces.get(event.key)):
                trace.mark_episode(event.start_row, event.end_row)
        elif isinstance(event, NoticeEvent):
            self.notices.append(event)
        elif event.outlier:
            self.flags.append(event)


def _updated(watch: Watch | None, model: ModelStatus, now: float, *, scored: bool) -> Watch:
    old = watch.model.status if watch else None
    watch = watch or Watch(model, fed=now, refitted=now)
    moved = old is not None and old.rows != model.status.rows
    # The empty windows of a silent source are vectors too, but they get no score and feed nothing.
    if scored or (moved and model.status.warmup < 1):
        watch.fed = now
    if (scored or moved) and model.last_time is not None:
        watch.behind = now - model.last_time
    if old is not None and old.model != model.status.model:
        watch.refitted = now
    watch.model = model
    return watch
