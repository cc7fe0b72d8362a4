import numpy as np
import pytest

from stream_outliers.solvers.completion import coordinates


@pytest.mark.parametrize(("rows", "features", "rank"), [(1, 5, 1), (3000, 30, 12), (130, 700, 48), (4, 6, 0)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_coordinates_are_each_rows_ridge_fit(rows, features, rank, dtype):
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(features, rank)))[0]
    weights = rng.random((rows, features)) < 0.7
    values, prior = rng.normal(size=weights.shape) * weights, rng.uniform(0.01, 0.1, rank)
    expected = [
        np.linalg.solve(basis.T * w @ basis + np.diag(prior), v @ basis) for v, w in zip(values, weights, strict=True)
    ]
    found = coordinates(values.astype(dtype), weights.astype(dtype), basis.astype(dtype), prior)
    assert found.dtype == dtype
    np.testing.assert_allclose(found, expected, atol=10_000 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rows_that_show_fewer_entries_than_the_rank_are_fitted_without_overflow(dtype):
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(40, 20)))[0].astype(dtype)
    weights = (rng.random((5000, 40)) < rng.uniform(0, 0.4, (5000, 1))).astype(dtype)
    values = rng.normal(size=(5000, 20)).astype(dtype) @ basis.T * weights
    found = coordinates(values, weights, basis)
    assert np.abs(found).max() < 100
    assert np.abs(found @ basis.T * weights - values).max() < 0.1
