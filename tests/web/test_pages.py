"""The live page and the report, in a real browser."""

import csv
import time

import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.rig import wait_until
from stream_outliers.pipeline.pipeline import Pipeline
from stream_outliers.web.monitor import Monitor
from stream_outliers.web.server import serve
from tests.kafka.harness import cli
from tests.pipeline.logs import messages, objects, settings, vectors
from tests.web.tools import program

pytestmark = pytest.mark.xdist_group("browser")

MARKUP = "<img src=x onerror=alert(1)>"
KEY = '"></title><script>alert(2)</script>{{ 7 * 7 }}'
QUIET = "gpu quic background-networking component-update sync"
X = vectors(700, spikes=range(500, 510))


@pytest.fixture(scope="module")
def browser():
    path, flags = program("chromium", "chromium-browser", "google-chrome"), [f"--disable-{x}" for x in QUIET.split()]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--no-first-run", *flags])


@pytest.fixture
def page(browser):
    with browser.new_page() as page:
        page.requests, page.trouble = [], []
        page.on("request", lambda request: page.requests.append(request.url))
        for event in ("dialog", "pageerror", "console"):
            page.on(event, lambda trouble: page.trouble.append(trouble))
        expect.set_options(timeout=90_000)
        page.set_default_timeout(90_000)
        yield page


def assert_shows_the_culprit(page, url):
    cells = page.locator(".episode .culprits tr").nth(1).locator("td").all_inner_texts()
    assert cells[0] == MARKUP and float(cells[2]) > float(cells[3]) + 10
    assert page.locator(".model h3").first.inner_text() == KEY
    assert page.locator("img, main script").count() == 0
    lowest_flag, threshold = page.evaluate(
        """() => ["circle.flag", "line.threshold"].map(shapes => Math.max(...[...document.querySelectorAll(shapes)]
            .map(shape => shape.getBoundingClientRect()).map(box => box.top + box.height / 2)))"""
    )
    assert 0 < lowest_flag <= threshold
    assert (set(page.requests), page.trouble) == ({url}, [])
    page.set_viewport_size({"width": 380, "height": 700})
    wait_until(lambda: page.evaluate("document.documentElement.scrollWidth") == 380, "the page to fit a phone")


def test_the_live_page_follows_the_stream_and_says_when_the_process_is_gone(page):
    monitor, pipeline = Monitor(), Pipeline(settings(input={"group_by": "host"}), "t")
    values = [value.replace(b"f1", MARKUP.encode()) for value in objects(X, host=lambda _: KEY)]
    began = int(time.time() * 1000)

    def read_to(row):
        first = pipeline.position
        log = messages(values[first:row], first=first, timestamps=[began] * (row - first))
        monitor.record("t/0", pipeline.feed(log))
        monitor.report("t/0", pipeline.statuses())

    def headline():
        monitor.beat(ready=True)
        return page.locator("h1:visible").all_inner_texts()

    with serve(monitor, "127.0.0.1:0") as url:
        read_to(100)
        monitor.beat(ready=True)
        page.goto(url)
        wait_until(lambda: headline() == ["Blind: warming up"], "the warm-up", pause=0.2)
        read_to(510)
        wait_until(lambda: headline() == ["Episode open"], "the episode", pause=0.2)
        assert_shows_the_culprit(page, f"{url}/")
    expect(page.locator("h1:visible")).to_have_text("Blind: no answer")


@pytest.fixture
def table(tmp_path):
    with (tmp_path / "a&b.csv").open("w", newline="") as file:
        rows = ([KEY, *row, int(500 <= number < 515)] for number, row in enumerate(X.tolist()))
        csv.writer(file).writerows([["host", "f0", MARKUP, "f2", "f3", "f4", "f5", "truth"], *rows])
    return tmp_path / "a&b.csv"


def test_the_report_stands_alone_and_agrees_with_the_scan(page, table):
    report = table.with_name("report.html")
    done = cli(None, "scan", table, "--group-by", "host", "--label", "truth", "--report", report)
    page.goto(report.as_uri())
    tiles = dict(text.splitlines()[:2] for text in page.locator(".tile").all_inner_texts())
    assert f"precision {tiles['Precision']}, recall {tiles['Recall']}," in done.stderr
    assert f"700 rows, {tiles['Flagged']} flagged, {tiles['Episodes']} episode" in done.stderr
    assert page.locator("h1").inner_text() == "a&b.csv"
    assert page.locator(".spectrum b").inner_text() == f"Rank {page.locator('.spectrum .kept').count()}" != "Rank 0"
    assert page.locator("rect.labelled").count() == page.locator("rect.span").count() == 1
    assert_shows_the_culprit(page, report.as_uri())


def test_a_report_that_cannot_be_written_is_refused_before_the_scan(table):
    before = table.read_bytes()
    for target, words in [(table, "would overwrite the input"), (table.with_name("no") / "r.html", "No such file")]:
        done = cli(None, "scan", table, "--report", target)
        assert (done.exit_code, done.stdout) == (1, "") and words in done.stderr
    assert table.read_bytes() == before


def test_a_file_shorter_than_the_warm_up_gets_a_report(table):
    table.write_text("".join(table.read_text().splitlines(keepends=True)[:100]))
    cli(None, "scan", table, "--ignore", "truth", "--report", table.with_name("r.html"))
    html = table.with_name("r.html").read_text()
    assert "judged as one batch" in html and 'class="top" d="M' in html and "Precision" not in html


def test_a_report_of_many_keys_leads_with_the_one_in_trouble_and_lists_them_all(tmp_path):
    with (tmp_path / "hosts.csv").open("w", newline="") as file:
        rows = [[f"short-{key}", *row] for key in range(10) for row in X[:3].tolist()]
        csv.writer(file).writerows([["host", *"abcdef"], *rows, *(["busy", *row] for row in X.tolist())])
    cli(None, "scan", tmp_path / "hosts.csv", "--group-by", "host", "--report", tmp_path / "r.html")
    html = (tmp_path / "r.html").read_text()
    assert html.index("<h3>busy</h3>") < html.index("<h3>short-") and html.count("too short to judge") == 10
