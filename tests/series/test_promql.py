"""`run`, `check` and `model` with no Kafka, against a real Prometheus."""

import json
import os
import re
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs

import pytest
from click.testing import CliRunner

from stream_outliers.cli.main import main
from stream_outliers.cli.settings import load_config
from stream_outliers.errors import UserError
from stream_outliers.promql import checkup, poller
from stream_outliers.promql.client import Client
from stream_outliers.promql.settings import PromqlSettings
from stream_outliers.web.monitor import Monitor
from tests.series.samples import START
from tests.series.servers import BROKEN, GAP_MINUTES, NOW, TARGET_STEPS, get, serving, until

pytestmark = pytest.mark.xdist_group("prometheus")

PROGRAM = str(Path(sys.executable).with_name("stream-outliers"))
HISTORY = """queries = {requests = 'http_requests_total', queue = 'sum by (job, queue) (queue_length)'}"""
QUEUE = 'queue{job="api",queue="3"}'


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """In this process the time of day stands still, but for a minute with each `catch_up`."""
    clock = SimpleNamespace(now=NOW + 10, time=lambda: clock.now, monotonic=time.monotonic, sleep=time.sleep)
    for module in (checkup, poller):
        monkeypatch.setattr(module, "time", clock)
    return clock


def configure(url, promql=HISTORY, more=""):
    text = f'[web]\nlisten = "127.0.0.1:0"\n[promql]\nurl = "{url}"\n{promql}\n[input]\nformat = "promql"\n{more}'
    Path("c.toml").write_text(text)


