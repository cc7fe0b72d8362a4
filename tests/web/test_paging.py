"""What the series say as the wall clock moves, and what the page makes of it."""

import re
from types import SimpleNamespace

import pytest
from prometheus_client import generate_latest

from stream_outliers.pipeline.pipeline import Pipeline
from stream_outliers.web import live, metrics
from stream_outliers.web import monitor as monitor_module
from stream_outliers.web.monitor import Monitor
from stream_outliers.web.settings import WebSettings
from tests.pipeline.logs import START, messages, objects, settings, vectors
from tests.web.tools import samples

SPIKES = range(500, 510)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=START, time=lambda: clock.now, monotonic=lambda: 0.0)
    for module in (monitor_module, metrics, live):
        monkeypatch.setattr(module, "time", clock)
    return clock


class Daemon:
    def __init__(self, clock, step=1, pipeline=None, **web):
        self.monitor, self.pipeline = Monitor(WebSettings(**web)), pipeline or Pipeline(settings(), "t")
        self.values = objects(vectors(700, spikes=SPIKES), step)
        self._clock, self._step = clock, step
        self.report()

    def read_to(self, row, age=0):
        """The last of these rows is `age` seconds old when it is read."""
        self._clock.now, first = START + (row - 1) * self._step + age, self.pipeline.position
        self.monitor.record("t/0", self.pipeline.feed(messages(self.values[first:row], first=first)))
        return self.report()

    def report(self):
        self.monitor.report("t/0", self.pipeline.statuses())
        self.monitor.beat(ready=True)
        return self

    def series(self, name="episode_active"):
        text = generate_latest(metrics.make_registry(self.monitor)).decode()
        return [(each.labels, each.value) for each in samples(text, name)]

    def headline(self):
        return re.search(r"<title>(.*) - stream", live.live_page(self.monitor))[1]


@pytest.mark.parametrize("hold", [180, 1])
def test_an_episode_that_ended_between_two_scrapes_is_held_and_then_seen_to_end(clock, hold):
    daemon = Daemon(clock, episode_hold_seconds=hold).read_to(700)
    ((labels, value),) = daemon.series()
    assert (value, labels["historical"], daemon.headline()) == (1, "false", "Watching")
    assert labels["features"].startswith("f1 high")
    for seconds in (hold + 1, 178):
        clock.now += seconds
        assert daemon.series() == [(labels, 0)]
    clock.now += 2
    assert daemon.series() == []


def test_the_next_worker_gives_an_open_episode_the_same_series(clock):
    first = Daemon(clock).read_to(504).read_to(520)
    before = first.series()
    second = Daemon(clock, pipeline=Pipeline.restore(first.pipeline.snapshot().parts))
    first.monitor.forget("t/0")
    assert (first.series(), second.series(), second.headline()) == ([], before, "Episode open")
    assert second.read_to(690).series() == before != []


@pytest.mark.parametrize("rows", [510, 700])
@pytest.mark.parametrize(("step", "age", "historical"), [(1, 86_400, "true"), (1, 300, "false")])
def test_an_episode_in_an_old_backlog_is_historical(clock, rows, step, age, historical):
    daemon = Daemon(clock, step).read_to(rows, age)
    assert [labels["historical"] for labels, _ in daemon.series()] == [historical]
    assert (daemon.headline() == "Reading the past") == (historical == "true")


def test_an_hourly_stream_is_neither_old_nor_starved_after_an_hour(clock):
    daemon = Daemon(clock, step=3600).read_to(510, age=3700)
    clock.now += 3600
    assert daemon.series()[0][0]["historical"] == "false"
    assert daemon.series("delay_seconds")[0][1] == daemon.series("overdue_seconds")[0][1] == 0


def test_an_old_episode_pages_if_it_is_still_open_when_the_backlog_ends(clock):
    daemon = Daemon(clock).read_to(505, age=2000)
    assert daemon.series()[0][0]["historical"] == "true"
    assert [labels["historical"] for labels, _ in daemon.read_to(510).series()] == ["false"]


def test_episodes_past_the_cap_still_page_in_one_series(clock):
    pipeline = Pipeline(settings(input={"group_by": "host"}), "t")
    daemon = Daemon(clock, pipeline=pipeline, labelled_episodes=2)
    X = vectors(510, spikes=SPIKES)
    hosts = [objects(X, 1, host=lambda _, name=name: name) for name in "abcde"]
    daemon.values = [value for row in zip(*hosts, strict=True) for value in row]
    daemon.read_to(2550, age=-2040)
    assert [(labels["key"], value) for labels, value in daemon.series()] == [("a", 1), ("b", 1), ("(others)", 1)]


def test_the_page_says_when_it_is_blind(clock, monkeypatch):
    daemon = Daemon(clock)
    headlines = [daemon.headline(), daemon.read_to(100).headline(), daemon.read_to(400).headline()]
    clock.now += 1000
    headlines.append(daemon.report().headline())
    assert daemon.series("overdue_seconds")[0][1] == 997
    daemon.monitor.beat(ready=False)
    headlines.append(daemon.headline())
    monkeypatch.setattr(monitor_module, "STUCK_SECONDS", 0)
    expected = ["Blind: no vector yet", "Blind: warming up", "Watching", "Blind: starved", "Blind: not ready"]
    assert [*headlines, daemon.headline()] == [*expected, "Blind: stuck"]


def test_vectors_with_nothing_in_them_do_not_hide_starvation(clock):
    daemon = Daemon(clock, step=10).read_to(400)
    daemon.values[400:] = [b'{"f0": null, "timestamp": %d}' % (START + 10 * row) for row in range(400, 700)]
    assert daemon.read_to(700).headline() == "Blind: starved"


def test_the_page_names_only_the_reasons_for_which_messages_were_rejected(clock):
    daemon = Daemon(clock)
    daemon.values[300:310] = [b"{broken"] * 10
    daemon.read_to(400).series()
    page = live.live_page(daemon.monitor)
    assert "10 of 400 messages were rejected" in page and "<small>malformed</small>" in page
