import math
from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from stream_outliers.errors import UserError
from stream_outliers.features.records import Produced, Records
from stream_outliers.features.window_settings import REACH, WindowSettings
from stream_outliers.features.windows import Closed, Empty, Rows, Windows, WindowState
from stream_outliers.storage import seal, unseal

START = 1_700_000_000
SETTINGS = WindowSettings(seconds=10, lateness_seconds=10, idle_seconds=50)


class Run:
    """Times and windows count from START. `closed` maps each window to its records' offsets."""

    def __init__(self):
        self.windows, self.produced, self.position = Windows(SETTINGS), Produced(counts=Counter()), 0
        self.open, self.closed, self.empty, self.steps = defaultdict(list), {}, [], []

    def feed(self, times, sources=None, cuts=()):
        times = START + np.asarray(times, float)
        offsets = self.position + np.arange(len(times))
        self.position += len(times)
        records = Records(offsets, offsets * 0, times, table=pa.table({"n": offsets}), stamps=times, sources=sources)
        for start, stop in pairwise(sorted({0, *cuts, len(times)})):
            self.take(self.windows.push(records.take(slice(start, stop)), self.produced))
            stored = seal(self.windows.state(), kind=b"TEST", version=1)
            self.windows = Windows(SETTINGS, unseal(stored, WindowState, kind=b"TEST", version=1))
        return self

    def idle(self, seconds=math.inf):
        at = Records(np.array([self.position]), np.array([-1]), np.array([np.nan]))
        self.take(self.windows.idle(seconds, at, self.produced))
        return self

    def take(self, steps):
        for step in steps:
            match step:
                case Rows():
                    assert step.windows.min() >= step.first_open
                    for window, offset in zip(step.windows.tolist(), step.table["n"].to_pylist(), strict=True):
                        self.open[window].append(offset)
                case Closed():
                    self.closed[step.window - START // 10] = held = self.open.pop(step.window)
                    self.steps.append((step.window, held, step.whole, int(step.at.offsets[0])))
                case Empty():
                    self.empty.append((step.first - START // 10, step.count, step.before))
                    self.steps.append((*self.empty[-1], int(step.at.offsets[0])))

    @property
    def counts(self):
        return dict(+self.produced.counts)

    @property
    def sizes(self):
        return {window: len(held) for window, held in self.closed.items()}


def test_a_window_closes_when_the_lateness_has_passed():
    run = Run().feed([*range(30), 19.5, 9.5, 30, 19.5])
    assert run.closed == {0: list(range(10)), 1: [*range(10, 20), 30]}
    assert run.counts == {"late_records": 2}
    assert [step[2] for step in run.idle().steps] == [True, True, True, False]


@pytest.mark.parametrize("wild", [1e9, -1e9, 1e4, 500])
@pytest.mark.parametrize("place", [0, 45, 100])
def test_a_wild_time_closes_nothing(wild, place):
    run = Run().feed(np.insert(np.arange(100.0), place, wild)).idle()
    assert [run.sizes[window] for window in range(10)] == [10] * 10
    assert run.empty == []
    assert run.counts == ({} if wild == 500 else {"wild_records": 1})


def test_bursts_from_an_exporter_with_a_wrong_clock_close_nothing():
    times = np.concatenate([np.r_[second, np.full(200, second + 7200)] for second in range(100)])
    run = Run().feed(np.r_[np.arange(-30, 0), times, 100]).idle()
    assert [run.sizes[window] for window in range(10)] == [10] * 10
    assert run.counts == {"wild_records": 20_000}


@pytest.mark.parametrize("gap", [30, 21 * 3600, 10**9])
def test_a_real_gap_loses_nothing_and_is_a_few_steps(gap):
    run = Run().feed([*range(50), *range(50 + gap, 100 + gap)]).idle()
    assert list(run.sizes.values()) == [10] * 10
    assert sum(count for _, count, _ in run.empty) == gap // 10
    assert len(run.empty) <= 3


def test_sparse_records_are_all_kept():
    run = Run().feed(np.arange(40) * 100).idle()
    assert run.sizes == dict.fromkeys(range(0, 400, 10), 1)


def test_the_windows_follow_time_that_goes_back_for_good():
    run = Run().feed([*range(10**6, 10**6 + 50), *range(50)]).idle()
    assert list(run.sizes.values()) == [10] * 10
    assert [note.kind for note in run.produced.notes] == ["time_went_back"]


def test_a_slow_partition_holds_windows_open_and_an_idle_one_does_not():
    times = np.stack([np.arange(200), np.arange(200) - 40], axis=1).ravel()
    run = Run().feed(times, np.tile([0, 1], 200))
    assert (run.counts, max(run.closed), run.sizes[5]) == ({}, 13, 20)
    assert max(run.feed(np.arange(200, 300), np.zeros(100, int)).closed) == 27


def test_ticks_close_windows_and_a_backlog_is_still_taken():
    run = Run().feed(range(50)).idle(25).idle(55)
    assert (max(run.closed), run.empty) == (4, [(5, 1, 0), (6, 3, 1)])
    run.feed(range(50, 120)).idle()
    assert (run.sizes, run.counts) == (dict.fromkeys(range(12), 10), {})


def test_many_late_records_give_one_notice():
    run = Run().feed(np.repeat(np.arange(500), 10) - np.tile([0] * 7 + [100] * 3, 500))
    assert [note.kind for note in run.produced.notes] == ["late_records"]


def test_a_record_with_no_time_is_rejected():
    assert [(r.offset, r.reason) for r in Run().feed([0, np.nan, 1]).produced.rejects] == [(1, "bad_time")]


def test_stored_windows_refuse_another_length():
    with pytest.raises(UserError, match=r"windows\.seconds was 10"):
        Windows(WindowSettings(), Windows(SETTINGS).state())


@pytest.mark.parametrize("seed", range(30))
def test_any_cut_gives_the_same_windows_and_every_record_is_accounted_for(seed):
    random, size = np.random.default_rng(seed), 400
    times = np.cumsum(random.choice([1, 40, 5000, -5000], size, p=[0.96, 0.03, 0.005, 0.005]))
    times = times + random.choice([0, -15, -60, 300, 1e8, -1e8], size, p=[0.7, 0.1, 0.05, 0.05, 0.05, 0.05])
    sources = random.integers(3, size=size) if seed % 2 else None
    whole = Run().feed(times, sources)
    assert len(whole.open) <= 2 * REACH
    cut = Run().feed(times, sources, range(size) if seed < 4 else random.integers(size, size=20).tolist())
    assert (whole.idle().steps, whole.counts) == (cut.idle().steps, cut.counts)
    assert whole.produced.notes == cut.produced.notes
    kept = sum(len(step[1]) for step in whole.steps if isinstance(step[1], list))
    assert kept + sum(whole.counts.values()) == size
