import os
import re
import subprocess

import msgspec
import numpy as np
import pytest

from benchmarks.rig import Stream
from stream_outliers.errors import UserError
from stream_outliers.formats.messages import Messages
from stream_outliers.pipeline.pipeline import Pipeline
from stream_outliers.pipeline.settings import PipelineSettings
from stream_outliers.web import monitor as monitor_module
from stream_outliers.web.monitor import Monitor
from stream_outliers.web.server import serve
from stream_outliers.web.settings import WebSettings
from tests.web.tools import ROOT, get, program, samples, scrape

AWKWARD_KEY = 'a"} 1\n\\ <b>'


@pytest.fixture(scope="module")
def busy():
    monitor = Monitor(WebSettings(labelled_models=3))
    pipeline = Pipeline(msgspec.convert({"input": {"group_by": "host"}}, PipelineSettings), "in")
    values = [*Stream().values(2000, host=AWKWARD_KEY), b"{broken"]
    values += [msgspec.json.encode(msgspec.json.decode(value) | {"f0": 99}) for value in values[:10]]
    values += [value for host in range(9) for value in Stream().values(1, host=f"h{host}")]
    offsets = np.arange(len(values))
    monitor.report("in/0", [])
    monitor.record("in/0", pipeline.feed(Messages("in", 0, offsets, offsets, [], values)))
    monitor.report("in/0", pipeline.statuses(), lag=42)
    return scrape(monitor), pipeline.statuses()


def test_a_scrape_tells_what_happened(busy):
    text, statuses = busy

    def value(name, **labels):
        (found,) = [each.value for each in samples(text, name) if labels.items() <= each.labels.items()]
        return found

    assert (value("vectors_total"), value("rejects_total", reason="malformed"), value("consumer_lag")) == (2019, 1, 42)
    assert value("score_count") - value("score_bucket", le="1.0") == value("outliers_total") > 0
    assert value("rank", key=AWKWARD_KEY) == statuses[0].status.rank > 0
    assert value("refits_total") == statuses[0].status.refits > 0
    assert (value("models"), value("warming_models"), len(samples(text, "threshold"))) == (10, 9, 3)


def test_promtool_finds_nothing(busy):
    done = subprocess.run([program("promtool"), "check", "metrics"], input=busy[0], text=True, capture_output=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_the_manual_lists_every_metric_and_no_other(busy):
    manual = (ROOT / "docs" / "metrics.md").read_text()
    served = set(re.findall(r"^# TYPE stream_outliers_(\w+)", busy[0], re.MULTILINE))
    assert set(re.findall(r"^\| `(\w+)`", manual, re.MULTILINE)) == served


def test_the_names_types_and_labels_are_the_golden_ones(busy):
    """After a deliberate change, run this with UPDATE_GOLDEN=1."""
    lines = [line for line in busy[0].splitlines() if re.match(r"(# TYPE )?stream_outliers_", line)]
    bare = [line if line[0] == "#" else re.sub(r'="(\\.|[^"\\])*"', "", line.rpartition(" ")[0]) for line in lines]
    shape, golden = "\n".join(dict.fromkeys(bare)) + "\n", ROOT / "tests" / "web" / "golden.txt"
    if os.environ.get("UPDATE_GOLDEN"):
        golden.write_text(shape)
    assert shape == golden.read_text()


def test_models_past_the_cap_share_one_series_with_the_worst_value(busy):
    warmup = {each.labels["key"]: each.value for each in samples(busy[0], "warmup_ratio")}
    assert len(warmup) == 4 and warmup["(others)"] == min(model.status.warmup for model in busy[1][3:]) < 1


def test_refits_count_from_when_a_log_was_taken_over(busy):
    monitor, model = Monitor(), busy[1][0]
    monitor.report("in/0", [model])
    status = msgspec.structs.replace(model.status, refit_failures=model.status.refit_failures + 2)
    monitor.report("in/0", [type(model)(model.key, status, None, None)])
    monitor.forget("in/0")
    text = scrape(monitor)
    assert [samples(text, name)[0].value for name in ("refits_total", "refit_failures_total")] == [0, 2]
    assert samples(text, "rank") == samples(text, "consumer_lag") == []


def test_health_follows_the_work_and_not_the_server(monkeypatch):
    monitor = Monitor()
    with serve(monitor, ":0") as url:
        assert url.startswith("http://127.0.0.1:")

        def statuses():
            return [get(f"{url}{path}")[0] for path in ("/healthz", "/readyz?probe=1", "/nothing")]

        assert statuses() == [200, 503, 404]
        monitor.beat(ready=True)
        assert statuses() == [200, 200, 404]
        monkeypatch.setattr(monitor_module, "STUCK_SECONDS", 0)
        assert statuses() == [503, 503, 404]


def test_an_address_that_cannot_be_used_is_named():
    with serve(Monitor(), "127.0.0.1:0") as url:
        for listen, words in [(url.removeprefix("http://"), "in use"), ("localhost", "HOST:PORT"), (":99999", "HOST")]:
            with pytest.raises(UserError, match=words), serve(Monitor(), listen):
                pass


def test_on_loopback_the_page_is_not_served_under_another_name():
    with serve(Monitor(), "127.0.0.1:0") as url:
        hosts = ["localhost:9464", "127.0.0.1", "[::1]:80", "shop.example", "127.0.0.1.example"]
        assert [get(url, Host=host)[0] for host in hosts] == [200, 200, 200, 403, 403]
        assert get(f"{url}/metrics", Host="shop.example")[0] == 200
