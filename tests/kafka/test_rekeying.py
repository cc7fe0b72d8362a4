"""What must not reach the re-key topic, where it would be dropped in silence, and the copier's own recovery."""

import pytest

from benchmarks.rig import Probe, Stream
from stream_outliers.errors import UserError
from stream_outliers.kafka.checkup import examine
from stream_outliers.kafka.drivers.base import Partition
from stream_outliers.kafka.membership import Membership
from stream_outliers.pipeline.settings import PipelineSettings
from tests.kafka.harness import changed, work
from tests.kafka.test_recovery import damage_manifests


@pytest.fixture
def copied(kafka, probe, no_handover):
    """A group that has re-keyed 20 messages."""
    kafka = probe.settings = changed(kafka, rekey=True, group=f"{kafka.topic}-g", rekey_topic=f"{kafka.topic}-r")
    probe.create_input().produce(Stream().values(20, host="a", site="b"))
    work(kafka, 20, input={"group_by": "host"})
    return kafka


def test_a_rekey_topic_serves_one_input_and_a_worker_that_only_copies_checks_its_keys(copied, probe, monkeypatch):
    other = changed(copied, topic=f"{copied.topic}-2")
    with Probe(other) as second:
        second.create_input().produce(Stream().values(20, host="a"))
    with pytest.raises(UserError, match="began with other topics"):
        work(other, 1, input={"group_by": "host"})
    other = changed(other, group=f"{copied.group}-2")
    assert any("holds another group's records" in found.message for found in examine(other, PipelineSettings()))
    with pytest.raises(UserError, match="holds another group's records"):
        work(other, 1, input={"group_by": "host"})

    monkeypatch.setattr(Membership, "assigned", lambda _: frozenset([Partition(copied.topic, 0)]))
    probe.produce(Stream().values(20, host="a", site="b"))
    with pytest.raises(UserError, match="group_by"):
        work(copied, 0, input={"group_by": "site"})
    assert len(probe.values(copied.log)) == 20


def test_a_copier_whose_snapshots_are_all_damaged_copies_again_and_nothing_counts_twice(copied, probe):
    damage_manifests(probe, newest=2)
    probe.produce(Stream().values(10, host="a", site="b"))
    counts = work(copied, 30, input={"group_by": "host"}).counts
    assert (counts["duplicates"], counts["vectors"], counts["damaged_snapshots"]) == (20, 10, 1)
