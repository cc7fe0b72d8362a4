import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stream_outliers.pipeline.output import Scored
from stream_outliers.web.charts import score_chart
from stream_outliers.web.trace import BUCKETS, Trace


def traced(score, cuts=(), span=np.inf, times=None):
    trace, rows = Trace(span), np.arange(len(score))
    times = 1.7e9 + rows if times is None else times
    for part in np.split(rows, sorted(cuts)):
        if len(part):
            trace.add(Scored("", int(part[0]), part, times[part], score[part], score[part] > 1))
    return trace


@given(st.integers(1, 6000), st.lists(st.integers(0, 6000), max_size=5), st.sampled_from([np.inf, 1000]))
def test_each_bucket_holds_the_peak_and_flags_of_its_own_rows(count, cuts, span):
    score = np.random.default_rng(count).exponential(0.3, count)
    score[: count // 7] = np.nan
    trace = traced(score, cuts, span)
    starts = np.arange(trace.first_row, count, trace.width)
    assert len(starts) <= BUCKETS and (trace.first_row == 0 or count > span)
    np.testing.assert_array_equal(trace.buckets["top"], np.fmax.reduceat(score, starts))
    np.testing.assert_array_equal(trace.buckets["flags"], np.add.reduceat(score > 1, starts, dtype=int))
    np.testing.assert_array_equal(trace.buckets["time"], 1.7e9 + starts)


def test_one_flag_among_a_million_rows_is_drawn_in_its_place_above_the_threshold():
    score = np.full(10**6, 0.1)
    score[750_000] = 40
    chart = score_chart(traced(score))
    ((x, y, _),) = chart.flags
    assert abs(x - 75) < 0.3 and 0 < y < chart.threshold and len(chart.top) < 10_000


@given(st.lists(st.sampled_from([np.nan, 0, 1e-300, 0.5, 3, 1e300, np.inf]), min_size=1, max_size=9), st.booleans())
def test_any_scores_give_finite_positions(scores, timed):
    chart = score_chart(traced(np.array(scores), times=None if timed else np.full(len(scores), np.nan)))
    assert "n" not in chart.top + chart.area  # as in nan and inf
    assert all(0 <= y <= 100 for y in [chart.threshold, *(flag[1] for flag in chart.flags)])
