"""What holds for every kind of stream and every option."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from stream_outliers import Detector
from stream_outliers.errors import SnapshotError, UserError
from tests.detector.streams import Stream


def eventful(kind):
    memory, freedom = 0 if kind in ("independent", "heavy") else 0.9, {"spiky": 3, "heavy": 2}.get(kind)
    stream = Stream(seed=20, width=12, rank=2, memory=memory, freedom=freedom)
    rows = stream.rows(3000)
    if memory:
        rows += 3 * np.outer(np.sin(np.arange(3000) * 2 * np.pi / 100), stream.basis[0])
    rows[1200:1210] += stream.far(20) * stream.direction()
    rows[2000:] += stream.far(40) * stream.direction()
    rows[stream.rng.random(rows.shape) < (0.05 if kind == "holed" else 0)] = np.nan
    return rows


@pytest.mark.parametrize("kind", ["independent", "heavy", "seasonal", "spiky", "holed"])
@pytest.mark.parametrize("timed", [False, True])
def test_verdicts_depend_on_neither_batches_nor_restarts_nor_threads(kind, timed):
    rows, rng = eventful(kind), np.random.default_rng(0)
    times = 1.8e9 + 864.0 * np.arange(len(rows)) if timed else None
    whole = Detector().process(rows, times)
    cuts = np.unique([0, *rng.integers(len(rows), size=60), *range(1195, 1215), len(rows)])
    detector, scores, notices = Detector(), [], []
    with ThreadPoolExecutor(1) as executor:
        for start, stop in pairwise(cuts):
            if rng.random() < 0.3:
                detector = Detector.from_bytes(detector.to_bytes())
                detector.executor = executor
            verdicts = detector.process(rows[start:stop], times if times is None else times[start:stop])
            scores.append(verdicts.score)
            notices += [(start + notice.index, notice.kind) for notice in verdicts.notices]
            for index in np.flatnonzero(verdicts.outlier)[:1]:
                assert verdicts.explain(index) == whole.explain(start + index)
    assert whole.outlier.sum() > 100
    np.testing.assert_allclose(np.concatenate(scores), whole.score, rtol=1e-5)
    assert np.array_equal(np.concatenate(scores) > 1, whole.outlier)
    assert notices == [(notice.index, notice.kind) for notice in whole.notices]


@pytest.mark.parametrize("kind", ["independent", "heavy", "seasonal", "spiky", "holed"])
def test_units_and_offsets_change_no_verdict(kind):
    rows, rng = eventful(kind), np.random.default_rng(1)
    unit = 10 ** rng.uniform(-9, 9, 12)
    plain, changed = (Detector().process(each) for each in (rows, (rows + rng.uniform(-1e6, 1e6, 12)) * unit))
    assert np.array_equal(changed.outlier, plain.outlier)


@pytest.mark.parametrize("memory", [0, 0.9])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 0, 1e308, -1e30, 5e-324])
def test_odd_values_spoil_nothing(value, memory):
    stream = Stream(seed=21, width=12, rank=2, memory=memory)
    rows = np.column_stack([stream.rows(3000), np.full(3000, 7.0)])
    rows[[0, 100, 700, 1500]] = value
    rows[[5, 300, 900], 3] = value
    rows[2900, :12] += stream.far() * stream.direction()
    detector = Detector()
    verdicts = detector.process(rows)
    assert np.isfinite(verdicts.score[1600:]).all()
    assert verdicts.outlier[2900]
    assert verdicts.outlier[1600:2900].mean() < 0.01
    assert detector.status().refit_failures == 0
    for index in np.flatnonzero(verdicts.outlier):
        assert np.isfinite([(part.expected, part.share) for part in verdicts.explain(index)]).all()


@pytest.mark.parametrize(
    "rows", [np.zeros((900, 4)), np.full((900, 4), np.nan), np.arange(900.0)[:, None]], ids=["zero", "nan", "ramp"]
)
def test_a_stream_with_nothing_to_learn_is_no_trouble(rows):
    detector = Detector()
    assert not np.isinf(detector.process(rows).score).any()
    assert detector.status().refit_failures == 0


@pytest.mark.parametrize(("width", "rank"), [(1, 0), (2, 1), (3, 1), (6, 1), (19, 1), (100, 10), (20_000, 2)])
def test_any_width_finds_its_rank_and_a_fault(width, rank):
    stream = Stream(seed=22, width=width, rank=rank)
    rows = stream.rows(270 if width > 1000 else 1500)
    rows[-1] += stream.far() * stream.direction()
    detector = Detector()
    verdicts = detector.process(rows)
    assert verdicts.outlier[-1]
    assert verdicts.outlier.sum() < 8
    assert detector.status().rank - rank in (0, 1)


@pytest.mark.parametrize(
    "options",
    [
        {"scale": 2.0},
        {"lam": 0.3},
        {"noise": 0.1},
        {"rank": 6},
        {"sketch_size": 12},
        {"residual_sketch_size": 16},
        {"score": "residual"},
        {"threshold": 2.0},
    ],
    ids=str,
)
def test_each_value_can_be_set_by_hand(options):
    stream = Stream(seed=23)
    rows = stream.rows(2000)
    rows[1900] += stream.far() * stream.direction()
    detector = Detector(**options)
    verdicts = detector.process(rows)
    assert verdicts.outlier[1900]
    assert verdicts.outlier.sum() < 10
    assert detector.status().rank in ([6] if "rank" in options else [4, 5])
    assert "threshold" not in options or detector.status().threshold == pytest.approx(2)


def test_the_papers_score_sees_only_the_residual():
    stream = Stream(seed=24)
    rows = stream.rows(2000)
    rows[1900] += 20 * stream.basis[0]
    assert Detector().process(rows).outlier[1900]
    assert not Detector(score="residual").process(rows).outlier[1900]


def test_state_stays_within_its_budget():
    detector = Detector(memory_bytes=1 << 20)
    detector.process(Stream(width=50, memory=0.9).rows(30_000))
    assert len(detector.to_bytes()) < 1 << 20


def test_a_frame_with_dates_is_the_same_as_an_array_with_seconds():
    rows = eventful("seasonal")[:1000]
    dates = pd.date_range("2027-01-01", periods=1000, freq="864s", tz="Europe/Paris")
    from_frame = Detector().process(pd.DataFrame(rows), times=dates)
    from_array = Detector().process(rows, times=[date.timestamp() for date in dates])
    np.testing.assert_array_equal(from_frame.score, from_array.score)


@pytest.mark.parametrize(
    ("rows", "message"),
    [(np.zeros(4), "one row for each vector"), (np.zeros((2, 5)), "expected 4 features"), ([["a"] * 4], "numbers")],
)
def test_bad_input_is_refused_and_changes_nothing(rows, message):
    detector = Detector()
    detector.process(np.ones((3, 4)))
    before = detector.to_bytes()
    with pytest.raises(UserError, match=message):
        detector.process(rows)
    assert detector.to_bytes() == before


def test_bad_options_and_damaged_state_are_refused():
    with pytest.raises(UserError, match="false_alarm_rate"):
        Detector(false_alarm_rate=2)
    with pytest.raises(UserError, match="rnak"):
        Detector(rnak=2)
    with pytest.raises(SnapshotError, match="damaged"):
        Detector.from_bytes(Detector().to_bytes()[:-1])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(12))
def test_no_mix_of_odd_columns_breaks_it(seed):
    rng, count = np.random.default_rng(seed), 900
    kinds = [
        lambda: rng.normal(size=count),
        lambda: rng.normal(size=count).cumsum(),
        lambda: rng.standard_cauchy(count) ** 3,
        lambda: rng.poisson(0.01, count),
        lambda: np.arange(count) % rng.integers(1, 50),
        lambda: np.arange(count) > rng.integers(count),
        lambda: np.where(rng.random(count) < rng.random(), np.nan, rng.normal(size=count)),
        lambda: np.where(np.arange(count) < rng.integers(count), np.nan, 3.0),
        lambda: rng.choice([0, 1, np.inf, 1e300, -1e-300], count, p=[0.5, 0.47, 0.01, 0.01, 0.01]),
    ]
    columns = [
        kinds[kind]() * 10.0 ** rng.integers(-8, 8) for kind in rng.integers(len(kinds), size=rng.integers(1, 12))
    ]
    rows = np.column_stack([*columns, *columns[: rng.integers(2)]])
    detector = Detector()
    verdicts = detector.process(rows, times=rng.choice([None, "timed"]) and 3600.0 * np.arange(count))
    assert not np.isinf(verdicts.score).any()
    assert detector.status().refit_failures == 0
    assert Detector.from_bytes(detector.to_bytes()).status().rows == count
    for index in np.flatnonzero(verdicts.outlier)[:20]:
        parts = verdicts.explain(index)
        assert np.isfinite([(part.expected, part.share) for part in parts]).all()


def test_an_early_wild_value_does_not_set_a_features_usual_jump():
    rows = Stream(seed=21, width=10, rank=2, freedom=3, memory=0.9).rows(6000)
    usual = []
    for value in (rows[300, 0], 1e12):
        rows[300, 0], detector = value, Detector()
        detector.process(rows)
        usual.append(detector.learner.evidence.jumps.squares[0])
    assert 0 < usual[1] < 10 * usual[0]
