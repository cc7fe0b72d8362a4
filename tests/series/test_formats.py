import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from stream_outliers.cli.main import main
from stream_outliers.features.selectors import spell
from stream_outliers.formats.choice import make_decoder
from tests.pipeline.logs import messages
from tests.series.samples import START, adapter, connector, line_protocol, range_answer, series, service, telegraf_json

CONNECTORS = Path(__file__).parents[2] / "connectors"


def decode(name, values, **changes):
    settings = connector(name, **changes)
    return make_decoder(settings.input, settings.limits).decode(messages(values))


def samples(name, *values):
    produced = decode(name, values)
    assert not produced.rejects
    (records,) = produced.runs
    rows = zip(records.table.to_pylist(), records.times.tolist(), strict=True)
    return [(spell(json.loads(row["series"])), time, row["value"]) for row, time in rows]


def scan(name, path):
    result = CliRunner().invoke(main, ["scan", "--connector", name, str(path)], catch_exceptions=False)
    assert result.exit_code == 0 and "skipped" not in result.stderr, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize(
    ("name", "file", "culprit"),
    [
        ("prometheus", "sample.jsonl.gz", 'queue_length{instance="api-1:8080",job="api"}'),
        ("promql", "sample.json", 'queue_length{instance="api-1:8080",job="api"}'),
        ("telegraf", "sample.lp.gz", 'cpu_usage_user{cpu="cpu-total",host="web-1"}'),
    ],
)
def test_the_sample_has_one_episode_which_names_its_series(name, file, culprit):
    (episode,) = [event for event in scan(name, CONNECTORS / name / file) if event.get("state") == "open"]
    assert episode["features"][0]["feature"] == culprit and 300 <= episode["start_row"] < 320


def test_every_form_of_the_same_samples_gives_the_same_values():
    given = service(3, gauges=4)
    expected = sorted((spell(dict(sorted(labels.items()))), time, value) for labels, time, value in given)
    batch = b'{"metrics":[' + b",".join(telegraf_json(given)) + b"]}\n"
    for name, values in [
        ("prometheus", adapter(given)),
        ("promql", [range_answer(given)]),
        ("telegraf", line_protocol(given)),
        ("telegraf", [b"\r\n".join(line_protocol(given))]),
        ("telegraf", telegraf_json(given)),
        ("telegraf", [b"\n".join(telegraf_json(given))]),
        ("telegraf", [batch]),
    ]:
        assert sorted(samples(name, *values)) == expected


def test_a_saved_answer_may_be_indented(tmp_path):
    sample = CONNECTORS / "promql" / "sample.json"
    (tmp_path / "sample.json").write_text(json.dumps(json.loads(sample.read_text()), indent=2), "utf-8-sig")
    assert scan("promql", tmp_path / "sample.json") == scan("promql", sample)


def test_line_protocol_in_full():
    line = (
        rb'my\ disk,path=C:\\,a\=b=x\,y\ z note="a, b=1 \"c\"'
        + b'\nd",used=3i,free\\ kb=-1.5e3,n=7u,ok=t,bad=FALSE 1700000040000000000'
    )
    tags = r'{a=b="x,y z",path="C:\\"}'
    expected = [("used", 3), ("free kb", -1500), ("n", 7), ("ok", 1), ("bad", 0)]
    assert samples("telegraf", b"# note\n\n" + line + b"\n") == [(f"my disk_{f}{tags}", START, v) for f, v in expected]


@pytest.mark.parametrize("time", [START, START * 1000, START * 10**9, "2023-11-14T23:14:00+01:00"])
def test_telegraf_json_takes_any_unit_of_time_and_leaves_text_out(time):
    metric = {"name": "m", "fields": {"a": 1, "on": True, "text": "12"}, "timestamp": time}
    assert samples("telegraf", json.dumps(metric).encode()) == [("m_a", START, 1), ("m_on", START, 1)]


@pytest.mark.parametrize(
    ("name", "bad", "reason"),
    [
        ("prometheus", b'{"name":"a","value":"1"', "malformed"),
        ("prometheus", b'{"value":"1"}', "malformed"),
        ("prometheus", b'{"name":"a","value":"1","labels":{"a":[]}}', "malformed"),
        ("prometheus", b'{"name":"a","value":"high"}', "not_numeric"),
        ("prometheus", b'{"name":"a","value":"1","timestamp":"noon"}', "bad_time"),
        ("prometheus", b'{"name":"' + b"a" * 9000 + b'","value":"1"}', "too_large"),
        ("telegraf", b"cpu idle=1 17\ncpu idle=", "malformed"),
        ("telegraf", b"cpu,host idle=1", "malformed"),
        ("telegraf", b"cpu idle=1.2.3", "not_numeric"),
        ("telegraf", b"cpu idle=\xff", "malformed"),
        ("telegraf", b'{"cpu": 1}', "malformed"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_message_costs_only_itself(name, bad, reason):
    good = (adapter if name == "prometheus" else line_protocol)(series("cpu_idle", range(40)))
    produced = decode(name, [*good[:25], bad, *good[25:]])
    assert [(reject.offset, reject.reason) for reject in produced.rejects] == [(25, reason)]
    assert produced.runs[0].table["value"].to_pylist() == list(range(40))


@given(st.sampled_from(["prometheus", "promql", "telegraf"]), st.data())
def test_a_damaged_message_is_read_or_rejected(name, data):
    given = series("cpu_idle", [1.5])
    whole = {"prometheus": adapter(given)[0], "promql": range_answer(given), "telegraf": line_protocol(given)[0]}[name]
    at = data.draw(st.integers(0, len(whole) - 1))
    produced = decode(name, [whole[:at] + data.draw(st.binary(max_size=3)) + whole[at + 1 :]])
    assert not (produced.rejects and produced.runs)


def test_matchers_choose_series_and_labels_choose_their_model():
    given = [
        *series("up", [1], zone="a"),
        *series("up", [2]),
        *series("up", [3], zone="test"),
        *series("down", [4], zone="a"),
    ]
    changes = {"input__series__match": ["up"], "input__series__exclude": ['{zone="test"}']}
    produced = decode("prometheus", adapter(given), input__group_by="job, zone", **changes)
    assert produced.runs[0].keys.to_pylist() == ["api,a", "api,(none)"] and produced.counts["unselected_samples"] == 2
    np.testing.assert_array_equal(produced.runs[0].offsets, [0, 1])
