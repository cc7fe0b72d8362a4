"""The full-size solvers' defaults, and their behaviour on awkward input."""

import doctest

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.sparse import csr_array

from benchmarks.papers.problems import corrupt_entries, outlying_rows, relative_error
from stream_outliers.errors import UserError
from stream_outliers.solvers import (
    entrywise,
    identifiability,
    manipulator_pursuit,
    outlier_pursuit,
    pursuit,
    racos,
    racos_i,
    racos_n,
    sparse_plus_low_rank,
)


def rank_of(matrix):
    return np.linalg.matrix_rank(matrix, rtol=1e-5)


@pytest.mark.parametrize(
    ("rows", "features", "rank", "outliers", "observed"),
    [
        (200, 30, 5, 40, 1),
        (200, 30, 5, 0, 1),
        (3000, 20, 3, 600, 1),
        (60, 20, 5, 6, 1),
        (30, 200, 3, 3, 1),
        (600, 80, 4, 270, 1),
        (400, 80, 4, 60, 0.6),
    ],
)
@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_default_pursuit_finds_exactly_the_outliers(rows, features, rank, outliers, observed, scale):
    problem = outlying_rows(
        0, rows=rows, features=features, rank=rank, outliers=outliers, observed=observed, strength=scale
    )
    found = manipulator_pursuit(problem.X)
    inliers = ~problem.is_outlier
    assert found.converged
    assert problem.found_by(np.linalg.norm(found.outliers, axis=1) > 1e-4 * scale)
    assert rank_of(found.low_rank) == rank
    assert relative_error(found.low_rank[inliers], problem.low_rank[inliers]) < 1e-4


@pytest.mark.parametrize("size", [1e-2, 1e12])
def test_the_size_of_outliers_does_not_cost_the_inliers_digits(size):
    problem = outlying_rows(0, rows=200, features=30, outliers=20)
    problem.X[problem.is_outlier] *= size
    inliers = ~problem.is_outlier
    assert relative_error(outlier_pursuit(problem.X).low_rank[inliers], problem.X[inliers]) < 1e-4


@pytest.mark.parametrize("max_iter", [2, 2000])
def test_the_early_steps_in_float32_leave_no_trace(max_iter):
    low_rank, sparse = corrupt_entries(0)
    found = sparse_plus_low_rank(1e90 * (low_rank + sparse), tol=1e-11, max_iter=max_iter)
    assert np.isfinite(found.low_rank).all() and np.isfinite(found.sparse).all()
    assert found.converged == (relative_error(found.low_rank / 1e90, low_rank) < 1e-9) == (max_iter > 2)


def test_default_lam_keeps_a_small_cluster_out():
    problem = outlying_rows(0, features=40, outliers=20)
    problem.X[problem.is_outlier] = problem.X[problem.is_outlier][0]
    assert problem.found_by(outlier_pursuit(problem.X).outliers.any(axis=1))


@pytest.mark.parametrize("observed", [1, 0.6])
@pytest.mark.parametrize("noise", [0, 0.01, 0.5])
def test_an_estimated_noise_bound_gives_the_rank_and_the_outliers(noise, observed):
    problem = outlying_rows(0, rows=400, features=60, outliers=40, noise=noise, observed=observed)
    found = manipulator_pursuit(problem.X, noise="auto")
    assert rank_of(found.low_rank) == 5
    assert problem.found_by(found.outliers.any(axis=1))


def test_trimming_hides_entries_only_of_rows_that_show_too_many():
    X = np.ones((50, 20))
    X[:25, 8:] = np.nan
    shown = np.isfinite(pursuit.trim_rows(X, 0.5, np.random.default_rng(0)))
    assert shown.sum(axis=1).tolist() == [8] * 25 + [10] * 25
    assert shown[25:].any(axis=0).all()


def test_trimmed_entries_take_no_part_in_the_fit():
    problem = outlying_rows(0, rows=200, features=60, rank=2, outliers=10)
    found = manipulator_pursuit(problem.X, trim=0.8)
    assert (np.count_nonzero(found.outliers, axis=1) == 48 * problem.is_outlier).all()


@pytest.mark.parametrize(
    ("rows", "features", "rank", "corrupt"),
    [(100, 100, 5, 0.1), (1000, 20, 2, 0.02), (20, 600, 1, 0.05), (2000, 10, 2, 0), (40, 40, 2, 0.05)],
)
def test_default_entrywise_decomposition_is_exact(rows, features, rank, corrupt):
    low_rank, sparse = corrupt_entries(0, rows=rows, features=features, rank=rank, corrupt=corrupt)
    found = sparse_plus_low_rank(1e6 * (low_rank + sparse))
    assert found.converged
    assert relative_error(found.low_rank, 1e6 * low_rank) < 1e-4


@pytest.mark.parametrize("noise", [0, 0.01, 0.2])
def test_an_estimated_mu_cleans_noisy_data_with_gaps(noise):
    low_rank, sparse = corrupt_entries(0, rows=200, features=80)
    rng = np.random.default_rng(0)
    X = np.where(rng.random(sparse.shape) < 0.8, low_rank + sparse + noise * rng.normal(size=sparse.shape), np.nan)
    found = sparse_plus_low_rank(X, mu="auto")
    assert np.std(found.low_rank - low_rank) < noise + 1e-4
    assert rank_of(found.low_rank) <= 8


