"""CPU time beside the textbook solver, on 1,000 observations of 500 features."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import TypeVar

import numpy as np

from benchmarks.papers.problems import Planted, corrupt_entries, outlying_rows, relative_error
from benchmarks.papers.textbook import inexact_alm, shrink_entries, shrink_rows
from stream_outliers.solvers import Detection, manipulator_pursuit, racos_i, racos_n, sparse_plus_low_rank

T = TypeVar("T")
LAM = 0.5
TIMED_PROBLEMS = 3
CHECKED_PROBLEMS = 100

figure_4_noisy = partial(outlying_rows, features=500, rank=10, noise=0.01)
figure_4_missing = partial(outlying_rows, features=500, rank=5, observed=0.4)


def timed(call: Callable[[], T], repeats: int = 1) -> tuple[T, float]:
    start = time.process_time()
    results = [call() for _ in range(repeats)]
    return results[0], (time.process_time() - start) / repeats


def racos_table() -> Iterator[str]:
    yield "| Problem | RACOS | Textbook | Ratio | Our full size | Ratio | Separated | Exact set | Textbook separated |"
    yield "|---|---|---|---|---|---|---|---|---|"
    sketched = partial(racos_n, m=50, q=20, gamma=0.1, lam=LAM)
    yield _racos_row("RACOS-N, noise 0.01", figure_4_noisy, sketched)
    yield _racos_row("RACOS-N, no noise", partial(figure_4_noisy, noise=0), sketched)
    yield _racos_row("RACOS-I", figure_4_missing, partial(racos_i, gamma1=0.2, gamma2=0.2, trim=0.9, lam=LAM))


def _racos_row(name: str, make: Callable[[int], Planted], racos: Callable[..., Detection]) -> str:
    times, separated, exact, textbook_separated = [], 0, 0, 0
    for seed in range(CHECKED_PROBLEMS):
        problem = make(seed)
        found, quick = timed(partial(racos, problem.X, seed=seed), 10 if seed < TIMED_PROBLEMS else 1)
        separated += problem.separated_by(found.score)
        exact += problem.found_by(found.outlier)
        if seed < TIMED_PROBLEMS:
            (_, outliers, _), slow = timed(partial(inexact_alm, problem.X, LAM, shrink_rows))
            textbook_separated += problem.separated_by(np.linalg.norm(outliers, axis=1))
            times.append((quick, slow, timed(partial(manipulator_pursuit, problem.X, LAM))[1]))
    quick, slow, full = map(median, zip(*times, strict=True))
    return (
        f"| {name} | {quick * 1e3:.1f} ms | {slow:.2f} s | {slow / quick:.0f}x | {full:.2f} s | {full / quick:.0f}x "
        f"| {separated}/{CHECKED_PROBLEMS} | {exact}/{CHECKED_PROBLEMS} | {textbook_separated}/{TIMED_PROBLEMS} |"
    )


def full_size_table() -> Iterator[str]:
    yield "| Problem | Ours | Textbook | Ratio | Our error | Textbook's error |"
    yield "|---|---|---|---|---|---|"
    for rank in (10, 50):
        for name, compare in (("Outlier Pursuit", _compare_rows), ("Entry-wise", _compare_entries)):
            runs = [compare(seed, rank) for seed in range(TIMED_PROBLEMS)]
            ours, slow, error, slow_error = map(median, zip(*runs, strict=True))
            yield (
                f"| {name}, rank {rank} | {ours:.2f} s | {slow:.2f} s | {slow / ours:.1f}x "
                f"| {error:.0e} | {slow_error:.0e} |"
            )


def _compare_rows(seed: int, rank: int) -> tuple[float, ...]:
    problem = figure_4_noisy(seed, rank=rank, noise=0)
    inliers = ~problem.is_outlier
    return _at_equal_accuracy(
        lambda: inexact_alm(problem.X, LAM, shrink_rows)[0],
        lambda tol: manipulator_pursuit(problem.X, LAM, tol=tol).low_rank,
        lambda found: relative_error(found[inliers], problem.low_rank[inliers]),
    )


def _compare_entries(seed: int, rank: int) -> tuple[float, ...]:
    low_rank, sparse = corrupt_entries(seed, rows=1000, features=500, rank=rank)
    X, lam = low_rank + sparse, 1000**-0.5
    return _at_equal_accuracy(
        lambda: inexact_alm(X, lam, shrink_entries)[0],
        lambda tol: sparse_plus_low_rank(X, lam, tol=tol).low_rank,
        lambda found: relative_error(found, low_rank),
    )


def _at_equal_accuracy(
    textbook: Callable[[], T], ours: Callable[[float], T], error: Callable[[T], float]
) -> tuple[float, ...]:
    """Tightens our tolerance from its default until the low-rank part is at least as near the truth."""
    reference, slow = timed(textbook)
    for tol in 1e-6 / 2.0 ** np.arange(14):
        found, seconds = timed(partial(ours, tol))
        if error(found) <= error(reference):
            break
    return seconds, slow, error(found), error(reference)
