import tracemalloc

import numpy as np
import pytest

from benchmarks.papers.problems import outlying_rows
from stream_outliers.errors import UserError
from stream_outliers.solvers import racos_i, racos_n

both = pytest.mark.parametrize(("solve", "observed"), [(racos_n, 1), (racos_i, 0.6)])


@both
@pytest.mark.parametrize(
    "case",
    [
        {},
        {"outliers": 0},
        {"outliers": 1},
        {"outliers": 450},
        {"noise": 0},
        {"noise": 0, "outliers": 0},
        {"noise": 0.6},
        {"laplace": True},
        {"rank": 1},
        {"rank": 20},
        {"rows": 60, "features": 30, "rank": 2, "outliers": 6},
        {"rows": 40, "features": 500, "rank": 3, "outliers": 4},
        {"rows": 8000, "features": 40, "noise": 0.01},
        {"strength": 1e-12, "noise": 1e-13},
        {"strength": 1e12, "noise": 0},
    ],
    ids=str,
)
def test_defaults_find_the_rank_and_exactly_the_outliers(solve, observed, case):
    problem = outlying_rows(0, **{"noise": 0.1, "outliers": 100, "observed": observed, **case})
    found = solve(problem.X)
    assert found.converged
    assert found.rank == case.get("rank", 5)
    assert problem.found_by(found.outlier)


def clustered(X, outlier):
    X[outlier] = X[outlier][0]


def tiny(X, outlier):
    X[outlier] *= 0.01


def huge(X, outlier):
    X[outlier] *= 1e9


def offset(X, outlier):
    X += 1e5


def dead_and_repeated_features(X, outlier):
    X[:, 0], X[:, 1], X[:, 2] = 0, 7, X[:, 3]


def independent_features(X, outlier):
    X[:, :2] = np.random.default_rng(1).normal(scale=10, size=(len(X), 2))


def features_of_all_sizes(X, outlier):
    X *= np.random.default_rng(1).lognormal(sigma=2, size=X.shape[1])


def mostly_idle(X, outlier):
    X[np.flatnonzero(~outlier)[:600]] = 0


def rows_of_all_sizes(X, outlier):
    X *= np.random.default_rng(0).lognormal(size=(len(X), 1))


@both
@pytest.mark.parametrize("noise", [0, 1e-3])
@pytest.mark.parametrize(
    "change",
    [
        clustered,
        tiny,
        huge,
        offset,
        dead_and_repeated_features,
        independent_features,
        features_of_all_sizes,
        mostly_idle,
        rows_of_all_sizes,
    ],
)
def test_defaults_hold_off_the_papers_model(solve, observed, noise, change):
    problem, rng = outlying_rows(0, features=60, outliers=100), np.random.default_rng(0)
    change(problem.X, problem.is_outlier)
    X = problem.X + noise * rng.normal(size=problem.X.shape) * problem.X.any(axis=1, keepdims=True)
    assert problem.found_by(solve(np.where(rng.random(X.shape) < observed, X, np.nan)).outlier)


@pytest.mark.parametrize(("solve", "observed", "features"), [(racos_n, 1, 30), (racos_n, 1, 140), (racos_i, 0.8, 20)])
def test_features_in_unlike_units_noise_and_all(solve, observed, features):
    problem = outlying_rows(0, features=features, rank=3, outliers=20, noise=0.1, observed=observed)
    X = problem.X * np.random.default_rng(0).lognormal(sigma=3, size=features)
    X[:, 0] = 7 if observed == 1 else np.nan
    assert problem.found_by(solve(X).outlier)


@pytest.mark.parametrize("seed", range(5))
def test_outliers_close_to_a_line_do_not_make_it_a_plane(seed):
    problem = outlying_rows(seed, features=3, rank=1, outliers=100, noise=1e-3)
    assert racos_n(problem.X).rank == 1


@both
@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_float32_rounding_is_not_flagged(solve, observed, dtype):
    problem = outlying_rows(0, observed=observed)
    found = solve(problem.X.astype(dtype))
    assert found.rank == 5 and problem.found_by(found.outlier)


def test_a_feature_as_large_as_epoch_seconds_does_not_hide_the_others():
    problem = outlying_rows(0, features=30, outliers=10, noise=0.05)
    assert problem.found_by(racos_n(np.column_stack([problem.X, np.full(1000, 1.8e9)])).outlier)


@both
def test_values_whose_squares_vanish_are_refused(solve, observed):
    with pytest.raises(UserError, match="too small"):
        solve(1e-200 * outlying_rows(0, observed=observed).X)


@pytest.mark.parametrize("sketch", ["gaussian", "sparse"])
@pytest.mark.parametrize("q", [None, 20])
def test_each_kind_of_sketch(sketch, q):
    problem = outlying_rows(0, features=300, noise=0.1)
    found = racos_n(problem.X, m=40, q=q, gamma=0.2, sketch=sketch)
    assert found.rank == 5
    assert problem.found_by(found.outlier)
    assert np.median(found.score[~problem.is_outlier]) == pytest.approx(0.1 * 300**0.5, rel=0.2)


def test_the_default_sketch_widens_for_a_high_rank():
    problem = outlying_rows(0, rows=900, features=300, rank=140, outliers=30, noise=0.01)
    assert problem.found_by(racos_n(problem.X).outlier)


def test_the_papers_alpha_and_threshold_are_obeyed():
    problem = outlying_rows(0)
    assert racos_n(problem.X, alpha=1.0).rank == 5
    plain = racos_n(problem.X, alpha=1e9, threshold=20)
    assert plain.rank == 0
    np.testing.assert_allclose(plain.score, np.linalg.norm(problem.X, axis=1))
    np.testing.assert_array_equal(plain.outlier, plain.score > 20)


def test_the_seed_alone_decides_the_draws():
    X = outlying_rows(0, noise=0.1).X
    first, again, other = (racos_n(X, m=30, seed=seed).score for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).all()


def test_rows_and_features_with_too_little_observed():
    problem = outlying_rows(0, noise=0.1, observed=0.7)
    sparse_rows = np.flatnonzero(~problem.is_outlier)[:2]
    problem.X[sparse_rows[0]] = problem.X[sparse_rows[1], 3:] = problem.X[3:, 50] = problem.X[:, 51] = np.nan
    found = racos_i(problem.X)
    assert np.flatnonzero(np.isnan(found.score)).tolist() == sparse_rows.tolist()
    assert problem.found_by(found.outlier)


def test_racos_n_sends_missing_entries_to_racos_i():
    X = outlying_rows(0).X
    X[-1, -1] = np.nan
    with pytest.raises(UserError, match="racos_i"):
        racos_n(X, m=30, gamma=0.05)


@both
def test_a_memory_map_costs_only_its_scores(solve, observed, tmp_path):
    problem = outlying_rows(0, rows=20_000, features=50, rank=3, noise=0.01, observed=observed)
    peaks = []
    for copies in (1, 6):
        np.save(tmp_path / f"{copies}.npy", np.tile(problem.X.astype(np.float32), (copies, 1)))
        tracemalloc.start()
        found = solve(np.load(tmp_path / f"{copies}.npy", mmap_mode="r"))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        np.testing.assert_array_equal(found.outlier, np.tile(problem.is_outlier, copies))
    assert peaks[1] - peaks[0] < 10 * 100_000  # bytes a row: a score and a flag
