"""The report of a scan: one file that needs nothing else. What it gathers does not grow with the input."""

import heapq
from collections import Counter
from collections.abc import Mapping

from stream_outliers.formats.events import EpisodeEvent, NoticeEvent, VectorEvent
from stream_outliers.pipeline.output import ModelStatus, Output
from stream_outliers.web.render import EpisodeView, ModelView, render
from stream_outliers.web.trace import Traces

_EPISODES, _FLAGS, _NOTICES = 30, 10, 20


class ScanReport:
    def __init__(self) -> None:
        self._traces = Traces()
        self._episodes: list[EpisodeEvent] = []
        self._flags: list[VectorEvent] = []
        self._notices: list[NoticeEvent] = []
        self._episodes_by_key: Counter[str] = Counter()
        self._batch_judged: set[str] = set()

    def add(self, output: Output) -> None:
        for scored in output.scored:
            self._traces.add(scored)
        for event in output.events:
            if isinstance(event, NoticeEvent):
                self._notices += [event][: _NOTICES - len(self._notices)]
                if event.kind == "judged_as_batch":
                    self._batch_judged.add(event.key)
            elif isinstance(event, VectorEvent):
                self._flags += [event] if event.outlier else []
            elif event.state == "closed":
                self._close(event)
        self._episodes = heapq.nlargest(_EPISODES, self._episodes, key=lambda event: event.peak)
        self._flags = heapq.nlargest(_FLAGS, self._flags, key=lambda event: event.score or 0)

    def html(
        self, files: list[str], models: list[ModelStatus], counts: Mapping[str, int], grades: Mapping[str, float | None]
    ) -> str:
        # A dump of a live log can end with episodes open.
        for event in [each for model in models for each in (model.episode, *model.later_episodes) if each]:
            self._close(event)
        strongest = heapq.nlargest(_EPISODES, self._episodes, key=lambda event: event.peak)
        models = sorted(models, key=lambda model: -self._episodes_by_key[model.key])
        return render(
            "report.html",
            files=", ".join("standard input" if file == "-" else file for file in files[:3])
            + (f" and {len(files) - 3:,} more" if len(files) > 3 else ""),
            counts=counts,
            grades=grades,
            models=[self._view(model) for model in models],
            episodes=[EpisodeView(event, event.peak) for event in strongest],
            flags=self._flags,
            notices=self._notices,
        )

    def _close(self, event: EpisodeEvent) -> None:
        self._episodes.append(event)
        self._episodes_by_key[event.key] += 1
        if trace := self._traces.get(event.key):
            trace.mark_episode(event.start_row, event.end_row if event.state == "closed" else None)

    def _view(self, model: ModelStatus) -> ModelView:
        count, trace = self._episodes_by_key[model.key], self._traces.get(model.key)
        state, tone = (f"{count:,} episode{'s' * (count > 1)}", "bad") if count else ("no episode", "good")
        if model.status.warmup < 1 and model.key not in self._batch_judged:
            state, tone = "too short to judge", "warn"
        return ModelView(model.key or "Score", model.status, state, tone, trace)
