"""The journal stays small, and says the same whatever compaction has removed so far."""

from types import SimpleNamespace

import numpy as np
import pytest
from kafka import TopicPartition

from benchmarks.rig import Stream
from stream_outliers import Detector
from stream_outliers.kafka import topics
from stream_outliers.kafka.drivers.base import Partition
from stream_outliers.kafka.entries import Answer, Begin, Pin, Release
from stream_outliers.kafka.journal import Journal, without_model
from stream_outliers.kafka.scoring import Scoring
from stream_outliers.pipeline.commands import Command
from stream_outliers.pipeline.settings import EpisodeSettings, PipelineSettings
from tests.kafka.harness import administer, assert_alerts_equal_scan, changed, work, worker


@pytest.fixture
def journal(kafka, probe):
    topics.provide(probe, topics.state_need(kafka))
    return Journal(probe)


def kept(probe, number):
    return probe.read_latest(Partition(probe.settings.state, number), b"")


def gist(history):
    return history.epoch, history.horizon, history.begin, history.pins, history.forgotten, history.pending


def test_a_summary_gives_the_same_history_whichever_deleted_entries_are_left(kafka, probe, journal):
    log, other, evicted = Partition(kafka.topic, 0), Partition(kafka.topic, 1), Journal(probe)
    settings = PipelineSettings(episodes=EpisodeSettings(quiet_rows=7))
    old = evicted.claim([log])[log]
    journal.request([log], Command(action="freeze", id="done"))
    journal.request([log, other], Command(action="thaw", id="waiting"))
    pins = [Command(action="configure", settings=settings, sequence=0), Command(action="freeze", id="done", sequence=1)]
    pins += [Command(action="tick", sequence=number) for number in range(2, 130)]
    evicted.append(Begin(log, old, 5, PipelineSettings()), *(Pin(log, old, pin) for pin in pins))
    new = journal.claim([log])[log]
    evicted.append(Pin(log, old, Command(action="reset", sequence=130)))
    evicted.sum_up(log, old, 130)
    journal.sum_up(log, new, 1)
    evicted.request([log], Command(action="accept", id="unseen"))
    journal.sum_up(log, new, 9)
    journal.append(Release(log, new, 99))

    waiting = {"waiting": Command(action="thaw", id="waiting"), "unseen": Command(action="accept", id="unseen")}
    wanted = new, 99, Begin(log, old, 5, settings), pins[10:], 10, waiting
    assert gist(journal.logs[log]) == wanted
    live, batches = kept(probe, topics.JOURNAL), list(probe.read(journal.partition))
    assert len(live) == 9  # a claim, three requests, a summary with three entries of pins, and a release
    for seed in range(40):
        lucky = np.random.default_rng(seed).random
        left = [
            each.take(np.flatnonzero([key in live or lucky() < seed / 39 for key in each.keys])) for each in batches
        ]
        reader = Journal(SimpleNamespace(settings=kafka, offset=lambda *_: 1, read=lambda *_, left=left: left))
        assert gist(reader.logs[log]) == wanted and list(reader.logs[other].pending) == ["waiting"]


def test_an_imported_model_is_deleted_once_no_log_needs_it(kafka, probe, journal):
    logs, command = [Partition(kafka.topic, n) for n in range(3)], Command(action="import", id="i", model=b"model")
    journal.request(logs, command)
    epochs = journal.claim(logs)
    journal.append(*(Pin(log, epochs[log], without_model(command)) for log in logs[:2]))
    journal.append(Answer(logs[2], epochs[logs[2]], "i", False, "refused"))
    for log, forget in zip(logs, (1, 0, 0), strict=True):
        journal.sum_up(log, epochs[log], forget)
    assert Journal(probe).with_model(logs[1], without_model(command)) == command
    journal.sum_up(logs[1], epochs[logs[1]], 1)
    assert not kept(probe, topics.IMPORTS) and len(kept(probe, topics.JOURNAL)) == 6


def test_a_worker_keeps_the_pins_that_a_dump_needs_until_retention_takes_their_place(kafka, probe, monkeypatch):
    monkeypatch.setattr("stream_outliers.kafka.task.LEAST_GROWTH", 0)
    kafka, stream, log = changed(kafka, checkpoint_seconds=3600), Stream(spikes=0.02), Partition(kafka.topic, 0)
    probe.create_input().produce(stream.values(1000))
    with worker(kafka) as monitor:
        journal = Journal(probe)
        history = journal.logs[log]

        def order(name, action, **more):
            journal.request([log], Command(action=action, id=name, **more))
            monitor.wait(lambda: journal.catch_up() or (name in history.answers and not history.growth))

        monitor.reaches(messages=1000)
        order("a", "import", model=Detector().to_bytes())
        probe.produce(stream.values(100))
        monitor.reaches(messages=1100)
        order("b", "freeze")
        order("c", "thaw")
        assert [pin.id for pin in history.pins] == ["a", "b", "c"]
        assert_alerts_equal_scan(probe)
        with administer(kafka) as admin:
            admin.delete_records({TopicPartition(*log): 1050})
        order("d", "freeze")
    assert [pin.id for pin in Journal(probe).logs[log].pins] == ["b", "c", "d"]
    assert not kept(probe, topics.IMPORTS) and len(kept(probe, topics.JOURNAL)) == 5
    probe.produce(stream.values(10))
    assert work(kafka, 10).counts["messages"] == 10


@pytest.mark.parametrize(("start", "saved", "needless"), [(0, 20, 5), (0, 3, 3), (12, 20, 13), (12, 8, 8)])
def test_no_pin_is_forgotten_before_both_snapshots_hold_it(monkeypatch, start, saved, needless):
    monkeypatch.setattr("stream_outliers.kafka.scoring.KEPT_PINS", 15)
    pins = [Command(action="tick", offset=number, sequence=number) for number in range(20)]
    task = SimpleNamespace(
        log=None,
        history=SimpleNamespace(pins=pins, begin=SimpleNamespace(offset=0)),
        session=SimpleNamespace(cluster=SimpleNamespace(offset=lambda *_: start)),
        _saved_pins=[saved, 20, 20],
    )
    assert Scoring.needless_pins(task) == needless
