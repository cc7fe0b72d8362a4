import json
from dataclasses import replace

import numpy as np
import pytest

from stream_outliers import Detector
from stream_outliers.formats.messages import Reject
from stream_outliers.pipeline.output import COUNTERS
from tests.pipeline.logs import START, messages, objects, random_cuts, run, settings, vectors

INCIDENT = range(700, 720)


def test_the_scores_are_the_bare_detectors_in_every_format():
    X = vectors(900, spikes=[600]).astype(np.float32)
    expected = Detector().process(X).score
    logs = [
        (settings(), [json.dumps(row).encode() for row in X.tolist()]),
        (settings(), [json.dumps(block.tolist()).encode() for block in np.split(X, 9)]),
        (settings(), objects(X)),
        (settings(input={"format": "float32"}), [row.tobytes() for row in X]),
        (settings(input={"format": "float32", "dimensions": 6}), [block.tobytes() for block in np.split(X, 9)]),
    ]
    for config, values in logs:
        np.testing.assert_allclose(run(config, values, [4, 5]).scores(), expected, rtol=1e-3)


def test_an_event_says_where_when_and_why():
    X = vectors(900, spikes=[605])
    values = [block.astype("<f4").tobytes() for block in np.split(X, 90)]
    log = messages(values, first=1000, timestamps=1000 * (START + np.arange(90)))
    result = run(settings(input={"format": "float32", "dimensions": 6}), log)
    event = next(event for event in result.events("vector") if event["row"] == 605)
    assert (event["id"], event["time"], event["outlier"]) == ("t/0/1060/5", "2023-11-14T22:14:20Z", True)
    assert event["features"][0]["feature"] == "1"
    assert event["features"][0]["observed"] == pytest.approx(X[605, 1], rel=1e-5)


def messy_log():
    """Keys that come and go, gaps in time, names that appear and vanish in any order, and all kinds of bad message."""
    random = np.random.default_rng(1)
    X = vectors(2400, spikes=[*range(1200, 1260), *range(1500, 1530), 2000])
    values, time = [], START
    for index, row in enumerate(X.tolist()):
        time += 2000 if index == 1230 else 10
        fields = {f"f{column}": value for column, value in enumerate(row) if random.random() > 0.05}
        fields |= {"late": row[0] * 2} if index > 900 else {}
        fields |= {"host": "ab"[index % 2] if index % 50 else f"rare-{index // 200}", "timestamp": time}
        fields |= {"note": "text"} if index > 1000 else {}
        names = random.permutation(list(fields)) if index % 7 == 0 else fields
        values.append(json.dumps({name: fields[name] for name in names}).encode())
    junk = [None, b"", b"{", b"[1,2]", b'{"host":"a","f0":"x"}', b'{"f0":1}', b'{"host":"a","f0":1,"timestamp":"x"}']
    for index in range(30, 2400, 41):
        values[index] = junk[index % len(junk)]
    return values


@pytest.mark.parametrize("grouped", [False, True])
def test_nothing_depends_on_the_batches_or_on_restarts(grouped):
    config = settings(
        input={"group_by": "host"} if grouped else {},
        limits={"keys": 4, "idle_key_seconds": 4000, "state_bytes": 2**21},
        alerts={"max_vector_events": 3, "per_seconds": 200},
        episodes={"silence_seconds": 600},
    )
    log = messy_log()
    whole = run(config, log)
    counts = whole.output.counts
    assert all(counts[name] for name in ("tombstones", "episodes", "capped_events"))
    assert not grouped or (counts["evicted_keys"] and counts["refused_key_records"])
    assert "silence" in [event.get("reason") for event in whole.events("episode")]
    assert set(counts) <= set(COUNTERS)
    assert len({event["id"] for event in whole.events()}) == len(whole.events())
    assert run(config, log, random_cuts(len(log), 15, 0), restart=True).outline() == whole.outline()
    assert run(config, log, [*random_cuts(len(log), 100, 1), *range(1190, 1270)]).outline() == whole.outline()


