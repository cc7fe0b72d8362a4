"""Li and Haupt's Figures 1 to 3: the chance of success as one parameter crosses its threshold."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from benchmarks.papers.problems import Planted, outlying_rows
from stream_outliers.solvers import Detection, racos_i, racos_n

ROWS, FEATURES, OUTLIERS = 1000, 100, 200
INLIERS = ROWS - OUTLIERS

sketched = partial(racos_n, m=30, q=20, gamma=0.2, lam=0.4)
subsampled = partial(racos_i, gamma1=0.5, gamma2=0.2, trim=0.9, lam=0.4)
PAPERS_RULE = {"energy": 0.99, "tol": 1e-4}


@dataclass(frozen=True)
class Curve:
    """Success rates at each x, of the defaults and of the paper's rule; `threshold` is the paper's, in x's units."""

    label: str
    x: list[float]
    threshold: float
    ours: list[float]
    papers: list[float]


@dataclass(frozen=True)
class Panel:
    title: str
    parameter: str
    threshold: str
    curves: list[Curve]


def success(problem: Planted, solve: Callable[..., Detection], *, exact_set: bool = False, **options: object) -> bool:
    found = solve(problem.X, **options)
    return problem.found_by(found.outlier) if exact_set else problem.separated_by(found.score)


def noise_trial(seed: int, noise: float, strength: float, laplace: bool = False) -> tuple[bool, bool]:
    """The paper's rule is told the true size of the sample's noise: a sketch keeps each row's length."""
    problem = outlying_rows(seed, noise=noise, strength=strength, laplace=laplace)
    bound = noise * math.sqrt(0.2 * ROWS * FEATURES)
    return success(problem, sketched, seed=seed), success(problem, sketched, seed=seed, noise=bound, **PAPERS_RULE)


def sketch_trial(seed: int, rank: int, **options: float) -> tuple[bool, bool]:
    run = partial(success, outlying_rows(seed, rank=rank, noise=0.01), sketched, seed=seed, **options)
    return run(), run(**PAPERS_RULE)


def missing_trial(seed: int, rank: int, observed: float, **options: float) -> tuple[bool, bool]:
    problem = outlying_rows(seed, rank=rank, observed=observed)
    run = partial(success, problem, subsampled, exact_set=True, seed=seed, **options)
    return run(), run(**PAPERS_RULE)


def rates(trial: Callable[[int], Iterable[bool]], trials: int) -> list[float]:
    return [float(rate) for rate in np.mean([list(trial(seed)) for seed in range(trials)], axis=0)]


def _curve(
    label: str, name: str, values: Iterable[float], threshold: float, trial: Callable[..., Iterable[bool]], trials: int
) -> Curve:
    x = list(values)
    ours, papers = zip(*(rates(partial(trial, **{name: value}), trials) for value in x), strict=True)
    return Curve(label, x, threshold, list(ours), list(papers))


def _typical_spectrum(rank: int) -> list[float]:
    return list(np.mean([outlying_rows(seed, rank=rank).spectrum(rank) for seed in range(10)], axis=0))


def figure_1(trials: int) -> list[Panel]:
    sigma_r, panels = _typical_spectrum(5)[0], []
    for laplace in (False, True):
        curves = []
        for noise in (0.1, 0.5, 0.9):
            eta = np.mean([outlying_rows(seed, noise=noise, laplace=laplace).largest_noise_norm for seed in range(10)])

            def trial(seed: int, sigma: float, noise: float = noise, laplace: bool = laplace) -> tuple[bool, bool]:
                return noise_trial(seed, noise, sigma / sigma_r, laplace)

            # The grids differ a little, so that no two noise levels pose the same problem in other units.
            sigmas = np.geomspace(130, 1100, 9) * noise**0.95
            curves.append(_curve(f"noise {noise}", "sigma", sigmas, math.sqrt(0.2 * ROWS) * eta, trial, trials))
        title = "Laplace noise" if laplace else "Gaussian noise"
        panels.append(Panel(title, r"$\sigma_r(L)$", r"$\sqrt{\gamma n_2}\,\eta_N$", curves))
    return panels


def figure_2(trials: int) -> list[Panel]:
    by_gamma, by_m = [], []
    for rank in (5, 15, 25):
        trial, label = partial(sketch_trial, rank=rank), f"r = {rank}"
        needed = rank * _typical_spectrum(rank)[1] * math.log(rank) / INLIERS
        by_gamma.append(_curve(label, "gamma", np.geomspace(0.001, 0.03, 9) * rank, needed, trial, trials))
        widths = [rank + more for more in (0, 1, 2, 3, 4, 6, 9, 13, 20)]
        by_m.append(_curve(label, "m", widths, rank + 1 + math.log(OUTLIERS), trial, trials))
    return [
        Panel("Share of observations", r"$\gamma$", r"$r \mu_V \log r / n_L$", by_gamma),
        Panel("Sketch width", "m", r"$r + 1 + \log k$", by_m),
    ]


def figure_3(trials: int) -> list[Panel]:
    by_rank = [(f"r = {rank}", rank, 0.5) for rank in (3, 9, 15)]
    by_share = [(f"p = {observed}", 5, observed) for observed in (0.4, 0.6, 0.9)]
    sweeps = [
        ("gamma1", r"$\gamma_1$", "n_1", FEATURES, {}, (0.1, 0.15, 0.2, 0.3, 0.4, 0.55, 0.75, 1.0)),
        ("gamma2", r"$\gamma_2$", "n_L", INLIERS, {"gamma1": 1.0}, (0.01, 0.02, 0.035, 0.06, 0.1, 0.15, 0.25, 0.4)),
    ]
    panels = []
    for name, symbol, size_symbol, size, fixed, grid in sweeps:
        for title, cases in (("p = 0.5", by_rank), ("r = 5", by_share)):
            curves = []
            for label, rank, observed in cases:
                needed = _typical_spectrum(rank)[2] * rank * math.log(ROWS) / (size * observed)
                trial = partial(missing_trial, rank=rank, observed=observed, **fixed)
                curves.append(_curve(label, name, grid, needed, trial, trials))
            panels.append(Panel(title, symbol, rf"$\mu_L r \log n_2 / ({size_symbol} p)$", curves))
    return panels
