import msgspec
import pytest

from benchmarks.rig import WorkerProcess, wait_until
from stream_outliers.cli.settings import load_config
from tests.kafka.harness import assert_alerts_equal_scan, changed, work
from tests.raters.feeds import TARGET, encoded, members, rows


@pytest.mark.xdist_group("kafka")
def test_a_ring_is_caught_across_partitions_and_a_restart(kafka, probe, tmp_path):
    connector, ratings = load_config(connector="ratings"), rows(ring=15)
    probe.settings = kafka = changed(kafka, rekey=connector.kafka.rekey)
    # Nearly the longest list of trusted users, which must fit in the records that hold the settings.
    trusted = [f"absent-{number:030}" for number in range(19_900)]
    tables = {"input": msgspec.to_builtins(connector.input), "ratings": {"review_quiet_seconds": 1, "trusted": trusted}}
    middle = [index for index, row in enumerate(ratings) if row["user"].startswith("ring") and row["item"] == TARGET][2]

    def produce(part):
        for partition in range(2):
            probe.produce(encoded(row for row in part if int(row["user"][-1]) % 2 == partition), partition)

    def caught():
        rings = [event for event in probe.alerts() if event["type"] == "episode"]
        return {event["key"] for event in probe.alerts()} >= members(15) and rings

    probe.create_input(2)
    produce(ratings[:middle])
    work(kafka, middle, **tables)
    produce(ratings[middle:])
    with WorkerProcess(tmp_path, kafka=kafka, **tables) as daemon:
        ring = wait_until(caught, "the ring", pause=0.5)[-1]
        wait_until(lambda: daemon.metric("stream_outliers_ratings_total") == len(ratings) - middle, "all ratings")
        metrics = daemon.get("/metrics")
        assert daemon.stop() == 0
    assert (ring["details"]["targets"][0]["item"], ring["details"]["direction"]) == (TARGET, "push")
    assert TARGET in metrics and "ring-" not in metrics and "user-" not in metrics
    assert_alerts_equal_scan(probe, at_least=15)