def cli(*arguments, code=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output if code else result.stdout


def model(*arguments, code=0):
    return cli("model", *arguments, "--config", "c.toml", code=code)


def catch_up(**promql):
    poller.time.now += 60
    config, events = load_config("c.toml", {f"promql.{key}": value for key, value in promql.items()}), []
    poller.run_poller(config.promql, config.pipeline, Monitor(), threading.Event(), events.extend, once=True)
    return events


def outline(events):
    """The id of a silence's notice depends on whether it was seen live, or only in the gap that it left."""
    return [event.kind if "starvation" in getattr(event, "kind", "") else event.id for event in events]


@contextmanager
def running():
    with open("events", "ab") as out, open("log", "ab") as log:
        process = subprocess.Popen([PROGRAM, "run", "c.toml"], stdout=out, stderr=log)
    with process:
        try:
            yield process
        finally:
            process.kill()


def episodes():
    events = map(json.loads, Path("events").read_text().rpartition("\n")[0].splitlines())
    return [event for event in events if event.get("state") == "open"]


def test_two_metrics_that_stop_agreeing_give_an_episode_even_across_a_kill(prometheus):
    live = "queries = {shop = '{__name__=~\"shop_.*\"}'}\nbackfill_seconds = 1800\ndelay_seconds = 1"
    configure(prometheus.url, live, "[windows]\nseconds = 0.1\nlateness_seconds = 0")

    def saved():
        shown = CliRunner().invoke(main, ["model", "show", "--config", "c.toml"])
        return json.loads(shown.stdout)["rows"] if shown.exit_code == 0 else 0

    with running():
        until(lambda: saved() > TARGET_STEPS)
    killed_at = saved()
    with running() as process:
        until(lambda: saved() > killed_at)
        assert not episodes()
        with pytest.raises(UserError, match="another process is running"):
            catch_up()
        prometheus.target.agreeing, broke = False, time.time()
        (episode,) = until(episodes)
        metrics = re.findall(r"http://\S+/metrics", Path("log").read_text())[-1]
        until(lambda: "\nstream_outliers_episodes_total 1.0" in get(metrics))
        assert "frozen" in model("freeze", "--wait", "120") and json.loads(model("show"))["frozen"]
        process.terminate()
        assert process.wait(120) == 0
    assert int(episode["id"].split("/")[2]) > broke * 1000 - 200
    assert {part["feature"].partition("{")[0] for part in episode["features"]} == {"shop_done", "shop_taken"}
    assert all('job="shop"' in part["feature"] and 17 < part["observed"] < 83 for part in episode["features"])


@pytest.mark.parametrize("grouping", ["", 'group_by = "job"'])
def test_the_backfill_warms_the_model_and_a_restart_goes_on_from_the_cursor(prometheus, clock, grouping):
    configure(prometheus.url, more=grouping)
    events = catch_up()
    (episode,) = [event for event in events if getattr(event, "state", "") == "open"]
    assert episode.features[0].feature == QUEUE and episode.key == ("api" if grouping else "")
    assert (episode.start.timestamp() - START) / 60 - GAP_MINUTES in BROKEN[:5]
    assert [name for name in outline(events) if "starv" in name] == ["starvation", "starvation_over", "starvation"]
    assert catch_up() == []

    os.remove("stream-outliers.state")
    parts = []
    for end in (*(START + 60 * minute for minute in (100, 800, GAP_MINUTES + 355)), NOW):
        clock.now = end
        parts.append(catch_up())
    assert all(parts[1:]) and [name for part in parts for name in outline(part)] == outline(events)


def test_the_model_commands_work_on_the_file(prometheus):
    configure(prometheus.url)
    assert "there is no state" in model("show", code=1)
    assert "the query queue gives 0 series" in cli("check", "c.toml", code=1)
    catch_up()
    rows = json.loads(model("show"))["rows"]
    model("export", "m.model")
    assert "reset" in model("reset") and json.loads(model("show"))["rows"] == 0
    assert "not a stream-outliers snapshot" in model("import", "c.toml", code=1)
    model("import", "m.model")
    model("freeze")
    assert json.loads(model("show")).items() >= {"rows": rows, "frozen": True}.items()
    assert [event.kind for event in catch_up()] == ["command"] * 3


def test_a_save_that_fails_leaves_the_old_state_and_a_damaged_one_is_not_overwritten(prometheus, monkeypatch):
    configure(prometheus.url)
    catch_up(backfill_seconds=600)
    state = Path("stream-outliers.state")
    before = state.read_bytes()
    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk full"):
        patch.setattr(os, "fsync", lambda _: (_ for _ in ()).throw(OSError("disk full")))
        catch_up(delay_seconds=0)
    assert state.read_bytes() == before
    state.write_bytes(before[:-1])
    with pytest.raises(UserError, match=r"damaged.*move it away"):
        catch_up()
    assert state.read_bytes() == before[:-1]


def test_a_bad_query_is_an_error_at_the_start(prometheus):
    configure(prometheus.url, "queries = {load = 'rate(up'}")
    with pytest.raises(UserError, match=r"refused the query load: .*parse error"):
        catch_up()


def test_an_outage_and_refused_ranges_lose_nothing(prometheus, monkeypatch):
    configure(prometheus.url)
    expected = outline(catch_up(state="direct.state"))
    asked = []

    def unreliable(request):
        form = {name: value for name, (value,) in parse_qs(request.body.decode()).items()}
        asked.append(form)
        if float(form["end"]) - float(form["start"]) > 400 * 60:
            return 422, {}, b'{"status":"error","error":"query processing would load too many samples"}'
        if 20 <= len(asked) < 27:
            return 503, {}, b""
        with urllib.request.urlopen(prometheus.url + request.path, request.body) as response:
            return 200, {}, response.read()

    monkeypatch.setattr(poller, "_RETRY_SECONDS", 0.01)
    stop, events = threading.Event(), []

    def show(more):
        events.extend(more)
        if len(events) >= len(expected):
            stop.set()

    with serving(unreliable) as address:
        config, monitor = load_config("c.toml", {"promql.url": f"http://{address}"}), Monitor()
        timer = threading.Timer(180, stop.set)
        timer.start()
        poller.run_poller(config.promql, config.pipeline, monitor, stop, show)
        timer.cancel()
    assert outline(events) == expected and monitor.counts["reconnects"]


def test_the_login_goes_to_the_url_and_nowhere_else(monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret")
    seen = []

    def redirect(request):
        seen.append((request.path, request.headers["Authorization"]))
        return 302, {"Location": "/elsewhere"}, b""

    with serving(redirect) as address, pytest.raises(UserError, match="it redirects") as error:
        settings = PromqlSettings(url=f"http://{address}/prom/", queries={"up": "up"}, token="${env:TOKEN}")
        Client(settings).query("up", 0, 0, 1000)
    assert seen == [("/prom/api/v1/query_range", "Bearer s3cret")] and "s3cret" not in str(error.value)
    with pytest.raises(UserError, match="a login goes in username") as error:
        load_config(flags={"promql.url": "http://me:s3cret@127.0.0.1"})
    assert "s3cret" not in str(error.value)


def test_the_guide_works_as_written(prometheus, monkeypatch):
    root = Path(__file__).parents[2]
    guide = (root / "docs" / "prometheus-series.md").read_text()
    Path("connectors").symlink_to(root / "connectors")
    monkeypatch.setenv("STREAM_OUTLIERS_PROMQL_URL", prometheus.url)
    monkeypatch.setenv("STREAM_OUTLIERS_WEB_LISTEN", "127.0.0.1:0")
    monkeypatch.setattr("signal.signal", lambda *_: None)
    printed = []
    for line in "".join(re.findall(r"```sh\n(.*?)```", guide, re.DOTALL)).splitlines():
        command, _, file = line.partition(" > ")
        printed.append(cli(*command.split()[1:]))
        if file:
            Path(file).write_text(printed[-1])
    assert '"state":"open"' in printed[0] and json.loads(printed[-1])["rows"] >= 8
    Path("promql.toml").write_text(
        '[input]\nformat = "promql"\n' + re.search(r"```toml\n(.*?)```", guide, re.DOTALL)[1]
    )
    assert "the query latency gives 0 series" in cli("check", "promql.toml", code=1)
