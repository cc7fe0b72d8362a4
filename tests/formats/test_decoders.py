import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_outliers.formats import json_vectors
from stream_outliers.formats.choice import make_decoder
from stream_outliers.formats.messages import REASONS
from tests.pipeline.logs import messages, run, settings

KNOWN = [b'{"a":1,"b":2.5,"host":"x","timestamp":1700000000}'] * 20  # enough to compile the shortcut


def decode(values, **tables):
    config = settings(**tables)
    return make_decoder(config.input, config.limits).decode(messages(values))


def rows(produced):
    """Each record as its offset, time and observed values in column order."""
    return [
        (offset, repr(time), [(n, v) for n, v in zip(run.names or range(len(row)), row, strict=True) if v == v])
        for run in produced.runs
        for offset, time, row in zip(run.offsets.tolist(), run.times.tolist(), run.values.tolist(), strict=True)
    ]


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (b"", "malformed"),
        (b"[1,2],[3,4]", "malformed"),
        (b"\xff\xfe", "malformed"),
        (b"7", "malformed"),
        (b'{"\\ud800":1}', "malformed"),
        (b"[]", "wrong_width"),
        (b"[1,true]", "not_numeric"),
        (b'[1,"2"]', "not_numeric"),
        (b"[1,[2]]", "not_numeric"),
        (b"[1" + b"0" * 400 + b"]", "not_numeric"),
        (b'{"a":1' + b"0" * 400 + b"}", "not_numeric"),
        (b"{}", "not_numeric"),
        (b'{"host":"x"}', "not_numeric"),
        (b'{"a":"high","b":1}', "not_numeric"),
        (b'{"a":1,"new":"2"}', "not_numeric"),
        (b'{"a":1,"new":{"b":2}}', "not_numeric"),
        (b'{"a":1,"timestamp":"noon"}', "bad_time"),
        (b'{"a":1,"timestamp":1e300}', "bad_time"),
        (b'{"a":1,"timestamp":true}', "bad_time"),
        (b"[" * 9 + b"]" * 9, "too_deep"),
        (b"[" * 100_000, "too_deep"),
        (json.dumps([0] * 11).encode(), "too_many_features"),
        (json.dumps(dict.fromkeys("abcdefghijk", 1)).encode(), "too_many_features"),
        (b'{"' + b"n" * 2000 + b'":1}', "too_large"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_message_is_refused_with_its_reason(value, reason):
    produced = decode([*KNOWN, value, KNOWN[0]], limits={"features": 10})
    assert [(reject.offset, reject.reason) for reject in produced.rejects] == [(20, reason)]
    assert len(rows(produced)) == 21


@pytest.mark.parametrize("odd", [b"[1,[2]]", b"[1,true]", b'[1,"2"]', b"[1,2],[3,4]", b"[1,2] x", b"7", b"[1,{}]"])
def test_among_arrays_a_bad_message_is_refused_alone(odd):
    produced = decode([b"[1,2]", odd, b"[3,4]"])
    assert [reject.offset for reject in produced.rejects] == [1]
    assert [row[2] for row in rows(produced)] == [[(0, 1), (1, 2)], [(0, 3), (1, 4)]]


@pytest.mark.parametrize("number", ["-0.1e-7", "9007199254740993", "1" + "0" * 30, "0." + "123456789" * 5, "null"])
def test_among_arrays_a_number_is_read_as_python_reads_it(number):
    values = decode([b"[1,2]", f"[{number},2]".encode()]).runs[0].values
    np.testing.assert_array_equal(values, np.array([[1, 2], [json.loads(number), 2]], float))


def test_nulls_and_pythons_nan_are_missing():
    values = decode([b"[1,null,NaN,-Infinity]"]).runs[0].values
    np.testing.assert_array_equal(values, [[1, np.nan, np.nan, -np.inf]])


def test_columns_keep_the_order_of_first_sight():
    produced = decode([b'{"z":1,"m":null}', b'{"a":3,"m":2,"z":1}', b'{"a":4}'])
    assert [row[2] for row in rows(produced)] == [[("z", 1)], [("z", 1), ("m", 2), ("a", 3)], [("a", 4)]]


def test_text_is_left_out_with_one_note():
    assert [note.message for note in decode(KNOWN).notes] == ["left out, as text: 'host'"]


@pytest.mark.parametrize(
    "time",
    [1700000000, 1700000000000, 1700000000 * 10**9, "1700000000", "2023-11-14T22:13:20Z", "2023-11-14 23:13:20+01:00"],
)
def test_times_in_any_unit(time):
    assert rows(decode([json.dumps({"ts": time, "a": 1}).encode()])) == [(0, "1700000000.0", [("a", 1)])]


def test_a_duration_named_time_is_a_feature():
    assert rows(decode([b'{"time":0.25}'])) == [(0, "nan", [("time", 0.25)])]


def test_a_refused_message_teaches_nothing():
    produced = decode([b'[{"z":1,"x":1},{"x":true}]', b'{"x":"text","a":1,"z":2}'])
    assert rows(produced) == [(1, "nan", [("a", 1), ("z", 2)])]


def test_names_that_never_repeat_do_not_pile_up():
    config = settings(limits={"features": 10})
    decoder = make_decoder(config.input, config.limits)
    produced = decoder.decode(messages([b'{"n%d":%d}' % (i, i) for i in range(1000)]))
    assert [row[2] for row in rows(produced)] == [[(f"n{i}", i)] for i in range(1000)]
    assert len(decoder.to_bytes()) < 400


def test_float32_sizes():
    one = np.float32(1).tobytes()
    produced = decode([one * 4, one * 3, one * 2 + b"x", b"", one * 2], input={"format": "float32", "dimensions": 2})
    assert [reject.reason for reject in produced.rejects] == ["wrong_width", "malformed", "malformed"]
    assert (produced.runs[0].offsets.tolist(), produced.runs[0].indexes.tolist()) == ([0, 0, 4], [0, 1, 0])


SCALARS = st.one_of(st.floats(), st.integers(), st.none(), st.booleans(), st.sampled_from(["x", "1", "", [], {}]))
OBJECTS = st.dictionaries(st.sampled_from(["a", "b", "c", "host", "timestamp", "time"]), st.floats(0, 9) | SCALARS)
JSON = st.one_of(OBJECTS, st.lists(SCALARS, max_size=3), st.lists(OBJECTS, max_size=2)).map(json.dumps).map(str.encode)
BROKEN = st.builds(lambda value, at, junk: value[:at] + junk + value[at + 1 :], JSON, st.integers(0, 40), st.binary())


@given(st.lists(JSON | BROKEN, max_size=20), st.sampled_from([{}, {"group_by": "host"}, {"ignore": ["b"]}]))
def test_the_shortcut_changes_nothing(values, table):
    found = []
    for misses in (1, 10**9):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(json_vectors, "_MISSES_BEFORE_SHORTCUT", misses)
            produced = decode([*KNOWN[:2], *values, *values], input=table)
        found.append((rows(produced), produced.rejects, produced.notes))
    assert found[0] == found[1]


@given(st.lists(JSON | BROKEN | st.binary(), max_size=20), st.sampled_from(["json", "float32"]))
def test_any_bytes_are_scored_or_cleanly_refused(values, name):
    output = run(settings(input={"format": name}), values).output
    scored = {offset for batch in output.scored for offset in batch.offsets.tolist()}
    assert scored | {reject.offset for reject in output.rejects} == set(range(len(values)))
    assert all(reject.reason in REASONS and len(reject.detail.encode()) < 400 for reject in output.rejects)


ARRAYS = st.lists(st.floats(0, 9) | st.none(), min_size=2, max_size=2).map(json.dumps).map(str.encode)


@given(st.lists(ARRAYS | st.sampled_from(KNOWN) | JSON | BROKEN, max_size=8), st.sampled_from([{}, {"dimensions": 2}]))
def test_reading_messages_together_changes_nothing(values, table):
    values = [*KNOWN[:2], *(value for value in values for _ in range(3))]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_vectors, "_MISSES_BEFORE_SHORTCUT", 1)
        patch.setattr(json_vectors, "_STRETCH", 2)
        together = decode(values, input=table)
        patch.setattr(json_vectors.JsonDecoder, "_read_alike", lambda *_: [])
        alone = decode(values, input=table)
    assert (rows(together), together.rejects, together.notes) == (rows(alone), alone.rejects, alone.notes)
