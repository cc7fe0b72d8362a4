import numpy as np
import pytest

from stream_outliers.cli.settings import connector_file
from stream_outliers.features.changes import Changes
from stream_outliers.features.records import Records
from tests.network.harness import cli, opened


def changes(stage, values, names=None):
    rows = np.arange(len(values))
    return stage.process(Records(rows, rows * 0, rows * 1.0, values, names)).runs[0]


def test_a_bursty_feature_needs_a_larger_spike_than_a_calm_one():
    values = 100 + np.random.default_rng(0).normal(size=(600, 3)) * [1, 20, 0]
    values[-1] = [130, 130, 100]
    calm, bursty, constant = changes(Changes(None, 10), values).values[-1]
    assert (calm, constant) == (pytest.approx(28, abs=4), 0) and abs(bursty) < 3


def test_rows_one_at_a_time_with_their_own_fields_and_restarts_give_the_same():
    random, names = np.random.default_rng(0), np.array(list("abcd"))
    values = np.where(random.random((80, 4)) < 0.2, np.nan, random.normal(size=(80, 4)))
    values[:, 0], values[:30, 3] = 1, np.nan
    whole, state = changes(Changes(None, 10), values, tuple(names)).values, None
    for row, expected in zip(values, whole, strict=True):
        stage, seen = Changes(None, 10, state), random.permutation(np.flatnonzero(~np.isnan(row)))
        run, state = changes(stage, row[None, seen], tuple(names[seen].tolist())), stage.to_bytes()
        found = dict(zip(run.names, run.values[0], strict=True))
        np.testing.assert_array_equal([found.get(name, np.nan) for name in names], expected)


def test_the_sample_gives_an_episode_in_the_files_own_units():
    path = connector_file("matrix").with_name("sample.csv")
    (episode,) = opened(cli("scan", "--connector", "matrix", path).stdout)
    volumes, part = np.loadtxt(path, delimiter=",", skiprows=1)[:, 2], episode["features"][0]
    assert (part["feature"], part["observed"]) == ("ams_lon", volumes[350])
    assert part["expected"] == pytest.approx(volumes[345:350].mean(), rel=0.1)
