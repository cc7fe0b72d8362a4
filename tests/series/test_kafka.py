import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks.rig import worker
from stream_outliers.cli.settings import load_config
from stream_outliers.kafka import pacing
from tests.series.samples import adapter, line_protocol, service

pytestmark = pytest.mark.xdist_group("kafka")


@pytest.mark.parametrize(
    ("name", "write", "driver", "room"),
    [("prometheus", adapter, "confluent-kafka", 1 << 20), ("telegraf", line_protocol, "kafka-python", 20_000)],
)
def test_a_backlog_scattered_over_partitions_gives_the_episode(kafka, probe, monkeypatch, name, write, driver, room):
    monkeypatch.setattr(pacing, "_HELD_BYTES", room)
    monkeypatch.setattr(pacing, "_LEAST_HELD_BYTES", 0)
    config, log = load_config(connector=name), write(service(340, gauges=9, broken=range(300, 320)))
    partitions = np.random.default_rng(0).integers(3, size=len(log))
    probe.create_input(3)
    for number in range(3):
        probe.produce([log[at] for at in np.flatnonzero(partitions == number)], number)
    # A stall must not cost the worker its partitions, or it would count some samples twice.
    kafka = replace(kafka, rekey=config.kafka.rekey, driver=driver, session_seconds=60, timeout_seconds=60)
    with worker(kafka, input=config.input, limits=config.limits) as monitor:
        monitor.reaches(samples=len(log))
    assert not monitor.counts["late_records"] and 337 <= monitor.counts["vectors"] <= 340
    (episode,) = [event for event in probe.alerts() if event.get("state") == "open"]
    assert 300 <= episode["start_row"] < 305 and episode["features"][0]["feature"].startswith("queue_length{")
