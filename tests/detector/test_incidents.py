import numpy as np
import pytest

from stream_outliers import Detector
from tests.detector.streams import Stream, episodes, noticed

SHAPES = [{"width": 8, "rank": 2}, {}, {"width": 100, "rank": 10}, {"memory": 0.9}]
every_shape = pytest.mark.parametrize("shape", SHAPES, ids=str)


@every_shape
@pytest.mark.parametrize(("share", "tight"), [(0.2, False), (0.1, True)])
def test_a_crowd_of_outliers_from_the_first_row_is_flagged(shape, share, tight):
    stream = Stream(seed=5, **shape)
    rows = stream.rows(8000)
    bad = stream.rng.random(len(rows)) < share
    if tight:
        rows[bad] = stream.far() * stream.direction() + stream.noise * stream.rng.normal(size=rows[bad].shape)
    else:
        rows[bad] += [stream.far() * stream.direction() for _ in range(bad.sum())]
    flagged = Detector().process(rows).outlier
    assert flagged[256:][bad[256:]].mean() > 0.9
    assert flagged[-2000:][bad[-2000:]].mean() > 0.9
    assert flagged[~bad].mean() < (0.3 if "memory" in shape else 0.005)


@every_shape
@pytest.mark.parametrize("start", [600, 3000])
@pytest.mark.parametrize("length", [12, 150])
def test_a_fault_is_flagged_again_when_it_returns(shape, start, length):
    stream = Stream(seed=6, **shape)
    rows, fault = stream.rows(start + 1500), stream.far(3) * stream.direction()
    spans = slice(start, start + length), slice(start + length + 750, start + 2 * length + 750)
    for span in spans:
        rows[span] += fault
    verdicts = Detector().process(rows)
    assert [verdicts.outlier[span].mean() > 0.9 for span in spans] == [True, True]
    assert [change.state for change in episodes(verdicts)] == ["open", "closed"] * 2


@pytest.mark.parametrize("size", [3, 1e6])
def test_the_row_between_two_spikes_is_not_flagged(size):
    stream = Stream(seed=7)
    rows = stream.rows(3000)
    rows[[2500, 2502]] += stream.far(size) * stream.direction()
    assert Detector().process(rows).outlier[2499:2504].tolist() == [False, True, False, True, False]


@every_shape
@pytest.mark.parametrize(("factor", "offset"), [(10, 0), (10, 5), (0, 5), (0, 0)])
def test_a_move_inside_the_subspace_is_flagged(shape, factor, offset):
    stream = Stream(seed=8, **shape)
    rows = stream.rows(3100) + offset * stream.basis.sum(axis=0)
    rows[3000:] *= factor
    assert Detector().process(rows).outlier[3000:].mean() > 0.9


@every_shape
@pytest.mark.parametrize("start", [1000, 6000])
def test_a_step_is_one_episode_and_then_the_new_normal(shape, start):
    stream = Stream(seed=9, **shape)
    rows = stream.rows(start + 5000)
    rows[start:] += stream.far() * stream.direction()
    verdicts = Detector().process(rows)
    (accepted,) = noticed(verdicts, "rebaseline")
    assert verdicts.outlier[start:accepted].mean() > 0.95
    assert verdicts.outlier[accepted + 1 :].mean() < 0.005
    assert [(change.state, change.reason) for change in episodes(verdicts)] == [
        ("open", None),
        ("closed", "rebaseline"),
    ]


def test_the_user_decides_when_a_step_is_accepted():
    stream = Stream(seed=10)
    rows = stream.rows(9000)
    rows[3000:] += stream.far() * stream.direction()
    never = Detector(rebaseline_after="never").process(rows)
    assert never.outlier[3000:].all()
    assert not noticed(never, "rebaseline")
    (accepted,) = noticed(Detector(rebaseline_after=2000).process(rows), "rebaseline")
    assert 5000 <= accepted + 1 < 5300


