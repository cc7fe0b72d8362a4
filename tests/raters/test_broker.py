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
    # The log must be the same on every run: no review on a silence, and one partition written at a time.
    own = {"review_quiet_seconds": 3600, "trusted": trusted}
    tables = {"input": msgspec.to_builtins(connector.input), "ratings": own}
    middle = [index for index, row in enumerate(ratings) if row["user"].startswith("ring") and row["item"] == TARGET][2]

    probe.create_input(2)
    probe.produce(encoded(ratings[:middle]), 0)
    work(kafka, middle, **tables)
    probe.produce(encoded(ratings[middle:]), 1)
    with WorkerProcess(tmp_path, kafka=kafka, **tables) as daemon:
        wait_until(lambda: daemon.metric("stream_outliers_ratings_total") == len(ratings) - middle, "all ratings")
        metrics = wait_until(lambda: TARGET in (page := daemon.get("/metrics") or "") and page, "the ring's target")
        assert daemon.stop() == 0
    alerts = assert_alerts_equal_scan(probe, at_least=15)
    ring = [event for event in alerts if event["type"] == "episode"][-1]
    assert {event["key"] for event in alerts} >= members(15)
    assert (ring["details"]["targets"][0]["item"], ring["details"]["direction"]) == (TARGET, "push")
    assert "ring-" not in metrics and "user-" not in metrics
