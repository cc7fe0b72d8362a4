"""Restarts, damage, retention, changed settings and changed topics."""

import time
import weakref
from types import SimpleNamespace

import pytest
from kafka import TopicPartition

from benchmarks.rig import Stream, wait_until
from stream_outliers.errors import SnapshotError, UserError
from stream_outliers.kafka import outbox, topics
from stream_outliers.kafka.drivers.base import BrokerError, Partition, Receipt, Record
from stream_outliers.kafka.journal import Journal
from stream_outliers.kafka.scoring import Scoring
from stream_outliers.kafka.worker import tuned_process
from stream_outliers.pipeline.commands import Command
from tests.kafka.harness import administer, assert_alerts_equal_scan, changed, cli, grow, work, worker


def damage_manifests(probe, newest):
    log = Partition(probe.settings.topic, 0)
    shelf = topics.shelf(probe.settings, log)
    keys = [key for key in probe.read_latest(shelf, f"{log}/".encode()) if b"manifest" in key]
    probe.write(shelf, [(key, b"damaged") for key in keys[-newest:]])


def test_a_restart_neither_warms_up_nor_repeats_and_damage_falls_back(kafka, probe, caplog, no_handover):
    kafka, stream = changed(kafka, checkpoint_seconds=3600), Stream(spikes=0.01)
    probe.create_input().produce(stream.values(1500))
    work(kafka, 1500)
    probe.produce(stream.values(1000))
    resumed = work(changed(kafka, driver="kafka-python"), 1000)
    assert resumed.counts["messages"] == resumed.score_counts.sum() == 1000
    alerts = assert_alerts_equal_scan(probe, at_least=5)
    assert len(alerts) == len({event["id"] for event in alerts})

    damage_manifests(probe, newest=1)
    fallen_back = work(kafka, 1000)
    assert fallen_back.counts["damaged_snapshots"] == 1 and fallen_back.score_counts.sum() == 1000
    assert "the one before it is tried" in caplog.text
    assert_alerts_equal_scan(probe)

    damage_manifests(probe, newest=2)
    with pytest.raises(SnapshotError, match="model reset --partition 0"):
        work(kafka, 1)
    assert cli(kafka, "model", "reset", "--partition", "0", "--wait", "0").stdout.startswith("partition 0: ")
    assert work(kafka, 2500).counts["vectors"] == 2500


def test_no_checkpoint_passes_an_alert_that_was_not_delivered(kafka, probe, monkeypatch):
    monkeypatch.setattr(topics, "_message_bytes", lambda _: 1 << 20)  # as if the limit were lowered after the start
    probe.create_input().produce(Stream().values(2000))
    topics.provide(probe, topics.Need(kafka.alerts, "alerts", (), 1, {"max.message.bytes": "100"}))
    with pytest.raises(UserError, match=f"refused to write to topic {kafka.alerts}"), worker(kafka) as monitor:
        monitor.reaches(checkpoints=1)
    assert not probe.saved_everything()


def test_records_that_retention_removed_are_counted(kafka, probe, caplog):
    stream = Stream()
    probe.create_input().produce(stream.values(100))
    work(kafka, 100)
    probe.produce(stream.values(100))
    with administer(kafka) as admin:
        admin.delete_records({TopicPartition(kafka.topic, 0): 170})
    counts = work(kafka, 30).counts
    assert (counts["expired_records"], counts["messages"]) == (70, 30)
    assert "retention removed 70 offsets" in caplog.text


def test_changed_settings_are_pinned_or_refused(kafka, probe, no_handover):
    stream = Stream()
    probe.create_input().produce(stream.values(1000, host="a"))
    work(kafka, 1000)
    probe.produce(stream.values(1000, host="a"))
    assert work(kafka, 1000, detector={"false_alarm_rate": 0.05}).score_counts.sum() == 1000
    notices = [event["id"] for event in assert_alerts_equal_scan(probe) if event.get("kind") == "configured"]
    assert len(notices) == 1 and notices[0].startswith(f"{kafka.topic}/0/1000/")
    with pytest.raises(UserError, match="group_by"):
        work(kafka, 1, input={"group_by": "host"})
    with pytest.raises(UserError, match=r"began with kafka\.rekey = false"):
        work(changed(kafka, rekey=True), 1)


def test_added_partitions_are_explained_and_read_whole_and_a_new_topic_is_refused(kafka, probe, caplog):
    kafka = changed(kafka, start="latest", session_seconds=2)  # it looks for partitions once a session
    probe.create_input()
    with worker(kafka) as monitor:
        grow(kafka, 2)
        wait_until(lambda: len(probe.partitions(kafka.topic)) == 2, "the new partition")
        probe.produce(Stream().values(10), partition=1)
        monitor.reaches(messages=10, added_partitions=1)
    assert "gained 1 partition: each new one warms up" in caplog.text
    with administer(kafka) as admin:
        admin.delete_topics([kafka.topic])
    wait_until(lambda: not probe.describe(kafka.topic), "the topic to go")
    probe.create_input(2)
    with pytest.raises(UserError, match="made anew"):
        work(kafka, 1)


