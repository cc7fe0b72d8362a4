"""Every program against cvxpy, which is told only the papers' formulas."""

import cvxpy as cp
import numpy as np
import pytest

from benchmarks.papers.problems import corrupt_entries, outlying_rows
from stream_outliers.solvers import manipulator_pursuit, outlier_pursuit, sparse_plus_low_rank

SLACK = 1e-3


def optimum(objective, constraints):
    return cp.Problem(cp.Minimize(objective), constraints).solve(solver=cp.SCS, eps=1e-6)


def nuclear(matrix):
    return np.linalg.norm(matrix, "nuc")


@pytest.mark.parametrize("shape", [(24, 9), (8, 16)])
@pytest.mark.parametrize("observed", [1, 0.7])
@pytest.mark.parametrize(("noise", "bound"), [(0, 0), (0.2, 0), (0.2, 2), (0.2, 9)])
@pytest.mark.parametrize("lam", [0.35, 0.7])
def test_pursuit_reaches_the_optimum(shape, observed, noise, bound, lam):
    X = outlying_rows(1, rows=shape[0], features=shape[1], rank=2, outliers=3, noise=noise, observed=observed).X
    seen, data = ~np.isnan(X), np.nan_to_num(X)
    L, C = cp.Variable(shape), cp.Variable(shape)
    misfit = cp.multiply(seen, data - L - C)
    best = optimum(
        cp.normNuc(L) + lam * cp.sum(cp.norm(C, axis=1)), [cp.norm(misfit, "fro") <= bound if bound else misfit == 0]
    )

    found = (outlier_pursuit if observed == 1 else manipulator_pursuit)(X, lam, noise=bound)

    assert found.converged
    assert np.linalg.norm(seen * (data - found.low_rank - found.outliers)) <= bound + 1e-5 * np.linalg.norm(data)
    assert nuclear(found.low_rank) + lam * np.linalg.norm(found.outliers, axis=1).sum() == pytest.approx(best, SLACK)
    assert not found.outliers[~seen].any()


def entrywise_problem(observed):
    rng = np.random.default_rng(0)
    X = sum(corrupt_entries(3, rows=14, features=10, rank=2, corrupt=0.08)) + 0.1 * rng.normal(size=(14, 10))
    seen = rng.random(X.shape) < observed
    return np.where(seen, X, np.nan), seen, X * seen, cp.Variable(X.shape), cp.Variable(X.shape)


@pytest.mark.parametrize("observed", [1, 0.8])
@pytest.mark.parametrize("box", [None, 1.0])
@pytest.mark.parametrize(("eps_l1", "eps_nuclear"), [(None, None), (8, None), (None, 3), (8, 2), (0, 2)])
def test_constrained_program_reaches_the_optimum(observed, box, eps_l1, eps_nuclear):
    X, seen, data, L, S = entrywise_problem(observed)
    error = cp.Variable(X.shape)
    constraints = [cp.multiply(seen, L + S - data - error) == 0]
    constraints += [error == 0] if eps_l1 is None and eps_nuclear is None else []
    constraints += [cp.sum(cp.abs(error)) <= eps_l1] if eps_l1 is not None else []
    constraints += [cp.normNuc(error) <= eps_nuclear] if eps_nuclear is not None else []
    constraints += [cp.abs(L) <= box] if box else []
    best = optimum(cp.normNuc(L) + 0.3 * cp.sum(cp.abs(S)), constraints)

    found = sparse_plus_low_rank(X, 0.3, eps_l1=eps_l1, eps_nuclear=eps_nuclear, box=box)

    assert found.converged
    assert nuclear(found.low_rank) + 0.3 * np.abs(found.sparse).sum() == pytest.approx(best, SLACK)
    left = seen * (found.low_rank + found.sparse - data)
    if eps_nuclear is None or eps_l1 is not None:
        assert np.abs(left).sum() <= (eps_l1 or 0) + 2e-3
    if eps_nuclear and observed == 1:
        assert nuclear(left) <= eps_nuclear + 2e-3
    if box:
        assert np.abs(found.low_rank).max() == pytest.approx(box)


@pytest.mark.parametrize("observed", [1, 0.8])
@pytest.mark.parametrize("box", [None, 1.0])
@pytest.mark.parametrize("mu", [0.01, 0.5, 5])
def test_regularised_program_reaches_the_optimum(observed, box, mu):
    X, seen, data, L, S = entrywise_problem(observed)
    objective = cp.sum_squares(cp.multiply(seen, L + S - data)) / (2 * mu) + 0.3 * cp.sum(cp.abs(S)) + cp.normNuc(L)
    best = optimum(objective, [cp.abs(S - data) <= box] if box else [])

    found = sparse_plus_low_rank(X, 0.3, mu, box=box)

    L.value, S.value = found.low_rank, found.sparse
    assert found.converged
    assert objective.value == pytest.approx(best, SLACK)
    if box:
        assert np.abs(found.sparse - data).max() == pytest.approx(box)


@pytest.mark.parametrize("seed", range(3))
def test_partial_decompositions_end_at_the_optimum_too(seed):
    """Too large for cvxpy, so the regularised program's own optimality conditions judge it."""
    X = sum(corrupt_entries(seed, rows=150, features=90, rank=4)) + np.random.default_rng(seed).normal(size=(150, 90))
    found = sparse_plus_low_rank(X, 0.1, 20)
    gradient = (X - found.low_rank - found.sparse) / 20
    assert np.linalg.norm(gradient, 2) <= 1 + SLACK
    assert np.abs(gradient).max() <= 0.1 * (1 + SLACK)
    assert np.vdot(gradient, found.low_rank) == pytest.approx(nuclear(found.low_rank), SLACK)
    assert np.vdot(gradient, found.sparse) == pytest.approx(0.1 * np.abs(found.sparse).sum(), SLACK)


@pytest.mark.parametrize(
    "solve", [outlier_pursuit, sparse_plus_low_rank, lambda X, **options: sparse_plus_low_rank(X, box=1, **options)]
)
def test_running_out_of_steps_is_reported(solve):
    found = solve(outlying_rows(0, rows=40, features=20, outliers=4, noise=0.1).X, max_iter=3)
    assert (found.converged, found.iterations) == (False, 3)
