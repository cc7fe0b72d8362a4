"""A monitor's state as Prometheus metrics. They are put together at each scrape, so a record pays nothing for them."""

import time
from collections.abc import Callable, Iterable, Iterator
from importlib.metadata import version
from typing import NamedTuple

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from stream_outliers.formats.messages import REASONS
from stream_outliers.kafka.observer import WORKER_COUNTERS
from stream_outliers.pipeline.output import COUNTERS, ModelStatus
from stream_outliers.web.episodes import OTHERS
from stream_outliers.web.monitor import SCORE_BUCKETS, Monitor, Watch

PREFIX = "stream_outliers_"

_REFIT_COUNTERS = {
    "refits": "Refits that took effect.",
    "refit_failures": "Refits that failed, after which the last model stayed in use.",
    "refit_seconds": "Time spent on refits.",
}


class _Gauge(NamedTuple):
    meaning: str
    value: Callable[[Watch], float]
    # Picks the value for all the models past `web.labelled_models`, so that the alert rules cover them too.
    worst: Callable[[Iterable[float]], float] | None = max


_MODEL_GAUGES = {
    "threshold": _Gauge("The level at which a score is 1.", lambda w: w.model.status.threshold, None),
    "rank": _Gauge("Dimensions of the model's subspace.", lambda w: w.model.status.rank, None),
    "features": _Gauge("Features that the model knows.", lambda w: w.model.status.features, None),
    "warmup_ratio": _Gauge("Progress of the warm-up, from 0 to 1.", lambda w: w.model.status.warmup, min),
    "model_age_vectors": _Gauge("Vectors since the model in use took effect.", lambda w: w.model.status.model_age),
    "model_age_ratio": _Gauge(
        "Share of all the model's vectors that came since then.",
        lambda w: w.model.status.model_age / max(w.model.status.rows, 1),
    ),
    "model_age_seconds": _Gauge("Time for which this process has used the model.", lambda w: time.time() - w.refitted),
    "overdue_seconds": _Gauge("Time with no usable vector, beyond three steps.", lambda w: w.overdue(time.time())),
    "delay_seconds": _Gauge("Age of the last vector when it came, beyond three steps.", lambda w: w.delay),
    "drift": _Gauge("Distance from the long-lived reference; above 1 is drift.", lambda w: w.model.status.drift),
    "frozen": _Gauge("1 while an operator has stopped the learning.", lambda w: w.model.status.frozen),
    "episode_open": _Gauge("1 while an episode is open.", lambda w: w.model.episode is not None),
}
_TOTAL_GAUGES: dict[str, tuple[str, Callable[[ModelStatus], float]]] = {
    "models": ("Models that this process holds.", lambda _: 1),
    "warming_models": ("Models that are still warming up.", lambda model: model.status.warmup < 1),
    "open_episodes": ("Episodes that are open.", lambda model: bool(model.episode) + len(model.later_episodes)),
    "state_bytes": ("Size of all the models' state.", lambda model: model.status.state_bytes),
}


def make_registry(monitor: Monitor) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_MonitorCollector(monitor))
    ProcessCollector(registry=registry)
    return registry


class _MonitorCollector(Collector):
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._version = version("stream-outliers")

    def collect(self) -> Iterator[Metric]:
        with self._monitor.lock:
            families = [*self._counters(), self._scores(), *self._process(), *self._models(), self._episodes()]
        yield from families

    def _counters(self) -> Iterator[Metric]:
        for name, meaning in (COUNTERS | _REFIT_COUNTERS | WORKER_COUNTERS).items():
            yield CounterMetricFamily(PREFIX + name, meaning, self._monitor.counts[name])
        rejects = CounterMetricFamily(PREFIX + "rejects", "Messages that were refused.", labels=["reason"])
        for reason in REASONS:
            rejects.add_metric([reason], self._monitor.rejects[reason])
        yield rejects

    def _scores(self) -> Metric:
        edges = map(floatToGoString, [*SCORE_BUCKETS, float("inf")])
        buckets = list(zip(edges, self._monitor.score_counts.cumsum().tolist(), strict=True))
        meaning = "Scores of vectors; above 1 is an outlier."
        return HistogramMetricFamily(PREFIX + "score", meaning, buckets, self._monitor.score_sum)

    def _process(self) -> Iterator[Metric]:
        monitor = self._monitor
        build = GaugeMetricFamily(PREFIX + "build_info", "The release that is running.", labels=["version"])
        build.add_metric([self._version], 1)
        yield build
        for name, meaning, value in (
            ("ready", "1 while /readyz passes.", monitor.ready),
            ("last_loop_timestamp_seconds", "When the work last went round its loop.", monitor.last_beat),
            ("last_vector_timestamp_seconds", "When a model last got a vector; 0 before any.", monitor.last_vector),
        ):
            yield GaugeMetricFamily(PREFIX + name, meaning, value)
        lag = GaugeMetricFamily(PREFIX + "consumer_lag", "Offsets of a log that are not yet read.", labels=["log"])
        for log, view in monitor.logs.items():
            lag.add_metric([log], view.lag)
        yield lag

    def _models(self) -> Iterator[Metric]:
        watches, labelled = self._monitor.watches(), self._monitor.settings.labelled_models
        for name, (meaning, value) in _TOTAL_GAUGES.items():
            yield GaugeMetricFamily(PREFIX + name, meaning, sum(value(watch.model) for _, watch in watches))
        for name, gauge in _MODEL_GAUGES.items():
            family = GaugeMetricFamily(PREFIX + name, gauge.meaning, labels=["log", "key"])
            for log, watch in watches[:labelled]:
                family.add_metric([log, watch.model.key], gauge.value(watch))
            if gauge.worst and len(watches) > labelled:
                family.add_metric(["", OTHERS], gauge.worst(gauge.value(watch) for _, watch in watches[labelled:]))
            yield family

    def _episodes(self) -> Metric:
        meaning = "1 while an episode is open, and for a least time; then 0 for a while."
        family = GaugeMetricFamily(PREFIX + "episode_active", meaning, labels=["log", "key", "features", "historical"])
        for (*labels, historical), active in self._monitor.episodes.series(time.time()).items():
            family.add_metric([*labels, str(historical).lower()], active)
        return family
