import numpy as np
import pytest

from stream_outliers.features.selectors import parse, selected
from tests.series.samples import by_time, features, series

RATE = 'rate(hits_total{job="api"})'


def test_a_counter_becomes_a_rate_with_none_across_its_restart():
    assert features(series("hits_total", [1000, 1010, 1020, 5, 15])) == {RATE: {1: 1 / 6, 2: 1 / 6, 4: 1 / 6}}


def test_a_restart_within_a_step_leaves_the_rate_of_the_rest_of_it():
    found = features(series("hits_total", [0, 30, 60, 90, 120, 4, 34, 64], step=15))
    assert found == {RATE: {0: 2, 1: 2}}


def test_a_gauge_is_the_mean_of_its_numbers_in_the_step():
    found = features(series("load", [1, 2, "NaN", 6, "+Inf", "-Inf", "NaN", "NaN", 7], step=15))
    assert found == {'load{job="api"}': {0: 3, 2: 7}}


def test_a_rate_bridges_a_missed_scrape_but_not_a_long_gap():
    samples = series("hits_total", [0, 60, "NaN", 180]) + series(
        "hits_total", [9000, 9060, 9120, 9180, 9240], start=3600
    )
    assert features(samples) == {RATE: {1: 1, 3: 1, 61: 1, 62: 1, 63: 1, 64: 1}}


def test_an_ha_pair_that_scrapes_at_other_seconds_gives_one_rate():
    one = series("hits_total", range(0, 900, 30), step=15, prometheus_replica="0")
    other = series("hits_total", range(14, 900, 30), step=15, start=7, prometheus_replica="1")
    assert features(by_time(one + other[:12])) == {RATE: dict.fromkeys(range(8), 2)}


def test_dropped_labels_add_rates_and_average_gauges():
    samples = []
    for pod, size in (("a", 1), ("b", 3)):
        samples += series("hits_total", [0, 60 * size, 120 * size], pod=pod) + series("load", [size] * 3, pod=pod)
    found = features(by_time(samples), input__series__drop_labels=["pod"])
    assert found == {RATE: {1: 4, 2: 4}, 'load{job="api"}': {0: 2, 1: 2, 2: 2}}


def test_a_handover_between_pods_gives_the_true_rate_or_none():
    old = series("hits_total", [*range(5000, 5000 + 30 * 14, 30), "NaN"], step=15, pod="old")
    new = series("hits_total", range(0, 30 * 14, 30), step=15, start=14 * 15, pod="new")
    rates = features(by_time(old + new), input__series__drop_labels=["pod"])[RATE]
    assert rates == dict.fromkeys([0, 1, 2, 5, 6], 2)


def test_the_values_correct_what_a_name_suggests_but_not_what_the_settings_say():
    wobble, climb = np.random.default_rng(0).integers(50, size=130).tolist(), range(0, 130 * 60, 60)
    samples = by_time(series("threads_count", wobble) + series("bytes_sent", climb))
    found = features(samples)
    assert found['threads_count{job="api"}'][129] == wobble[129] and found['rate(bytes_sent{job="api"})'][129] == 1
    found = features(samples, input__series__counters=["threads_*"], input__series__gauges=["bytes_sent"])
    assert set(found) == {'rate(threads_count{job="api"})', 'bytes_sent{job="api"}'}


@pytest.mark.parametrize("values", [[5] * 100 + list(range(6, 200)), [step // 2 for step in range(300)]])
def test_a_gauge_that_never_falls_but_has_stood_still_stays_a_gauge(values):
    assert set(features(series("heap", values))) == {'heap{job="api"}'}


def test_series_that_come_and_go_make_room_for_others():
    samples = [sample for n in range(20) for sample in series("load", [1] * 20, start=n * 1200, pod=str(n))]
    assert len(features(samples, limits__features=6)) == 20


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        ("up", True),
        ("u", False),
        ('up{job="api",}', True),
        ("{ job = 'api' , code =~ '5..' }", True),
        ('{code=~"5"}', False),
        ('{code=~"4..|5.."}', True),
        ('{code!~"5.."}', False),
        ('{job!="api"}', False),
        ('{zone=""}', True),
        ('{zone!=""}', False),
        (r"{code=~`\d+`}", True),
        (r'{code=~"\\d+"}', True),
        (r'{"the path"="/a,\"b\"}"}', True),
        ('{__name__=~"up|down"}', True),
    ],
)
def test_selectors_mean_what_they_do_in_promql(selector, matches):
    labels = {"__name__": "up", "job": "api", "code": "503", "the path": '/a,"b"}'}
    assert selected((selector,), labels) is matches


@pytest.mark.parametrize("selector", ["", "up{job=api}", "rate(up[5m])", '{a=~"("}', r'{a=~"\d"}', '{a="b" c="d"}'])
def test_a_bad_selector_is_refused(selector):
    with pytest.raises(ValueError, match=r"not a series selector|bad value or pattern"):
        parse(selector)