def test_identifiability_follows_the_formula():
    low_rank, sparse = np.ones((40, 10)), np.zeros((40, 10))
    sparse[:4, 0] = 5
    # U and V are flat, with squared entries 1/40 and 1/10; the worst column has 4 corrupt entries, the worst row 1.
    assert identifiability(low_rank, sparse, rho=1) == pytest.approx(4 * (1 / 40 + 1 / 10 + 1 / 20))
    assert identifiability(low_rank, sparse) == pytest.approx(2 * (2 / 40 + 1 / 20 + 1 / 20))
    assert sparse_plus_low_rank(low_rank + sparse).identifiability == pytest.approx(0.3, 1e-3)
    assert identifiability(low_rank, 0 * sparse) == 0


@given(seed=st.integers(0, 99), rho=st.floats(0.01, 100))
def test_the_default_rho_is_the_best(seed, rho):
    parts = corrupt_entries(seed, rows=30, features=12, rank=2)
    assert identifiability(*parts) <= identifiability(*parts, rho) * (1 + 1e-12)


awkward_tables = arrays(
    st.sampled_from([np.float32, np.float64]),
    array_shapes(min_dims=2, max_dims=2, max_side=9),
    elements=st.sampled_from([0, 0, 1, 1, -3, 2.0**-30, 2.0**70, np.nan]),
)


@pytest.mark.filterwarnings("error")
@given(X=awkward_tables, noise=st.sampled_from([0, 0.5, "auto"]), tol=st.sampled_from([1e-2, 1e-6]))
def test_degenerate_tables_give_finite_repeatable_parts_and_stay_untouched(X, noise, tol):
    before = X.copy()
    first, second = (manipulator_pursuit(X, noise=noise, tol=tol, max_iter=20) for _ in range(2))
    entries = sparse_plus_low_rank(X, mu=noise, tol=tol, max_iter=20)
    for part in (first.low_rank, first.outliers, entries.low_rank, entries.sparse):
        assert (part.shape, part.dtype) == (X.shape, X.dtype)
        assert np.isfinite(part).all()
    np.testing.assert_array_equal(first.low_rank, second.low_rank)
    np.testing.assert_array_equal(X, before)


@pytest.mark.filterwarnings("error")
@given(X=awkward_tables)
def test_racos_scores_degenerate_tables(X):
    for found in (racos_i(X), racos_i(X, 0.5, 0.5, 0.5, energy=0.99), racos_n(np.nan_to_num(X), m=3, q=2)):
        assert found.score.shape == (len(X),)
        assert np.isfinite(found.threshold)
        assert not found.outlier[np.isnan(found.score)].any()


@pytest.mark.parametrize("solve", [outlier_pursuit, sparse_plus_low_rank, racos_n, racos_i])
@pytest.mark.parametrize(
    ("X", "cause"),
    [
        ([1, 2, 3], "two dimensions"),
        (np.empty((0, 3)), "empty"),
        ([[1, 2], [3]], "table of numbers"),
        ([["a", "b"]], "real numbers"),
        ([[1j, 2]], "real numbers"),
        (pd.DataFrame({"a": [1.0], "host": ["x"]}), "column 'host'"),
        (pd.DataFrame({"a": [1.0], "when": pd.to_datetime([0])}), "column 'when'"),
        (csr_array(np.eye(3)), "toarray"),
        ([[1, np.inf], [np.nan, 0]], "infinite"),
    ],
)
def test_bad_tables_are_refused(solve, X, cause):
    with pytest.raises(UserError, match=cause):
        solve(X)


@pytest.mark.parametrize(
    ("solve", "options"),
    [
        (outlier_pursuit, {"lam": 0}),
        (outlier_pursuit, {"noise": "some"}),
        (outlier_pursuit, {"tol": np.nan}),
        (outlier_pursuit, {"max_iter": 0}),
        (manipulator_pursuit, {"trim": 2}),
        (sparse_plus_low_rank, {"mu": -1}),
        (sparse_plus_low_rank, {"mu": 1, "eps_l1": 1}),
        (racos_n, {"m": 2.5}),
        (racos_n, {"gamma": 0}),
        (racos_n, {"sketch": "dense"}),
        (racos_i, {"gamma1": 20}),
    ],
)
def test_bad_parameters_are_refused_by_name(solve, options):
    with pytest.raises(UserError, match=next(iter(options))):
        solve(np.eye(4), **options)


@pytest.mark.parametrize("hide", [np.ma.array, lambda X, mask: pd.DataFrame(X, dtype="Int64").mask(mask)])
def test_a_masked_entry_is_missing(hide):
    X = np.outer(np.arange(10, 30), np.ones(20, dtype=int))
    X[3, 4] = 999
    found = sparse_plus_low_rank(hide(X, mask=X == 999))
    assert found.sparse[3, 4] == 0
    assert found.low_rank[3, 4] == pytest.approx(13, 1e-3)


@pytest.mark.parametrize("module", [pursuit, entrywise, racos])
def test_docstring_examples(module):
    results = doctest.testmod(module)
    assert results.attempted and not results.failed