@pytest.mark.parametrize("memory", [0, 0.9])
@pytest.mark.parametrize("one_sided", [False, True])
def test_slow_poison_does_not_hide_an_attack_unreported(memory, one_sided):
    stream = Stream(seed=11, memory=memory)
    rows, direction = stream.rows(40_020), stream.direction()
    dose = np.linspace(0, stream.far(3), 35_000) * (1 if one_sided else stream.rng.normal(size=35_000))
    rows[5000:40_000] += np.outer(dose, direction)
    rows[40_000:] += stream.far(3) * direction
    verdicts = Detector().process(rows)
    assert verdicts.outlier[40_000:].mean() > 0.9 or noticed(verdicts, "drift")
    assert not noticed(Detector().process(stream.rows(40_000)), "drift")


@pytest.mark.parametrize("memory", [0, 0.9])
@pytest.mark.parametrize(("step", "minutes"), [(60, 10), (300, 30)])
def test_a_daily_burst_is_learned_and_flagged_at_another_hour(memory, step, minutes):
    stream = Stream(seed=12, width=12, rank=2, memory=memory)
    times = 1_800_000_000 // 86_400 * 86_400 + np.arange(0, 12 * 86_400, step)
    rows, burst = stream.rows(len(times)), stream.far() * stream.direction()
    day, minute = (times - times[0]) // 86_400, times % 86_400 // 60
    usual, odd = (minute >= 180) & (minute < 180 + minutes), (day == 11) & (minute >= 900) & (minute < 900 + minutes)
    rows[usual | odd] += burst
    flagged = Detector().process(rows, times=times).outlier
    assert flagged[usual & (day >= 8)].mean() < 0.1
    assert flagged[odd].mean() > 0.9


@pytest.mark.parametrize("memory", [0, 0.9])
@pytest.mark.parametrize("change", ["goes constant", "wakes", "steps once"])
def test_a_feature_that_freezes_or_wakes_gives_an_episode_that_ends(change, memory):
    stream = Stream(seed=13, memory=memory)
    rows = stream.rows(9000)
    if change == "goes constant":
        rows[3000:, 4] = rows[2999, 4]
    else:
        rows[:, 4] = np.where(np.arange(9000) < 3000, 0, 7 if change == "steps once" else stream.rng.normal(size=9000))
    verdicts = Detector().process(rows)
    assert np.isfinite(verdicts.score[256:]).all()
    assert [each.state for each in episodes(verdicts)] == ["open", "closed"]
    assert verdicts.outlier[-3000:].mean() < 0.005


def test_without_low_rank_structure_it_says_so_and_still_detects():
    rng = np.random.default_rng(14)
    rows = rng.normal(size=(3000, 20))
    rows[2500, 3] += 12
    detector = Detector()
    verdicts = detector.process(rows)
    assert verdicts.outlier[2500]
    assert len(noticed(verdicts, "no_low_rank")) == 1
    assert not detector.status().low_rank
    assert not noticed(Detector().process(Stream().rows(3000)), "no_low_rank")


def test_each_of_several_regimes_is_normal():
    regimes = [Stream(seed, rank=2) for seed in (15, 16, 17)]
    rows = np.choose(regimes[0].rng.integers(3, size=(6000, 1)), [each.rows(6000) for each in regimes])
    rows[5500:5510] += regimes[0].far() * regimes[0].direction()
    flagged = Detector().process(rows).outlier
    assert flagged[5500:5510].all()
    assert flagged[:5500].mean() < 0.005


@pytest.mark.parametrize("size", [40, 100])
@pytest.mark.parametrize("tight", [False, True])
def test_a_crowd_that_is_off_in_one_feature_is_flagged(size, tight):
    stream = Stream(seed=18, width=40, rank=6)
    rows = stream.rows(4000)
    bad = stream.rng.random(len(rows)) < 0.1
    rows[bad] *= 0.01 if tight else 1
    rows[bad, 0] += size
    assert Detector().process(rows).outlier[256:][bad[256:]].mean() > 0.9


def test_skewed_counts_falling_to_zero_are_flagged():
    stream = Stream(seed=19, width=15, rank=2)
    rows = stream.rng.poisson(20 * np.exp(0.3 * stream.rows(3100)))
    rows[3000:] = 0
    assert Detector().process(rows).outlier[3000:].all()


