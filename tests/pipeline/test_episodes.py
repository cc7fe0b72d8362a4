from itertools import pairwise

import numpy as np
import pytest

from stream_outliers.detector.verdicts import Contribution, Notice, Verdicts
from stream_outliers.pipeline.episodes import Episodes
from stream_outliers.pipeline.settings import EpisodeSettings


def changes(score, rate=1e-3, step=None, first_row=0, cuts=(), rebaseline=None):
    episodes, found = Episodes(EpisodeSettings(), rate), []
    for start, stop in pairwise([0, *cuts, len(score)]):
        notices = [Notice(rebaseline - start, "rebaseline", "")] if rebaseline and start <= rebaseline < stop else []
        nothing = np.zeros(stop - start, bool)
        verdicts = Verdicts(score[start:stop], nothing, nothing, first_row + start, notices, explain)
        times = None if step is None else step * np.arange(start, stop)
        found += [(start + c.index, c.reason, c.episode) for c in episodes.update(verdicts, times)]
    return found


def explain(index):
    return [Contribution("a", 2.0, 1.0, 0.75), Contribution("b", 2.0, 1.0, 0.25)]


def false_flags(rows, rate, tail=2, seed=0):
    """A score passes s with probability rate * s ** -tail."""
    return (rate / np.random.default_rng(seed).random(rows)) ** (1 / tail)


@pytest.mark.parametrize(
    ("rows", "rate", "step"), [(525_600, 1e-3, 60), (6_000_000, 1e-3, 1e-5), (500_000, 1e-2, None)]
)
def test_false_flags_open_no_episode_even_if_twice_as_many_or_heavy_tailed(rows, rate, step):
    assert changes(false_flags(rows, 2 * rate), rate, step) == []
    assert changes(false_flags(rows, rate, tail=1), rate, step) == []


@pytest.mark.parametrize(("first_row", "size"), [(300, 5), (100_000, 10), (5_000_000, 20)])
def test_three_rows_with_large_scores_open_one(first_row, size):
    score = np.zeros(200)
    score[50:53] = size
    (opened, _, _), (closed, reason, episode) = changes(score, step=60, first_row=first_row)
    assert opened <= 52 and (closed, reason) == (82, "quiet")
    assert (episode.start_row, episode.count, episode.peak) == (first_row + 50, 3, size)
    assert episode.features == explain(0)


def test_one_wild_row_does_not():
    assert changes(np.array([0, 1e30, 0])) == []


@pytest.mark.parametrize("share", [1, 0.3, 0.1])
@pytest.mark.parametrize("step", [None, 60, 1e-3])
def test_a_patchy_incident_among_false_flags_pages_once_and_ends(share, step):
    score = false_flags(120_000, 1e-3)
    score[20_000:23_000][np.random.default_rng(1).random(3000) < share] = 2
    found = changes(score, step=step)
    assert [reason for _, reason, _ in found] == [None, "quiet"]
    assert abs(found[1][2].start_row - 20_000) < 200 and abs(found[1][2].end_row - 23_000) < 5000
    cut = changes(score, step=step, cuts=range(19_900, 120_000, 377))
    assert repr(cut) == repr(found)


def test_an_earlier_spike_is_not_part_of_it():
    score = np.zeros(400)
    score[100] = score[200:210] = 50
    assert {episode.start_row for _, _, episode in changes(score)} == {200}


def test_a_fault_that_returns_pages_again():
    score = np.zeros(2000)
    score[100:250] = score[1000:1150] = 3
    assert [episode.start_row for _, reason, episode in changes(score) if reason] == [100, 1000]


def test_a_rebaseline_closes_it():
    score = np.zeros(600)
    score[100:401] = 3
    assert [(row, reason) for row, reason, _ in changes(score, rebaseline=400)][1:] == [(400, "rebaseline")]
