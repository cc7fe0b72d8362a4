import re
import shutil
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import msgspec
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.rig import Stream
from stream_outliers.errors import UserError
from stream_outliers.formats.messages import Messages
from stream_outliers.pipeline.pipeline import Pipeline
from stream_outliers.pipeline.settings import PipelineSettings
from stream_outliers.web import monitor as monitor_module
from stream_outliers.web.monitor import Monitor
from stream_outliers.web.server import serve
from stream_outliers.web.settings import WebSettings

AWKWARD_KEY = 'a"} 1\n\\ <b>'


def get(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def scrape(monitor):
    with serve(monitor, "127.0.0.1:0") as url:
        return get(f"{url}/metrics")[1]


def samples(text, name):
    families = text_string_to_metric_families(text)
    return [each for family in families for each in family.samples if each.name == f"stream_outliers_{name}"]


@pytest.fixture(scope="module")
def busy():
    monitor = Monitor(WebSettings(labelled_models=3))
    pipeline = Pipeline(msgspec.convert({"input": {"group_by": "host"}}, PipelineSettings), "in")
    values = [*Stream().values(2000, host=AWKWARD_KEY), b"{broken"]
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

    assert (value("vectors_total"), value("rejects_total", reason="malformed"), value("consumer_lag")) == (2009, 1, 42)
    assert value("score_count") - value("score_bucket", le="1.0") == value("outliers_total") > 0
    assert value("rank", key=AWKWARD_KEY) == statuses[0].status.rank > 0
    assert value("refits_total") == statuses[0].status.refits > 0
    assert (value("models"), value("warming_models"), len(samples(text, "threshold"))) == (10, 9, 3)


def test_promtool_finds_nothing(busy):
    if not shutil.which("promtool"):
        pytest.skip("promtool is not on the PATH; it comes with Prometheus")
    done = subprocess.run(["promtool", "check", "metrics"], input=busy[0], text=True, capture_output=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_the_manual_lists_every_metric_and_no_other(busy):
    manual = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text()
    served = set(re.findall(r"^# TYPE stream_outliers_(\w+)", busy[0], re.MULTILINE))
    assert set(re.findall(r"^\| `(\w+)`", manual, re.MULTILINE)) == served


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