def test_a_constant_features_second_fault_is_flagged_too():
    rows = np.column_stack([Stream(seed=19).rows(2100), np.zeros(2100)])
    rows[1000:1030, -1] = rows[2000:2030, -1] = 5
    assert Detector().process(rows).outlier[2000:2030].all()


def test_noise_that_grows_slowly_in_one_feature_is_reported():
    stream = Stream(seed=19, width=12, rank=2)
    rows = stream.rows(12_000)
    rows[2500:, 4] += np.linspace(0, 2, 9500) * stream.rng.normal(size=9500)
    assert noticed(Detector().process(rows), "drift")


def test_on_heavy_tails_many_small_faults_count_and_so_does_one_large():
    rng = np.random.default_rng(20)
    rows = rng.standard_t(2, (6000, 30))
    rows[5000:5200:20] = rng.choice([-7, 7], (10, 30))
    rows[5500, 3] = 1e5
    flagged, narrowly = (Detector(without=each).process(rows).outlier for each in ([], ["breadth"]))
    assert flagged[5000:5200:20].all() and flagged[5500]
    assert not narrowly[5000:5200:20].any()


def test_among_everyday_spikes_ordinary_values_count_when_they_come_by_jumps():
    stream = Stream(seed=21, width=10, rank=2, memory=0.99)
    rows = stream.rows(6400)
    for start in stream.rng.integers(6000, size=60):
        rows[start : start + 20, stream.rng.integers(10)] += stream.rng.exponential(2)
    rows[6200:] = stream.rng.permutation(rows[6000:6200])

    def rise(**options):
        score = Detector(**options).process(rows).score
        return np.median(score[6200:]) / np.median(score[6000:6200])

    assert rise() > 1.3
    assert rise(without=["jumps"]) < 1.1


def test_a_slow_stream_does_not_grow_harder_to_page_with_age():
    stream = Stream(seed=22, width=6, rank=1, freedom=3, memory=0.9)
    rows = stream.rows(120_000)
    slow, fast = (
        Detector(without=["season"]).process(rows, times=step * np.arange(len(rows))) for step in (300.0, 0.01)
    )
    late = [np.mean([weight for row, weight in each.weights.items() if row > 80_000]) for each in (slow, fast)]
    assert late[0] > 1.5 * late[1]


def test_a_short_input_is_judged_by_the_same_rules():
    rows = Stream(seed=23).rows(200)
    rows[100] = 0
    assert np.flatnonzero(Detector().judge(rows).outlier).tolist() == [100]


@pytest.mark.parametrize("freedom", [2, 3])
@pytest.mark.parametrize("seed", [1, 2])
def test_on_heavy_tails_a_fault_of_three_times_the_rarest_residual_is_flagged(seed, freedom):
    stream = Stream(seed, width=12, rank=2, freedom=freedom)
    rows = stream.rows(50_000)
    residual = np.linalg.norm(rows - rows @ np.linalg.pinv(stream.basis) @ stream.basis, axis=1)
    rows[3000:] += 3 * np.quantile(residual, 0.999) * stream.direction()
    assert Detector().process(rows[:3150]).outlier[3000:].mean() > 0.9


def test_an_old_stream_with_everyday_spikes_still_pages_for_a_modest_lasting_fault():
    stream, detector = Stream(seed=24, width=6, rank=1, freedom=3, memory=0.9), Detector(without=["season"])
    detector.process(stream.rows(400_000))
    detector.freeze()
    rows, direction = stream.rows(150), stream.direction()
    faults = (detector.process(rows + 1.2**power * direction) for power in range(40))
    modest = next(each for each in faults if np.median(each.score) > 1.6)
    assert [change.state for change in episodes(modest)] == ["open"]


@pytest.mark.parametrize("seed", [131, 333])
def test_an_unlucky_first_fit_does_not_leave_it_blind(seed):
    rng = np.random.default_rng(seed)
    load, noise = rng.uniform(20, 80, 400), rng.uniform(-1, 1, 400)
    rows = np.column_stack([load, np.where(np.arange(400) < 300, load, 100 - load) + noise])
    assert Detector(warmup=128).process(rows).outlier[300:].mean() > 0.7
