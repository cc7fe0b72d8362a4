import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_outliers import Detector
from stream_outliers.errors import SnapshotError, UserError
from stream_outliers.pipeline.commands import Command
from stream_outliers.pipeline.dump import DumpWriter, replay
from stream_outliers.pipeline.pipeline import Pipeline
from stream_outliers.web.monitor import Monitor
from tests.pipeline.logs import Result, messages, objects, run, settings, vectors

LOG = messages(objects(vectors(1500, spikes=[*range(590, 600), 1400]), step=1))


def command(result, **fields):
    pinned = result.pipeline.pin(Command(**fields))
    result.add(result.pipeline.settle())
    return pinned


def test_a_dump_replays_the_commands_where_they_were_pinned(tmp_path):
    live = Result(Pipeline(settings(), "t", 0))
    orders = {
        400: {"action": "freeze"},
        450: {"action": "thaw"},
        600: {"action": "tick", "seconds": 1000},
        650: {"action": "rollback"},
        660: {"action": "accept"},
        700: {"action": "configure", "settings": settings(detector={"false_alarm_rate": 0.02})},
        900: {"action": "reset"},
    }
    with (tmp_path / "log.dump").open("wb") as file:
        writer = DumpWriter(file, "t", 0, settings())
        for offset, order in orders.items():
            live.add(live.pipeline.feed(LOG.slice(0, offset)))
            writer.command(command(live, **order))
        live.add(live.pipeline.feed(LOG))
        writer.messages(LOG)
    replayed = Result(live.pipeline)
    for output in replay(tmp_path / "log.dump"):
        replayed.add(output)
    assert replayed.outline() == live.outline() != run(settings(), LOG).outline()
    assert live.pipeline.statuses()[0].status.rows == 600


def test_a_pinned_command_survives_a_crash_and_acts_once():
    before = run(settings(), LOG.slice(0, 400)).pipeline
    pinned = before.pin(Command(action="freeze", id="x"))
    after = Pipeline.restore(before.snapshot().parts)
    after.schedule(pinned)
    assert not after.statuses()[0].status.frozen
    assert [event.id for event in after.settle().events] == ["t/0/400/-1/command/0"]
    assert after.statuses()[0].status.frozen
    assert after.command_ids == ["x"]
    assert after.pin(Command(action="thaw")).sequence == 1


def test_a_tick_closes_the_episode_of_a_silent_stream():
    result = run(settings(), LOG.slice(0, 600))
    assert result.pipeline.statuses()[0].episode.start_row == 590
    assert not result.pipeline.wants_tick(899) and result.pipeline.wants_tick(900)
    command(result, action="tick", seconds=950)
    assert result.events("episode")[-1]["reason"] == "silence"
    assert result.pipeline.statuses()[0].episode is None
    assert not result.pipeline.wants_tick(10**6)


def test_an_imported_model_needs_no_warm_up():
    model = run(settings(), LOG.slice(0, 500)).pipeline.export()
    fresh = Result(Pipeline(settings(), "t"))
    command(fresh, action="import", model=model)
    fresh.add(fresh.pipeline.feed(LOG.slice(500, 700)))
    np.testing.assert_allclose(fresh.scores(), run(settings(), LOG.slice(0, 700)).scores()[500:], rtol=1e-4)


@pytest.mark.parametrize("own_rows", [0, 500])
def test_only_refits_made_here_are_counted_whatever_is_imported_or_reset(own_rows):
    elsewhere, watcher = run(settings(), LOG).pipeline, Monitor()
    result = Result(Pipeline(settings(), "t"))

    def counted():
        watcher.report("t/0", result.pipeline.statuses())
        return watcher.counts["refits"]

    def made(start, stop):
        before = sum(model.status.model for model in result.pipeline.statuses())
        result.pipeline.feed(LOG.slice(start, stop))
        return sum(model.status.model for model in result.pipeline.statuses()) - before

    assert counted() == 0
    refits = made(0, own_rows)
    command(result, action="import", model=elsewhere.export())
    assert counted() == refits < elsewhere.statuses()[0].status.refits
    refits += made(own_rows, 900)
    command(result, action="configure", settings=settings(alerts={"max_vector_events": 0}))
    command(result, action="reset")
    refits += made(900, 1500)
    assert counted() == refits > 0


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"action": "freeze", "key": "nobody"}, "no model with the key 'nobody'"),
        ({"action": "import", "model": b"junk"}, "not a stream-outliers snapshot"),
        ({"action": "import", "key": "a", "model": Detector().to_bytes()}, "no keys"),
        ({"action": "configure", "settings": settings(input={"group_by": "f0"})}, "new kafka.group"),
    ],
)
def test_a_refused_command_changes_nothing(fields, message):
    pipeline = run(settings(), LOG.slice(0, 10)).pipeline
    before = pipeline.snapshot(everything=True)
    with pytest.raises(UserError, match=message):
        pipeline.pin(Command(**fields))
    assert pipeline.snapshot(everything=True) == before


def test_a_change_of_settings_keeps_the_model():
    result, new = run(settings(), LOG.slice(0, 500)), settings(alerts={"max_vector_events": 0})
    assert result.pipeline.reconfigure(settings()) is None
    assert result.pipeline.reconfigure(new).offset == 500
    assert result.pipeline.reconfigure(new) is None
    later = Pipeline.restore(result.pipeline.snapshot().parts).feed(LOG)
    assert later.counts["warming_vectors"] == 0
    assert later.counts["capped_events"] == later.counts["outliers"] > 0


def keyed():
    return run(settings(input={"group_by": "host"}), objects(vectors(20), host=lambda row: row % 2)).pipeline


def test_only_changed_models_are_written_again():
    pipeline = keyed()
    assert len(pipeline.snapshot().parts) == 3
    pipeline.feed(messages([b'{"host":1,"f0":1}'], first=20))
    snapshot = pipeline.snapshot()
    assert (len(snapshot.parts), len(snapshot.names), snapshot.position) == (2, 3, 21)


def test_parts_of_two_snapshots_do_not_mix():
    pipeline = keyed()
    old = pipeline.snapshot().parts
    pipeline.feed(messages([b'{"host":1,"f0":1}'], first=20))
    with pytest.raises(SnapshotError, match="does not match"):
        Pipeline.restore(old | {"head": pipeline.snapshot().parts["head"]})


PARTS = keyed().snapshot().parts


@given(st.sampled_from(list(PARTS)), st.floats(0, 1), st.integers(0, 40), st.binary(max_size=8), st.booleans())
def test_a_damaged_snapshot_is_refused_cleanly(name, share, cut, insert, drop):
    start = int(share * len(PARTS[name]))
    damaged = PARTS | {name: PARTS[name][:start] + insert + PARTS[name][start + cut :]}
    if drop or damaged == PARTS:
        del damaged[name]
    with pytest.raises(SnapshotError):
        Pipeline.restore(damaged)
