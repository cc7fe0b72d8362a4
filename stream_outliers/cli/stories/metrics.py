"""A generated web shop: twelve metrics that follow its traffic, with injected incidents."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import count

import msgspec
import numpy as np

from stream_outliers.cli.stories.story import BRISK, Step, Story, incident_at

# Each metric at rest, and what browsing and buying add to it at their busiest.
METRICS = {
    "web_requests": (120, 900, 150),
    "web_cpu": (8, 52, 9),
    "web_latency_ms": (80, 45, 20),
    "web_errors": (2, 5, 2),
    "cache_hits": (300, 2400, 100),
    "db_queries": (90, 420, 610),
    "db_cpu": (6, 22, 38),
    "db_latency_ms": (4, 3, 6),
    "checkout_orders": (5, 4, 70),
    "payment_calls": (6, 4, 78),
    "queue_depth": (10, 15, 60),
    "egress_mbit": (40, 380, 30),
}
INCIDENTS = {
    "payments fail while orders go on": {"payment_calls": 0.45},
    "the cache goes cold": {"cache_hits": 0.6, "db_queries": 1.35},
    "a slow query": {"db_latency_ms": 1.7, "db_cpu": 1.3},
    "data leaves unasked": {"egress_mbit": 1.5},
}


def story() -> Story:
    caption = "Generated data: Prometheus samples from a web shop, with an injected incident every two minutes."
    return Story(caption, _steps, connector="prometheus", settings=BRISK)


def readings(cycle: int, **schedule: int) -> Iterator[tuple[dict[str, float], str | None]]:
    """Rows without end, each with the incident that was injected into it, if any."""
    random, loadings, wander = np.random.default_rng(0), np.array([*METRICS.values()]), np.zeros(2)
    for row in count():
        wander = 0.9 * wander + 0.03 * random.normal(size=2)
        load = (0.5 + 0.25 * np.sin(2 * np.pi * row / cycle + np.array([0, 0.8])) + wander).clip(0)
        values = loadings @ [1, *load] * (1 + 0.02 * random.normal(size=len(METRICS)))
        incident = incident_at(row, [*INCIDENTS], **schedule)
        factors = [INCIDENTS[incident].get(name, 1) for name in METRICS] if incident else 1
        yield dict(zip(METRICS, (values * factors).round(2).tolist(), strict=True)), incident


def _steps(start: float) -> Iterator[Step]:
    for second, (values, incident) in enumerate(readings(cycle=200)):
        time = datetime.fromtimestamp(start + second, UTC)
        samples = [
            {"name": name, "labels": {"__name__": name, "job": "shop"}, "timestamp": time, "value": str(value)}
            for name, value in values.items()
        ]
        yield Step([*map(msgspec.json.encode, samples)], incident)
