import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.papers.problems import outlying_rows
from stream_outliers.errors import UserError
from stream_outliers.solvers import choose_rank, noise_level, sketch_matrix


def estimates(X):
    values = np.linalg.svd(X, compute_uv=False)
    return choose_rank(values, X.shape), noise_level(values, X.shape)


@given(
    seed=st.integers(0, 999),
    shape=st.sampled_from([(200, 30), (30, 200), (60, 60), (500, 8)]),
    fill=st.floats(0, 0.8),
    noise=st.sampled_from([0, 1e-3, 0.03]),
    scale=st.sampled_from([1e-20, 1, 1e20]),
)
def test_rank_and_noise_are_recovered(seed, shape, fill, noise, scale):
    rank = int(fill * min(shape))
    X = outlying_rows(seed, rows=shape[0], features=shape[1], rank=rank, outliers=0, noise=noise).X
    assert estimates(scale * X) == (rank, pytest.approx(scale * noise, rel=0.2, abs=0))


def test_dead_and_repeated_columns_do_not_hide_the_noise_floor():
    X = outlying_rows(0, rows=300, features=40, outliers=0, noise=0.2).X
    X[:, 0], X[:, 1] = 0, X[:, 2]
    assert estimates(X) == (5, pytest.approx(0.2, rel=0.1))


def test_part_of_a_spectrum_is_refused():
    with pytest.raises(UserError, match="give them all"):
        choose_rank([3, 2], (10, 5))


@pytest.mark.parametrize("kind", ["gaussian", "sparse"])
def test_a_sketch_keeps_the_length_of_dense_rows_and_of_spikes(kind):
    X = np.vstack([np.random.default_rng(1).normal(size=(100, 500)), np.eye(500), np.ones(500)]).astype(np.float32)
    sketched = X @ sketch_matrix(500, 100, kind, dtype=np.float32)
    ratios = np.linalg.norm(sketched, axis=1) / np.linalg.norm(X, axis=1)
    assert (sketched.shape, sketched.dtype) == ((601, 100), np.float32)
    assert ratios.mean() == pytest.approx(1, abs=0.02)
    assert np.abs(ratios - 1).max() < 0.3
