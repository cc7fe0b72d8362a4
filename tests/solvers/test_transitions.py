"""A point on each side of each transition in docs/papers.md, by the trials that draw the plots."""

from functools import partial

import pytest

from benchmarks.papers.__main__ import main
from benchmarks.papers.beyond import noisy_missing_trial, rank_trial
from benchmarks.papers.maps import recovery_trial
from benchmarks.papers.problems import corrupt_entries, relative_error
from benchmarks.papers.speed import figure_4_missing, figure_4_noisy
from benchmarks.papers.textbook import inexact_alm, shrink_entries
from benchmarks.papers.transitions import missing_trial, noise_trial, rates, sketch_trial
from stream_outliers.solvers import racos_i, racos_n


@pytest.mark.parametrize(
    ("trial", "name", "below", "above"),
    [
        pytest.param(partial(noise_trial, noise=0.5), "strength", 0.4, 2.5, id="1 gaussian"),
        pytest.param(partial(noise_trial, noise=0.5, laplace=True), "strength", 0.4, 2.5, id="1 laplace"),
        pytest.param(partial(sketch_trial, rank=15), "gamma", 0.015, 0.3, id="2 gamma"),
        pytest.param(partial(sketch_trial, rank=15), "m", 15, 28, id="2 m"),
        pytest.param(partial(missing_trial, rank=5, observed=0.6), "gamma1", 0.1, 0.75, id="3 gamma1"),
        pytest.param(partial(missing_trial, rank=5, observed=0.6, gamma1=1), "gamma2", 0.01, 0.25, id="3 gamma2"),
    ],
)
def test_both_rules_fail_below_the_transition_and_succeed_above(trial, name, below, above):
    assert rates(partial(trial, **{name: below}), 4) == [0, 0]
    assert rates(partial(trial, **{name: above}), 4) == [1, 1]


@pytest.mark.parametrize("seed", range(2))
def test_figure_4(seed):
    noisy, missing = figure_4_noisy(seed), figure_4_missing(seed)
    assert noisy.separated_by(racos_n(noisy.X, 50, 20, 0.1, 0.5, seed).score)
    assert not noisy.separated_by(racos_n(noisy.X, 5, 20, 0.1, 0.5, seed).score)
    assert not noisy.separated_by(racos_n(noisy.X, 50, 20, 0.01, 0.5, seed).score)
    assert missing.separated_by(racos_i(missing.X, 0.2, 0.2, 0.9, 0.5, seed).score)
    assert not missing.separated_by(racos_i(missing.X, 0.02, 0.2, 0.9, 0.5, seed).score)
    assert not missing.separated_by(racos_i(missing.X, 0.2, 0.01, 0.9, 0.5, seed).score)


@pytest.mark.parametrize(("rank", "corrupt", "exact"), [(5, 0.1, True), (40, 0.1, False), (5, 0.5, False)])
def test_entrywise_recovery(rank, corrupt, exact):
    assert [recovery_trial(seed, rank, corrupt)[0] for seed in range(2)] == [exact] * 2


def test_our_rank_rule_separates_where_the_papers_does_not():
    papers, ours, right_rank, exact_set = rates(partial(rank_trial, noise=0.3), 40)
    assert papers == 0
    assert min(ours, right_rank, exact_set) >= 0.95


def test_noise_and_missing_entries_together():
    assert all(noisy_missing_trial(seed, 0.3, 0.5) for seed in range(5))


def test_the_baseline_solves_its_problem():
    low_rank, sparse = corrupt_entries(0)
    assert relative_error(inexact_alm(low_rank + sparse, 0.1, shrink_entries)[0], low_rank) < 1e-5


def test_the_command_draws_and_prints(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["papers", "--only", "figure2", "rank", "--trials", "1", "--out", str(tmp_path)])
    main()
    assert (tmp_path / "papers-figure2.png").read_bytes().startswith(b"\x89PNG")
    assert "| 0.3 | 0% | 100% |" in capsys.readouterr().out


def test_a_fixed_lam_fails_on_a_larger_sample_and_the_default_does_not():
    trial = partial(sketch_trial, rank=25, gamma=0.75)
    assert rates(trial, 4) == [0, 0]
    assert rates(partial(trial, lam=None), 4)[0] == 1
