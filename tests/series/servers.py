"""A real Prometheus, with a day of generated history and a live target."""

import re
import shutil
import subprocess
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from stream_outliers.features.selectors import spell
from tests.series.samples import START, service

HISTORY_STEPS, BROKEN, GAP_AT, GAP_MINUTES = 400, range(350, 370), 300, 21 * 60
NOW = START + 60 * (HISTORY_STEPS + GAP_MINUTES + 240)  # the present, for the tests that read the history
TARGET_STEPS = 400  # of 0.1 seconds, before the first scrape


@dataclass
class Target:
    """Work done follows requests taken, until `agreeing` is cleared. Each always stays in the same range.

    The noise is bounded, so that no agreeing pair is an outlier, whichever of the scrapes succeed.
    """

    agreeing: bool = True
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def read(self):
        taken = self.random.uniform(20, 80)
        done = (taken if self.agreeing else 100 - taken) + self.random.uniform(-1, 1)
        return {"shop_taken": taken, "shop_done": done}

    def __call__(self, request):
        page = "".join(f"{name} {value}\n" for name, value in self.read().items())
        return 200, {"Content-Type": "text/plain; version=0.0.4"}, page.encode()


@dataclass
class Prometheus:
    url: str
    target: Target


@contextmanager
def serving(respond):
    """`respond` gives the status, headers and body for a request."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, body = respond(self)
            with suppress(ConnectionError):
                self.send_response(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return found


def get(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=5) as response:
        return response.read().decode()
    return ""


def _write_history(folder, target, address):
    """The target has a past too, so that what a model first learns of it is the same in every run."""
    lines = [
        f"{spell(labels)} {value} {when - 7 + 60 * GAP_MINUTES * (when - START >= 60 * GAP_AT)}\n"
        for labels, when, value in service(HISTORY_STEPS, gauges=5, broken=BROKEN)
    ]
    lines += [f'process_open_fds{{job="shop"}} 12 {when}\n' for when in range(NOW - 600, NOW + 600, 15)]
    for when in int(time.time()) + (np.arange(-TARGET_STEPS, 0) - 0.5) / 10:
        lines += [f'{name}{{instance="{address}",job="shop"}} {x} {when:.3f}\n' for name, x in target.read().items()]
    (folder / "history.txt").write_text("".join(lines) + "# EOF\n")
    create = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=54h"]
    subprocess.run([*create, "history.txt", "data"], cwd=folder, check=True, capture_output=True)


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    if not (shutil.which("prometheus") and shutil.which("promtool")):
        pytest.skip("prometheus is not installed")
    folder, target = tmp_path_factory.mktemp("prometheus"), Target()
    with serving(target) as address, (folder / "log").open("w") as log:
        _write_history(folder, target, address)
        job = f"{{job_name: shop, scrape_interval: 100ms, static_configs: [{{targets: ['{address}']}}]}}"
        (folder / "prometheus.yml").write_text(f"scrape_configs: [{job}]")
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"]
        flags += ["--storage.tsdb.retention.time=100y"]
        with subprocess.Popen(["prometheus", *flags], cwd=folder, stderr=log) as process:
            try:
                listening = re.compile(r'Listening on" address=(127\.0\.0\.1:[1-9]\d*)')
                url = "http://" + until(lambda: listening.search((folder / "log").read_text()))[1]
                until(lambda: get(f"{url}/-/ready"))
                yield Prometheus(url, target)
            finally:
                process.kill()