def test_models_move_between_workers_without_a_replay(kafka, probe):
    kafka, streams = changed(kafka, checkpoint_seconds=3600), [Stream(seed=0), Stream(seed=1)]
    probe.create_input(2)

    def produce():
        for number, stream in enumerate(streams):
            probe.produce(stream.values(800), number)

    produce()
    with worker(kafka) as first:
        first.reaches(messages=1600)
        with worker(changed(kafka, driver="kafka-python")) as second:
            second.wait(lambda: len(first.logs) == len(second.logs) == 1)
            produce()
            second.reaches(messages=800)
            first.reaches(messages=2400)
    assert second.counts["messages"] == second.score_counts.sum() == 800
    assert_alerts_equal_scan(probe)


def test_a_command_waits_for_all_that_an_evicted_owner_may_still_judge(kafka, probe, monkeypatch, no_handover):
    stream, log = Stream(), Partition(kafka.topic, 0)
    probe.create_input().produce(stream.values(100))
    topics.provide(probe, topics.state_need(kafka))
    journal = Journal(probe)
    journal.claim([log])
    journal.request([log], Command(action="freeze", id="order"))
    # These arrive after the takeover, but before the old owner must have noticed it.
    clock = SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: probe.produce(stream.values(50)))
    monkeypatch.setattr("stream_outliers.kafka.worker.time", clock)
    with worker(kafka) as monitor:
        monitor.wait(lambda: journal.catch_up() or journal.logs[log].pins)
    assert [pin.offset for pin in journal.logs[log].pins] == [150]


def test_silence_closes_an_episode_by_a_tick_that_a_replay_repeats(kafka, probe):
    stream = Stream()
    values = stream.values(1000)
    values += [str([100 * at, *row[1:]]).encode() for at, row in enumerate(stream.rows(10).tolist(), 1)]
    now = int(time.time()) * 1000  # for all, so that a stall of the sender is no silence
    probe.create_input().new_producer().send(kafka.topic, [Record(None, value, 0, now) for value in values]).wait(60)
    with worker(kafka, episodes={"silence_seconds": 0.5}) as monitor:
        monitor.reaches(messages=1010)
        monitor.wait(
            lambda: any(event.get("end_row", 0) >= 1000 and event["state"] == "closed" for event in probe.alerts())
        )
    assert_alerts_equal_scan(probe)


def test_the_outbox_waits_for_a_broker_that_confirms_nothing(monkeypatch):
    monkeypatch.setattr(topics, "record_room", lambda *_: 2 << 20)

    class Silent:
        settings, timeout, accepted = None, 0.01, 0

        def new_producer(self, _):
            return self

        def send(self, topic, records):
            self.accepted += len(records)
            return Receipt(len(records))

    cluster = Silent()
    box = outbox.Outbox(cluster, ["alerts"])
    with pytest.raises(BrokerError, match="did not confirm"):
        box.send("alerts", [Record(None, bytes(1 << 20))] * 100)
    assert cluster.accepted == outbox.MAX_UNCONFIRMED_BYTES >> 20


def test_rekeyed_history_keeps_its_times_and_is_not_old_to_retention(kafka, probe):
    kafka = probe.settings = changed(kafka, rekey=True)
    long_ago = 1_500_000_000_000
    probe.admin.create(kafka.topic, 1, {"retention.ms": "-1"})
    records = [Record(None, value, 0, long_ago) for value in Stream().values(1500)]
    probe.create_input().new_producer().send(kafka.topic, records).wait(30)
    work(kafka, 1500)
    assert {event["time"] for event in assert_alerts_equal_scan(probe)} == {"2017-07-14T02:40:00Z"}
    assert all((batch.timestamps > long_ago).all() for batch in probe.read(Partition(kafka.log, 0)))


def test_a_failed_refit_keeps_the_model_and_is_counted(kafka, probe, monkeypatch):
    stream = Stream()
    probe.create_input().produce(stream.values(1000))
    with worker(kafka) as monitor:
        monitor.reaches(messages=1000)
        monkeypatch.setattr("stream_outliers.detector.refit.Refit.run", lambda _: 1 / 0)
        scored = monitor.score_counts.sum()
        probe.produce(stream.values(2000))
        monitor.reaches(messages=3000, refit_failures=1)
    assert monitor.score_counts.sum() == scored + 2000


def test_a_reconnect_frees_the_models_that_it_drops(kafka, probe, monkeypatch, no_handover):
    probe.create_input().produce(Stream().values(10))
    held, handle = [], Scoring.handle

    def fail_once(task, messages):
        held.append(weakref.ref(task.pipeline))
        if len(held) == 1:
            raise BrokerError("away")
        handle(task, messages)

    monkeypatch.setattr(Scoring, "handle", fail_once)
    with tuned_process(), worker(kafka) as monitor:
        monitor.reaches(messages=10, reconnects=1)
        assert held[0]() is None and held[-1]() is not None
