import numpy as np
import pytest

from stream_outliers import Detector
from tests.detector.streams import Stream, episodes, noticed


@pytest.mark.parametrize("shape", [{"rank": 5}, {"rank": 20, "noise": 0.01}, {"rank": 5, "memory": 0.9}], ids=str)
@pytest.mark.parametrize("missing", [0, 0.3])
def test_the_corrupted_features_come_first(shape, missing):
    stream = Stream(seed=30, width=100, **shape)
    rng, clean = stream.rng, stream.rows(5000)
    unit = 10 ** rng.uniform(-3, 3, 100)
    rows = np.where(rng.random(clean.shape) < missing * (np.arange(5000) >= 3000)[:, None], np.nan, clean)
    faults = {index: rng.choice(100, rng.integers(1, 4), replace=False) for index in range(3000, 5000, 20)}
    for index, at in faults.items():
        sizes = stream.noise * rng.choice([-1, 1], len(at)) * 10 ** rng.uniform(1.3, 3.5, len(at))
        rows[index, at] = clean[index, at] + sizes
    verdicts = Detector().process(rows * unit)
    right = 0
    for index, at in faults.items():
        parts = verdicts.explain(index)[: len(at)]
        right += {int(part.feature) for part in parts} == set(at)
        for part in parts:
            column = int(part.feature)
            assert part.observed == rows[index, column] * unit[column]
            assert abs(part.expected / unit[column] - clean[index, column]) < 6 * stream.noise
    assert right >= 0.95 * len(faults)


def test_a_feature_that_disagrees_within_its_usual_range_is_named():
    rng = np.random.default_rng(0)
    load = rng.uniform(20, 80, 480)
    rows = np.outer(load, np.arange(1, 20)) + rng.normal(size=(480, 19))
    rows[440:460, 3] = (100 - load[440:460]) * 4
    verdicts = Detector().process(rows)
    flagged = 440 + np.flatnonzero(verdicts.outlier[440:460])
    assert len(flagged) > 15
    assert {verdicts.explain(index)[0].feature for index in flagged} == {"3"}


def test_growth_inside_the_subspace_is_explained_by_ordinary_values():
    stream = Stream(seed=31)
    rows = stream.rows(2000) + 20 * stream.basis[0]
    rows[-1] *= 10
    first = Detector().process(rows).explain(-1)[0]
    assert first.observed / first.expected > 5


def test_too_little_observed_gives_no_score():
    rows = Stream(seed=32).rows(1000)
    rows[900, 2:] = rows[901] = np.nan
    rows[902, 15:] = np.nan
    verdicts = Detector().process(rows)
    assert np.isnan(verdicts.score[900:903]).tolist() == [True, True, False]
    assert not verdicts.warming[900]


@pytest.mark.parametrize("missing", [0.1, 0.3, 0.5])
def test_faults_are_found_among_missing_entries(missing):
    stream = Stream(seed=33, width=50)
    rows = stream.rows(4000)
    bad = stream.rng.random(4000) < 0.05
    rows[bad] += [stream.far() * stream.direction() for _ in range(bad.sum())]
    rows[stream.rng.random(rows.shape) < missing] = np.nan
    detector = Detector()
    flagged = detector.process(rows).outlier
    assert flagged[1000:][bad[1000:]].mean() > 0.95
    assert flagged[~bad].mean() < 0.005
    assert detector.status().rank in (4, 5)


@pytest.mark.parametrize("memory", [0, 0.9])
def test_named_features_appear_vanish_and_come_back(memory):
    stream = Stream(seed=34, width=20, memory=memory)
    rows, names = stream.rows(12_000), np.array([f"f{at}" for at in range(20)])
    rows[3900, 19] += 5
    rows[[2100, 4500], 0] += 5
    rows[11_900, 5] += 5
    detector, batches = Detector(), []
    absent = {
        (0, 2000): [19],
        (2000, 4000): [],
        (4000, 5000): [5],
        (5000, 5200): [],
        (5200, 10_000): [5],
        (10_000, 12_000): [],
    }
    for (start, stop), gone in absent.items():
        shown = stream.rng.permutation(np.setdiff1d(range(20), gone))
        batches.append(detector.process(rows[start:stop, shown], names=names[shown]))
    score = np.concatenate([batch.score for batch in batches])
    assert np.isfinite(score[256:]).all()
    assert (score[[2100, 3900, 4500, 11_900]] > 1).tolist() == [True] * 4
    assert (score > 1).sum() < (60 if memory else 30)
    assert [batch.explain(np.nanargmax(batch.score))[0].feature for batch in batches[2::3]] == ["f0", "f5"]
    assert [len(noticed(batch, "feature_added")) for batch in batches] == [0, 1, 0, 0, 0, 1]
    assert [len(noticed(batch, "feature_retired")) for batch in batches] == [0, 0, 0, 0, 1, 0]
    assert not episodes(batches[3])


@pytest.mark.parametrize("memory", [0, 0.9])
def test_the_subspace_is_found_when_nearly_every_row_has_a_corrupt_cell(memory):
    stream = Stream(seed=35, width=100, rank=5, memory=memory)
    rows = stream.rows(2500)
    rows += (stream.rng.random(rows.shape) < 0.05) * stream.rng.choice([-20, 20], rows.shape)
    detector = Detector()
    detector.process(rows)
    subspace = detector.learner.lineage.model.subspace
    found = np.linalg.qr(subspace.basis / subspace.weight[:, None])[0]
    assert subspace.rank in (5, 6)
    assert np.linalg.svd(found.T @ np.linalg.qr(stream.basis.T)[0])[1].min() > 0.999


@pytest.mark.parametrize("shape", [{}, {"memory": 0.9}, {"freedom": 3}, {"rank": 0}], ids=str)
@pytest.mark.parametrize("arrival", [700, 3000, 5000, 20_000])
def test_a_new_feature_warms_up_without_an_alert(shape, arrival):
    rows = Stream(seed=36, **{"width": 10, "rank": 2, "noise": 0.2} | shape).rows(arrival + 3000)
    rows[:arrival, 0] = np.nan
    rows[-1, 0] += 100
    verdicts = Detector().process(rows, names=list("abcdefghij"))
    assert verdicts.outlier[-1]
    assert verdicts.outlier[arrival:].mean() < 0.01
    assert not episodes(verdicts)
