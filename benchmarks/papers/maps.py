"""Two parameters at once: Li and Haupt's Figure 4, and where the entry-wise decomposition is exact."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from benchmarks.papers.problems import Planted, corrupt_entries, relative_error
from benchmarks.papers.speed import LAM, figure_4_missing, figure_4_noisy, timed
from stream_outliers.solvers import (
    Detection,
    identifiability,
    manipulator_pursuit,
    racos_i,
    racos_n,
    sparse_plus_low_rank,
)
from stream_outliers.solvers.inputs import Floats

Axis = tuple[str, Sequence[float]]


@dataclass(frozen=True)
class Map:
    title: str
    across: Axis
    up: Axis
    values: Floats
    is_rate: bool


def figure_4(trials: int) -> list[Map]:
    def sketched(X: Floats, share: float, gamma: float, seed: int) -> Detection:
        return racos_n(X, round(share * X.shape[1]), 20, gamma, LAM, seed)

    def subsampled(X: Floats, gamma1: float, gamma2: float, seed: int) -> Detection:
        return racos_i(X, gamma1, gamma2, 0.9, LAM, seed)

    shares = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4)
    return [
        *_sweep("RACOS-N", figure_4_noisy, sketched, ("m / $n_1$", shares), (r"$\gamma$", shares), trials),
        *_sweep("RACOS-I", figure_4_missing, subsampled, (r"$\gamma_1$", shares), (r"$\gamma_2$", shares), trials),
    ]


def _sweep(
    name: str, make: Callable[[int], Planted], solve: Callable[..., Detection], across: Axis, up: Axis, trials: int
) -> list[Map]:
    separated, seconds = np.zeros((2, len(up[1]), len(across[1])))
    full = 0.0
    for seed in range(trials):
        problem = make(seed)
        full += timed(partial(manipulator_pursuit, problem.X, LAM))[1]
        for row, column in np.ndindex(separated.shape):
            found, took = timed(partial(solve, problem.X, across[1][column], up[1][row], seed))
            separated[row, column] += problem.separated_by(found.score)
            seconds[row, column] += took
    return [
        Map(f"{name}: share of trials separated", across, up, separated / trials, True),
        Map(f"{name}: times faster than our full size", across, up, full / seconds, False),
    ]


def recovery_trial(seed: int, rank: int, corrupt: float) -> tuple[bool, float]:
    """Whether the defaults recover the low-rank part within 0.1%, and the truth's alpha * beta."""
    low_rank, sparse = corrupt_entries(seed, rank=rank, corrupt=corrupt)
    found = sparse_plus_low_rank(low_rank + sparse)
    return relative_error(found.low_rank, low_rank) < 1e-3, identifiability(low_rank, sparse)


def recovery_map(trials: int) -> list[Map]:
    ranks, shares = (1, 2, 5, 10, 15, 20, 30, 40), (0.001, 0.01, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4)
    results = np.array(
        [[[recovery_trial(seed, rank, share) for seed in range(trials)] for rank in ranks] for share in shares]
    )
    axes = ("rank", ranks), ("share of entries corrupt", shares)
    return [
        Map("Share of trials recovered exactly", *axes, results[..., 0].mean(axis=2), True),
        Map(r"Median $\alpha\beta$ (identifiable under 1)", *axes, np.median(results[..., 1], axis=2), False),
    ]
