"""The contract that both drivers keep."""

import socket
import threading
from contextlib import closing

import confluent_kafka
import pytest

from benchmarks.rig import wait_until
from stream_outliers.errors import UserError
from stream_outliers.kafka.cluster import Cluster
from stream_outliers.kafka.drivers import choose_driver
from stream_outliers.kafka.drivers.base import BrokerError, OutOfRangeError, Partition, Receipt, Record
from stream_outliers.kafka.membership import Membership
from stream_outliers.kafka.settings import KafkaSettings
from stream_outliers.kafka.topics import Need, needs, partition_of, provide
from tests.kafka.harness import changed, grow


@pytest.fixture
def cluster(kafka, driver):
    with Cluster(changed(kafka, driver=driver)) as cluster:
        assert cluster.driver.name.startswith(driver)
        provide(cluster, Need(kafka.topic, "input", ("READ", "WRITE"), 3, {"retention.ms": "-1"}))
        yield cluster


def everything(cluster, partition):
    return [
        row
        for batch in cluster.read(partition)
        for row in zip(batch.offsets.tolist(), batch.keys, batch.values, strict=True)
    ]


def test_the_fast_driver_is_taken_when_installed():
    assert choose_driver(KafkaSettings()).name.startswith("confluent-kafka")


def test_an_absent_broker_leaves_no_thread_behind(driver, closed_address):
    settings = KafkaSettings(brokers=closed_address, driver=driver, timeout_seconds=0.6)
    before = set(threading.enumerate())
    with pytest.raises(BrokerError, match="failed to answer"):
        Cluster(settings)
    wait_until(lambda: set(threading.enumerate()) <= before, "the threads to end")


def test_a_broker_that_hangs_or_is_away_keeps_no_client_from_the_others(kafka, probe, driver, closed_address):
    log = Partition(probe.create_input().settings.topic, 0)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        brokers = f"127.0.0.1:{mute.getsockname()[1]},{kafka.brokers},{closed_address}"
        with Cluster(changed(kafka, brokers=brokers, driver=driver)) as cluster:
            cluster.write(log, [(b"key", b"value")])
            assert everything(cluster, log) == [(0, b"key", b"value")]


def test_topics_are_described_and_created(cluster, kafka, probe):
    info = cluster.describe(kafka.topic)
    assert info.partitions == 3 and {"READ", "WRITE", "DESCRIBE_CONFIGS"} <= info.rights
    assert info.identity == probe.describe(kafka.topic).identity != 0
    assert cluster.admin.topic_settings(kafka.topic)["retention.ms"] == "-1"
    cluster.admin.create(kafka.topic, 1, {})
    cluster.admin.create(kafka.alerts, 1, {}, dry_run=True)
    assert cluster.describe(kafka.topic).partitions == 3
    assert cluster.describe(kafka.alerts) is None


def test_our_topics_get_as_many_replicas_as_the_input(cluster, kafka, monkeypatch):
    info = cluster.describe(kafka.topic)
    assert info.replicas == 1
    with monkeypatch.context() as patch:
        patch.setattr(cluster, "describe", lambda _: info._replace(replicas=3))
        state = next(need for need in needs(cluster, grouped=False) if need.role == "state")
    assert state.settings["min.insync.replicas"] == "2" and state.settings["cleanup.policy"] == "compact"
    with pytest.raises(UserError, match="replication factor of 3"):  # this cluster has one broker
        provide(cluster, state)


def test_records_come_back_as_sent_and_keys_go_where_java_puts_them(cluster, kafka):
    producer, keys = cluster.new_producer(), [b"key-%d" % number for number in range(30)]
    first = [Record(None, b"one", 1, 1_700_000_000_000), Record(b"gone", None, 1), Record(b"", b"", 1)]
    assert producer.send(kafka.topic, first).wait(30) == 2
    one = Partition(kafka.topic, 1)
    assert everything(cluster, one) == [(0, None, b"one"), (1, b"gone", None), (2, b"", b"")]
    assert next(cluster.read(one)).timestamps[0] == 1_700_000_000_000
    producer.send(kafka.topic, [Record(key, b"keyed") for key in keys]).wait(30)
    for partition in cluster.partitions(kafka.topic):
        found = [key for _, key, value in everything(cluster, partition) if value == b"keyed"]
        assert found == [key for key in keys if partition_of(key, 3) == partition.number]


