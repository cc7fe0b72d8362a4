"""What the first paper leaves open: choosing the rank under noise, and noise together with missing entries."""

from collections.abc import Iterator
from functools import partial

from benchmarks.papers.problems import outlying_rows
from benchmarks.papers.transitions import PAPERS_RULE, rates, sketched, success
from stream_outliers.solvers import racos_i, racos_n


def rank_trial(seed: int, noise: float) -> tuple[bool, ...]:
    problem = outlying_rows(seed, noise=noise)
    found = sketched(problem.X, seed=seed)
    return (
        success(problem, sketched, seed=seed, **PAPERS_RULE),
        problem.separated_by(found.score),
        found.rank == 5,
        success(problem, racos_n, exact_set=True, seed=seed),
    )


def noisy_missing_trial(seed: int, noise: float, observed: float) -> bool:
    return success(outlying_rows(seed, noise=noise, observed=observed), racos_i, exact_set=True, seed=seed)


def rank_table(trials: int) -> Iterator[str]:
    yield "| Noise | 99% rule: separated | Our rule: separated | Our rule: rank 5 | All defaults: exact set |"
    yield "|---|---|---|---|---|"
    for noise in (0.1, 0.3, 0.5):
        yield _row(noise, rates(partial(rank_trial, noise=noise), trials))


def noisy_missing_table(trials: int) -> Iterator[str]:
    yield "| Noise | 10% missing | 30% missing | 50% missing | 70% missing |"
    yield "|---|---|---|---|---|"
    for noise in (0.1, 0.5):

        def trial(seed: int, noise: float = noise) -> list[bool]:
            return [noisy_missing_trial(seed, noise, observed) for observed in (0.9, 0.7, 0.5, 0.3)]

        yield _row(noise, rates(trial, trials))


def _row(noise: float, shares: list[float]) -> str:
    return f"| {noise} | " + " | ".join(f"{share:.0%}" for share in shares) + " |"