def test_bad_messages_change_no_score():
    good = objects(vectors(600))
    mixed = [value for index, row in enumerate(good) for value in ([row, b"oops", None] if index % 9 == 0 else [row])]
    result = run(settings(), mixed)
    np.testing.assert_allclose(result.scores(), run(settings(), good).scores(), rtol=1e-4)
    assert [mixed[reject.offset] for reject in result.output.rejects] == [b"oops"] * 67
    assert result.output.counts["tombstones"] == 67


def test_oversized_and_already_refused_messages_are_rejected():
    log = replace(messages([b"[1]", b"[1" + b" " * 99 + b"]", b"avro"]), refused={2: Reject(2, "unknown_schema", "7")})
    rejects = run(settings(limits={"message_bytes": 100}), log).output.rejects
    assert [(reject.offset, reject.reason) for reject in rejects] == [(1, "too_large"), (2, "unknown_schema")]


def test_too_little_observed_is_counted():
    values = [*objects(vectors(400)), b'{"f0":null}']
    result = run(settings(), values)
    assert result.output.counts["unscored_vectors"] == 1
    assert result.output.counts["warming_vectors"] == np.isnan(result.scores()).sum() - 1


def test_messages_read_twice_count_once():
    log = messages(objects(vectors(100)))
    result = run(settings(), log.slice(0, 60))
    assert result.add(result.pipeline.feed(log)).output.counts["vectors"] == result.pipeline.position == 100


def test_an_incident_pages_once_and_names_its_feature():
    opened, closed = run(settings(), objects(vectors(1000, spikes=INCIDENT), step=60)).events("episode")
    assert (opened["state"], closed["state"], closed["reason"]) == ("open", "closed", "quiet")
    assert opened["episode"] == closed["episode"]
    assert (closed["start_row"], closed["start"]) == (700, "2023-11-15T09:53:20Z")
    assert opened["end_row"] <= 702 and closed["count"] >= 20
    assert closed["features"][0]["feature"] == "f1"


def test_hourly_rows_are_not_taken_for_silence():
    events = run(settings(), objects(vectors(1000, spikes=INCIDENT), step=3600)).events("episode")
    assert [event.get("reason") for event in events] == [None, "quiet"]


def test_the_cap_holds_back_vector_events_but_not_the_episode():
    log = objects(vectors(720, spikes=INCIDENT), step=1)
    free, capped = run(settings(), log), run(settings(alerts={"max_vector_events": 2, "per_seconds": 10}), log)
    assert [event["row"] for event in capped.events("vector") if event["row"] >= 700] == [700, 701, 710, 711]
    assert capped.output.counts["capped_events"] == len(free.events("vector")) - len(capped.events("vector"))
    assert capped.events("episode") == free.events("episode") != []


def test_a_wild_timestamp_does_not_use_up_the_cap():
    log = objects(vectors(720, spikes=[650, *INCIDENT]), timestamp=lambda row: 9e10 if row == 650 else START + row)
    events = run(settings(alerts={"max_vector_events": 1, "per_seconds": 10}), log).events("vector")
    assert [event["row"] for event in events if event["row"] >= 700] == [700, 710]


def test_message_timestamps_date_an_episode():
    log = messages(objects(vectors(800, spikes=INCIDENT)), timestamps=1000 * (START + np.arange(800)))
    closed = run(settings(), log, [701]).events("episode")[-1]
    assert (closed["start"], closed["end"]) == ("2023-11-14T22:25:00Z", "2023-11-14T22:25:19Z")


@pytest.mark.parametrize(
    ("rule", "alerts"),
    [
        ({"match": "f1", "direction": "up"}, True),
        ({"match": "f*", "direction": "down", "min_change": 15}, False),
        ({"direction": "none"}, False),
        ({"min_change": 20}, True),
        ({"min_change": 40}, False),
        ({"min_relative_change": 1e6}, False),
        ({"match": "other", "direction": "none"}, True),
    ],
)
def test_rules_restrict_alerts_by_direction_and_size(rule, alerts):
    result = run(settings(alerts={"rules": [rule]}), objects(vectors(720, spikes=INCIDENT)))
    rows = [event["row"] for event in result.events("vector") if event["row"] >= 700]
    assert rows == (list(INCIDENT) if alerts else [])
    assert bool(result.events("episode")) == alerts
    assert alerts or result.output.counts["muted_outliers"] >= 20
