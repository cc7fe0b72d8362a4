"""Kafka, the daemon, Prometheus with the shipped rules, Alertmanager and a webhook, all for real."""

import json
import re
import shutil
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlencode

import pytest
import yaml

from benchmarks.rig import COMMAND, wait_until, write_config
from deploy.kafka.broker import free_ports
from tests.kafka.fixtures import broker, kafka, probe  # noqa: F401
from tests.pipeline.logs import objects, vectors
from tests.web.tools import ROOT, get, program

KEY = 'edge "1" {{ .x }}'


@contextmanager
def running(*command):
    with subprocess.Popen(command) as process:
        try:
            yield
        finally:
            process.terminate()


@contextmanager
def webhook(alerts):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            alerts.extend(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"])
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def configure(folder, daemon, alertmanager, pager):
    """The shipped files, with this test's addresses and shorter intervals."""
    shutil.copytree(ROOT / "deploy" / "prometheus", folder, dirs_exist_ok=True)
    (folder / "targets" / "workers.yml").write_text(json.dumps([{"targets": [daemon]}]))
    (folder / "targets" / "alertmanagers.yml").write_text(json.dumps([{"targets": [alertmanager]}]))
    (folder / "prometheus.yml").write_text((folder / "prometheus.yml").read_text().replace("15s", "1s"))
    routing = yaml.safe_load((folder / "alertmanager.yml").read_text())
    routing["route"] |= {"group_wait": "0s", "group_interval": "1s"}
    routing["receivers"][0]["webhook_configs"] = [{"url": pager}]
    (folder / "alertmanager.yml").write_text(json.dumps(routing))


def rows(key, X, last_time):
    return objects(X, host=lambda _: key, timestamp=lambda row: last_time - (len(X) - row) / 1000)


@pytest.mark.xdist_group("kafka")
def test_an_incident_pages_once_across_a_restart_and_resolves(tmp_path, kafka, probe):  # noqa: F811
    tools = program("prometheus"), program("prometheus-alertmanager", "alertmanager")
    daemon, prometheus, alertmanager = (f"127.0.0.1:{port}" for port in free_ports(3))
    tables = {"input": {"group_by": "host"}, "episodes": {"quiet_seconds": 0}}
    web = {"listen": daemon, "episode_hold_seconds": 1}
    run = *COMMAND, "run", write_config(tmp_path / "run.toml", kafka=kafka, web=web, **tables)
    X, alerts = vectors(800, spikes=range(500, 510)), []

    def query(expression):
        status, body = get(f"http://{prometheus}/api/v1/query?{urlencode({'query': expression})}")
        assert status in (None, 200, 503), body
        return json.loads(body)["data"]["result"] if status == 200 else []

    def can_page():
        status, body = get(f"http://{prometheus}/api/v1/alertmanagers")
        return status == 200 and alertmanager in body and get(f"http://{alertmanager}/-/ready")[0] == 200

    with ExitStack() as stack:
        configure(tmp_path, daemon, alertmanager, stack.enter_context(webhook(alerts)))
        for tool, name, address, *more in (
            (tools[0], "prometheus", prometheus, f"--storage.tsdb.path={tmp_path}/series"),
            (tools[1], "alertmanager", alertmanager, f"--storage.path={tmp_path}/alerts", "--cluster.listen-address="),
        ):
            flags = f"--config.file={tmp_path}/{name}.yml", f"--web.listen-address={address}", "--log.level=warn"
            stack.enter_context(running(tool, *flags, *more))
        # Each episode stays open until Prometheus has seen it, however late its scrapes begin.
        backlog = rows("last week", X, time.time() - 7 * 86_400)
        probe.create_input().produce(backlog[:510])
        with running(*run):
            old = 'stream_outliers_episode_active{key="last week",historical="true"}'
            wait_until(lambda: query(f"count_over_time(({old} == 1)[1h:1s]) >= 3"), "the old episode", pause=0.3)
            wait_until(can_page, "Alertmanager", pause=0.3)  # an alert that finds none waits a minute to be resent
            probe.produce(backlog[510:] + rows(KEY, X[:510], time.time()))
            wait_until(lambda: alerts, "the page")
        wait_until(lambda: query("up == 0"), "a failed scrape", pause=0.3)
        with running(*run):
            wait_until(lambda: query("stream_outliers_open_episodes == 1"), "the restored episode", pause=0.3)
            assert len(alerts) == 1
            probe.produce(rows(KEY, X[510:], time.time()))
            wait_until(lambda: alerts[1:], "the resolution")
            for expression in dashboard_queries():
                wait_until(partial(query, expression), expression, pause=0.3)
            groups = json.loads(get(f"http://{prometheus}/api/v1/rules")[1])["data"]["groups"]
            assert {rule["health"] for group in groups for rule in group["rules"]} == {"ok"}

    assert [(alert["status"], alert["labels"]["key"]) for alert in alerts] == [("firing", KEY), ("resolved", KEY)]
    assert alerts[0]["startsAt"] == alerts[1]["startsAt"]
    assert alerts[0]["annotations"]["summary"].startswith(f"Anomaly in {KEY}: f1 high")


def dashboard_queries():
    """Each as a range over the whole test, with Grafana's variables filled in."""
    dashboard = json.loads((ROOT / "deploy" / "grafana" / "stream-outliers.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    queries += re.findall(r"label_values\((\w+), job\)", json.dumps(dashboard["templating"]))
    assert len(queries) > len(dashboard["panels"])
    filled = [each.replace("$job", "stream-outliers").replace("$__rate_interval", "1m") for each in queries]
    return [f"last_over_time(({each})[15m:1s])" for each in filled]
