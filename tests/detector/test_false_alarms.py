import itertools

import numpy as np
import pytest

from stream_outliers import Detector
from tests.detector.streams import Stream, episodes

KINDS = {
    "gaussian": {},
    "heavy": {"freedom": 3},
    "narrow": {"width": 3, "rank": 1},
    "dependent": {"memory": 0.9},
    "dependent and heavy": {"memory": 0.9, "freedom": 3},
}


def flagged_share(rows, rate):
    return Detector(false_alarm_rate=rate).process(rows).outlier[round(100 / rate) :].mean()


@pytest.mark.parametrize(
    ("kind", "rate"), [*itertools.product(KINDS, [1e-2, 1e-3]), ("gaussian", 1e-4), ("heavy", 1e-4)]
)
def test_a_clean_stream_is_flagged_at_the_target_rate(kind, rate):
    flags = 400 if "dependent" in kind else 80  # there they come in runs, and so vary more
    rows = Stream(seed=1, **{"width": 10, "rank": 2} | KINDS[kind]).rows(round((100 + flags) / rate))
    assert rate / 2 < flagged_share(rows, rate) < 2 * rate


def test_so_is_a_wide_one():
    assert 0.005 < flagged_share(Stream(width=400).rows(16_000), 0.01) < 0.02


@pytest.mark.parametrize("missing", [0.1, 0.3, 0.5])
@pytest.mark.parametrize("from_row", [0, 10_000])
@pytest.mark.parametrize("freedom", [None, 3])
def test_the_rate_holds_with_missing_entries(missing, from_row, freedom):
    stream = Stream(seed=2, freedom=freedom)
    rows = stream.rows(16_000)
    rows[from_row:][stream.rng.random(rows[from_row:].shape) < missing] = np.nan
    assert 0.005 < flagged_share(rows, 0.01) < 0.02


@pytest.mark.parametrize(
    "kind", [{}, {"freedom": 3}, {"width": 3, "rank": 1}, {"memory": 0.9}, {"memory": 0.99, "width": 6}], ids=str
)
def test_false_flags_open_no_episode(kind):
    verdicts = Detector().process(Stream(seed=3, **{"width": 10, "rank": 2} | kind).rows(200_000))
    assert verdicts.outlier.sum() > 50
    assert episodes(verdicts) == []


@pytest.mark.parametrize("memory", [0, 0.9])
@pytest.mark.parametrize("drift", ["offset", "scale", "turn"])
def test_slow_drift_stays_near_the_target_rate(drift, memory):
    stream = Stream(seed=4, memory=memory)
    rows, progress = stream.rows(60_000), np.linspace(0, 1, 60_000)[:, None]
    if drift == "offset":
        rows += progress * stream.rng.normal(size=30)  # ten noise deviations in each feature
    elif drift == "scale":
        rows *= 1 + progress / 2
    else:
        rows += progress * np.outer(rows[:, 0] / rows[:, 0].std(), stream.direction())  # to ten noise deviations
    verdicts = Detector().process(rows)
    assert verdicts.outlier[2000:].mean() < 3e-3


@pytest.mark.parametrize(("mean", "width"), [(0.02, 20), (0.01, 10), (0.05, 5), (0.3, 5), (2, 3)])
def test_sparse_counts_are_not_flagged_for_being_above_zero(mean, width):
    rows = np.random.default_rng(0).poisson(mean, (15_000, width))
    rows[-1, 0] = 30
    verdicts = Detector().process(rows)
    assert verdicts.outlier[-1]
    assert verdicts.outlier.mean() < 0.004
    assert episodes(verdicts) == []


@pytest.mark.parametrize("idle", [0.3, 0.5, 0.7, 0.9])
def test_a_stream_that_is_often_idle_is_not_flagged_for_being_active(idle):
    stream = Stream(seed=5, width=10, rank=2)
    rows = stream.rows(15_000) + 10
    rows[stream.rng.random(len(rows)) < idle] = 0
    rows[-1, 0] = 100
    verdicts = Detector().process(rows)
    assert verdicts.outlier[-1]
    assert verdicts.outlier.mean() < 0.004
    assert episodes(verdicts) == []
