"""The snapshot store and the journal, on the real broker."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stream_outliers.errors import SnapshotError
from stream_outliers.kafka import topics
from stream_outliers.kafka.drivers.base import Partition
from stream_outliers.kafka.entries import Pin, Release
from stream_outliers.kafka.journal import Journal
from stream_outliers.kafka.store import CHUNK_BYTES, SnapshotStore
from stream_outliers.pipeline.commands import Command


@pytest.fixture
def log(kafka, probe):
    topics.provide(probe, topics.state_need(kafka))
    return Partition(kafka.topic, 1)


def noise(size, seed=0):
    return np.random.default_rng(seed).bytes(size)


def stored(probe, log):
    return probe.read_latest(topics.shelf(probe.settings, log), f"{log}/".encode())


def latest(probe, log):
    return SnapshotStore(probe, log).load(dict)


def test_large_state_is_chunked_only_changes_are_written_and_two_generations_are_kept(probe, log):
    store, big = SnapshotStore(probe, log, epoch=0), noise(3_000_000)
    assert latest(probe, log) is None
    assert store.save(
        10, {"big": big, "small": b"1", "gone": b"x", "empty": b""}, ["big", "small", "gone", "empty"]
    ) > len(big)
    assert store.save(20, {"small": b"2"}, ["big", "small", "empty"]) < 2000
    assert store.save(30, {"big": big[:-1] + b"!"}, ["big", "small", "empty"]) < CHUNK_BYTES
    assert latest(probe, log) == ({"big": big[:-1] + b"!", "small": b"2", "empty": b""}, 30, 0)
    kept = stored(probe, log)
    assert sum(b"manifest" in key for key in kept) == 2 and not {b"1", b"x"} & set(kept.values())
    neighbour = Partition(log.topic, log.number + topics.SHELVES)
    assert latest(probe, neighbour) is None


def test_an_evicted_writer_harms_nothing_and_its_leavings_are_removed(probe, log):
    evicted = SnapshotStore(probe, log, epoch=3)
    evicted.save(10, {"model": b"shared"}, ["model"])
    owner = SnapshotStore(probe, log, epoch=7)
    assert owner.load(dict).position == 10
    owner.save(15, {"model": b"shared"}, ["model"])
    for position in (20, 30, 40):
        evicted.save(position, {"model": b"late %d" % position}, ["model"])
    assert latest(probe, log) == ({"model": b"shared"}, 15, 0)

    heir = SnapshotStore(probe, log, epoch=9)
    heir.load(dict)
    heir.save(50, {"model": b"new"}, ["model"])
    assert {key.split(b"/")[2] for key in stored(probe, log)} == {b"7", b"9"}


def test_broken_bytes_give_the_snapshot_before_or_a_clean_refusal(probe, log):
    store, shelf = SnapshotStore(probe, log, epoch=0), topics.shelf(probe.settings, log)
    generations = {position: {"head": noise(40, position), "model": noise(300)} for position in (1, 2)}
    for position, parts in generations.items():
        store.save(position, parts, parts)
    whole, outcomes = stored(probe, log), set()

    class Damaged:
        settings = probe.settings

        def __init__(self, records):
            self.read_latest = lambda *_: records

    @settings(max_examples=300, suppress_health_check=list(HealthCheck))
    @given(st.sampled_from(sorted(whole)), st.integers(0, 400), st.integers(0, 50), st.none() | st.binary(max_size=20))
    def check(key, start, length, junk):
        records = dict(whole)
        if junk is None:
            del records[key]
        else:
            records[key] = whole[key][:start] + junk + whole[key][start + length :]
        try:
            restored = SnapshotStore(Damaged(records), log).load(dict)
        except SnapshotError as error:
            assert "model reset" in str(error) and whole[key] == noise(300)  # the one chunk that both need
            outcomes.add("refused")
        else:
            assert restored.state == generations[restored.position]
            outcomes.add(restored.position)

    check()
    assert outcomes == {1, 2, "refused"}
    probe.write(shelf, [(f"{log}/0/manifest-2".encode(), b"junk")])
    assert latest(probe, log) == (generations[1], 1, 1)


def test_what_an_evicted_owner_writes_to_the_journal_does_not_count(probe, log):
    evicted, owner = Journal(probe), Journal(probe)
    old = evicted.claim([log])[log]
    evicted.append(Pin(log, old, Command(action="freeze", offset=1, sequence=0)))
    new = owner.claim([log])[log]
    evicted.append(Pin(log, old, Command(action="reset", offset=2, sequence=1)), Release(log, old, 2))
    owner.append(Pin(log, new, Command(action="thaw", offset=9, sequence=1)))
    history = Journal(probe).logs[log]
    assert [pin.action for pin in history.pins] == ["freeze", "thaw"]
    assert history.epoch == evicted.logs[log].epoch == new and history.owned and history.inherited_horizon is None


def test_another_program_s_topic_is_an_error(probe, log):
    probe.write(Partition(probe.settings.state, topics.JOURNAL), [(b"key", b"not ours")])
    with pytest.raises(SnapshotError, match="another program's topic"):
        Journal(probe)