def test_a_refused_record_fails_its_receipt(cluster, kafka):
    with pytest.raises(UserError, match=r"refused to write.*[Ll]arge"):
        cluster.new_producer().send(kafka.topic, [Record(None, bytes(2_000_000), 0)]).wait(30)


def test_a_receipt_waits_for_every_record():
    receipt = Receipt(2)
    receipt.delivered(7)
    with pytest.raises(BrokerError, match="did not confirm"):
        receipt.wait(0)
    receipt.delivered(8)
    assert receipt.wait(0) == 8


def test_every_codec_is_read(cluster, kafka):
    codecs = ["gzip", "snappy", "lz4", "zstd"]
    for codec in codecs:
        producer = confluent_kafka.Producer({"bootstrap.servers": kafka.brokers, "compression.type": codec})
        producer.produce(kafka.topic, codec.encode() * 500, partition=0)
        assert producer.flush(30) == 0
    assert [row[2] for row in everything(cluster, Partition(kafka.topic, 0))] == [c.encode() * 500 for c in codecs]


def test_only_committed_transactions_are_read_and_markers_are_passed(cluster, kafka):
    producer = confluent_kafka.Producer({"bootstrap.servers": kafka.brokers, "transactional.id": kafka.topic})
    producer.init_transactions(60)
    for value, end in [(b"kept", producer.commit_transaction), (b"aborted", producer.abort_transaction)] * 2:
        producer.begin_transaction()
        producer.produce(kafka.topic, value, partition=0)
        producer.flush(30)
        end(30)
    log = Partition(kafka.topic, 0)
    wait_until(lambda: cluster.offset(log, "end") == 8, "the last marker")
    assert everything(cluster, log) == [(0, None, b"kept"), (4, None, b"kept")]
    assert [len(batch) for batch in cluster.read(log, 5)] == []


def test_a_reader_follows_its_seeks_and_reports_an_offset_that_is_not_there(cluster, kafka):
    logs = cluster.partitions(kafka.topic)
    for log in logs:
        cluster.write(log, [(b"k", b"%d" % number) for number in range(5)])
    reader = cluster.new_reader()
    for positions in ({logs[0]: 3, logs[1]: 4}, {logs[0]: 1, logs[2]: 0}):
        reader.seek(positions)
        seen, wanted = [], [(log.number, at) for log, start in positions.items() for at in range(start, 5)]
        while len(seen) < len(wanted):
            seen += [(batch.partition, at) for batch in reader.poll(1) for at in batch.offsets.tolist()]
        assert sorted(seen) == wanted
    reader.seek({logs[0]: 99})
    with pytest.raises(OutOfRangeError):
        wait_until(lambda: reader.poll(0.1), "the error")


def test_a_member_is_given_added_partitions_however_short_its_polls(cluster, kafka):
    assignments, driver = [], choose_driver(changed(cluster.settings, session_seconds=2))  # it looks once a session
    with closing(driver.member([kafka.topic], assignments.append)) as member:
        for width in (3, 4):
            grow(kafka, width)
            wait_until(lambda: member.poll(0.01) or width in map(len, assignments), "the partitions", pause=0)  # noqa: B023


def test_members_on_different_drivers_share_a_group_and_commit(kafka, probe):
    probe.create_input(4)
    everything = set(probe.partitions(kafka.topic))
    drivers = [choose_driver(changed(kafka, driver=name)) for name in ("kafka-python", "confluent-kafka")]
    tool = confluent_kafka.Consumer({"bootstrap.servers": kafka.brokers, "group.id": kafka.group_id})

    def committed(members):
        for member in members:  # again each time, as checkpoints do: one may be refused during a rebalance
            for log in member.assigned():
                member.commit(log, 10 + log.number)
        found = tool.committed([confluent_kafka.TopicPartition(*log) for log in sorted(everything)], 60)
        return [each.offset for each in found] == [10, 11, 12, 13]

    with closing(tool), closing(Membership(drivers[0], [kafka.topic])) as first:
        with closing(Membership(drivers[1], [kafka.topic])) as second:
            wait_until(lambda: [len(each.assigned() or ()) for each in (first, second)] == [2, 2], "an even split")
            assert first.assigned() | second.assigned() == everything
            wait_until(lambda: committed([first, second]), "the commits", pause=0.2)
        wait_until(lambda: first.assigned() == everything, "the leaver's partitions")
