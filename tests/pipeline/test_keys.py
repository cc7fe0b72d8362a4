import json
from dataclasses import replace

import numpy as np

from stream_outliers.pipeline.routing import Router
from tests.pipeline.logs import START, messages, objects, run, settings, vectors

BY_HOST = {"group_by": "host"}


def test_each_key_scores_as_if_it_were_alone():
    X = vectors(1200)
    by_field = run(settings(input=BY_HOST), objects(X, host=lambda row: row % 3))
    keys = [b"0", b"1", b"\xff"] * 400
    by_key = run(settings(input={"group_by_message_key": True}), messages(objects(X), keys))
    alone = run(settings(), objects(X[1::3])).scores()
    np.testing.assert_allclose(by_field.scores("1"), alone, rtol=1e-4)
    np.testing.assert_allclose(by_key.scores("1"), alone, rtol=1e-4)
    assert by_key.pipeline.keys() == ["0", "1", "\\xff"]


def test_a_missing_or_long_message_key_is_refused():
    log = messages([b"[1]"] * 3, [None, b"k" * 2000, b"k"])
    rejects = run(settings(input={"group_by_message_key": True}), log).output.rejects
    assert [reject.reason for reject in rejects] == ["no_key", "too_large"]


def test_keys_past_the_cap_are_refused_until_an_idle_one_is_evicted():
    config = settings(input=BY_HOST, limits={"keys": 2, "idle_key_seconds": 100})
    result = run(config, objects(vectors(20), step=10, host=lambda row: "a" if row == 0 else "bc"[row % 2]))
    assert [(reject.offset, reject.reason) for reject in result.output.rejects] == [
        (offset, "too_many_keys") for offset in (2, 4, 6, 8)
    ]
    assert [(event["id"], event["key"]) for event in result.events("notice")] == [("t/0/10/0/evicted/a", "a")]
    assert result.pipeline.keys() == ["c", "b"]
    assert (result.output.counts["evicted_keys"], result.output.counts["refused_key_records"]) == (1, 4)


def test_wild_timestamps_and_an_outage_evict_nothing():
    def time(row):
        return {20: 9e10, 21: 9e10, 40: 5}.get(row, START + row + (10**8 if row > 60 else 0))

    log = objects(vectors(100), host=lambda row: row % 5, timestamp=time)
    result = run(settings(input=BY_HOST, limits={"idle_key_seconds": 100}), log)
    assert (result.output.counts["evicted_keys"], result.output.counts["vectors"]) == (0, 100)


def test_the_models_share_the_byte_budget():
    log = objects(vectors(8000, width=30), host=lambda row: row % 4 if row > 3000 else 0)

    def size(**limits):
        pipeline = run(settings(input=BY_HOST, limits=limits), log).pipeline
        return sum(map(len, pipeline.snapshot().parts.values()))

    assert size(state_bytes=2**19) <= 2**19 < size()


def test_rekeyed_messages_count_once_and_reach_their_own_models():
    config = settings(input=BY_HOST)
    values = [json.dumps([{"host": "a", "x": 1}, {"host": "b", "x": 2}, {"host": "a", "x": 3}]).encode(), b"?", None]
    routed = Router(config).route(replace(messages(values, first=7), partition=3))
    assert routed.keys == [b"a", b"b", b"", b""]
    twice = routed.take(np.array([0, 1, 0, 1, 2, 3, 2]))
    for cuts in ([], range(7)):
        result = run(config, replace(twice, offsets=np.arange(7)), cuts, restart=True)
        assert (len(result.scores("a")), len(result.scores("b"))) == (2, 1)
        assert (result.output.counts["duplicates"], len(result.output.rejects)) == (3, 1)


def test_a_message_is_rekeyed_alike_whatever_its_batch_holds():
    config = settings(input=BY_HOST)
    log = messages([json.dumps({"host": "a", "trace": text, "x": 1}).encode() for text in ["9f3a", "1234", "77e1"]])
    for start in range(3):  # an id that spells a number is text only to a decoder that has seen the first
        assert Router(config).route(log.slice(start, 3)).keys == [b"a"] * (3 - start)
    keyless = [b"[]", b"[1]", b"3", b'{"x": "1"}', b'{"host": "\\ud800", "x": "1"}']
    assert Router(config).route(messages(keyless)).keys == [b""] * len(keyless)
