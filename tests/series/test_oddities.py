"""What real metrics do in ordinary life must raise no episode, and cost no other series its score."""

from functools import cache

import numpy as np
import pytest

from stream_outliers.pipeline.commands import Command
from tests.pipeline.logs import messages, random_cuts, run
from tests.series.samples import START, adapter, by_time, connector, series, service

STEPS, AT, BROKEN = 480, 340, range(440, 460)
WHEN = START + 60 * AT
QUEUE = 'queue_length{job="api",queue="3"}'
SETTINGS = connector("prometheus", input__series__drop_labels=["pod"])
CLEAN = service(STEPS, broken=BROKEN)


def changed(change, name="queue_length", **labels):
    """`change` gives the samples that replace one of the chosen series, from its labels, minutes since AT and value."""
    chosen = ({"__name__": name} | labels).items()
    return [
        (new[0], time, new[1])
        for own, time, value in CLEAN
        for new in (
            change(own, (time - WHEN) // 60, value) if own.items() >= chosen and time >= WHEN else [(own, value)]
        )
    ]


def counter_restart():
    base = next(value for labels, time, value in CLEAN if time == WHEN and "pod" in labels)
    return changed(lambda labels, _, value: [(labels, value - base + 5)], "http_requests_total")


def renamed_pod():
    return [
        (labels | {"pod": "b"} if "pod" in labels and time >= WHEN else labels, time, value)
        for labels, time, value in counter_restart()
    ]


def not_numbers():
    words = ["NaN", "+Inf", "-Inf"] * 10
    return changed(lambda labels, minute, value: [(labels, words[minute] if minute < 30 else value)], queue="7")


def stale_marker():
    return changed(
        lambda labels, minute, value: [(labels, value if minute else "NaN")] * (not 0 < minute < 20),
        "http_requests_total",
    )


def ha_pair():
    return [(labels | {"prometheus_replica": side}, time, value) for labels, time, value in CLEAN for side in "01"]


def out_of_order():
    delays = np.random.default_rng(0).uniform(0, 100, len(CLEAN))
    return [CLEAN[at] for at in np.argsort([time for _, time, _ in CLEAN] + delays)]


def vanishing():
    return changed(lambda *_: [], queue="7")


def appearing():
    return by_time(CLEAN + series("cache_size", np.random.default_rng(1).normal(1e6, 1e4, STEPS - AT), start=60 * AT))


def silence():
    return [(labels, time + 21 * 3600 * (time >= WHEN), value) for labels, time, value in CLEAN]


def wrong_clock():
    """Three samples are an hour, a day and thirty years ahead."""
    samples = list(CLEAN)
    for step, ahead in ((AT, 3600), (AT + 5, 86_400), (AT + 10, 10**9)):
        samples.insert(20 * step + 5, ({"__name__": "stray", "job": "api"}, START + 60 * step + ahead, "NaN"))
    return samples


@cache
def result(samples):
    outcome = run(SETTINGS, adapter(samples()))
    return outcome.add(outcome.pipeline.finish())


def clean():
    return CLEAN


def notices(outcome):
    return [event["kind"] for event in outcome.events("notice")]


@pytest.mark.parametrize(
    "oddity",
    [
        clean,
        counter_restart,
        renamed_pod,
        not_numbers,
        stale_marker,
        ha_pair,
        out_of_order,
        vanishing,
        appearing,
        silence,
        wrong_clock,
    ],
)
def test_only_the_real_incident_is_an_episode_and_every_step_is_scored(oddity):
    outcome = result(oddity)
    (episode,) = [event for event in outcome.events("episode") if event["state"] == "open"]
    assert episode["start_row"] in BROKEN
    scores = outcome.scores("api")
    assert len(scores) == STEPS and np.isfinite(scores[AT - 10 :]).all()
    assert np.count_nonzero(scores[AT : BROKEN[0]] > 1) <= 1
    assert not outcome.output.rejects and not outcome.output.counts["late_records"]


def test_the_episode_names_the_series_at_fault_among_twenty():
    assert result(clean).events("episode")[0]["features"][0]["feature"] == QUEUE


@pytest.mark.parametrize("oddity", [ha_pair, out_of_order, wrong_clock])
def test_copies_disorder_and_strays_change_no_score(oddity):
    np.testing.assert_allclose(result(oddity).scores("api"), result(clean).scores("api"), rtol=1e-4)


def test_a_renamed_pod_is_no_new_feature_as_a_new_series_is():
    assert "feature_added" not in notices(result(renamed_pod)) and "feature_added" in notices(result(appearing))


def test_a_gap_in_the_log_is_reported_as_starvation():
    starved, over = [event for event in result(silence).events("notice") if event["kind"].startswith("starvation")]
    assert "no sample since 2023-11-15T03:54:00Z" in starved["message"] and "21:00:00" in over["message"]
    assert "starvation" not in notices(result(vanishing)) + notices(result(wrong_clock))


def test_starvation_is_reported_once_while_it_lasts_and_ends_unaided():
    log, cut = adapter(silence()), AT * 20
    outcome = run(SETTINGS, log[:cut])
    for minutes in (5, 10, 60, 21 * 60):
        if outcome.pipeline.wants_tick(60 * minutes):
            outcome.pipeline.pin(Command(action="tick", seconds=60 * minutes))
        assert notices(outcome.add(outcome.pipeline.settle())).count("starvation") == (minutes > 5)
    outcome.add(outcome.pipeline.feed(messages(log[cut:], first=cut))).add(outcome.pipeline.finish())
    assert [kind for kind in notices(outcome) if "starv" in kind] == ["starvation", "starvation_over"]
    np.testing.assert_allclose(outcome.scores("api"), result(silence).scores("api"), rtol=1e-4)


@pytest.mark.parametrize("oddity", [renamed_pod, out_of_order, silence, appearing, wrong_clock])
def test_batches_and_restarts_change_nothing(oddity):
    log = adapter(oddity())
    cut = run(SETTINGS, log, random_cuts(len(log), 15, seed=1), restart=True)
    assert cut.add(cut.pipeline.finish()).outline() == result(oddity).outline()
    np.testing.assert_allclose(cut.scores("api"), result(oddity).scores("api"), rtol=1e-4)


def test_series_past_the_limit_are_counted_and_reported_once():
    outcome = run(connector("prometheus", limits__features=15), adapter(service(100)), [700, 1500], restart=True)
    assert notices(outcome) == ["too_many_series"] and outcome.pipeline.statuses()[0].status.features == 15
    assert outcome.output.counts["refused_samples"] == 500
