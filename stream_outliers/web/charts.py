"""The geometry of the charts, for the live page and the report. Positions are percentages from the top left."""

import math
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from stream_outliers.formats.events import event_time
from stream_outliers.web.trace import Trace

Span = tuple[float, float]  # left and width
Tick = tuple[float, str]

_TICKS = 6


@dataclass(frozen=True)
class ScoreChart:
    width: int  # rows behind each point
    top: str
    area: str
    mean: str
    threshold: float
    flags: list[tuple[float, float, str]]
    episodes: list[Span]
    labelled: list[Span]
    unscored: list[Span]
    x_ticks: list[Tick]
    y_ticks: list[Tick]


def score_chart(trace: Trace) -> ScoreChart:
    """On a logarithmic scale, because an incident may score a thousand times the threshold."""
    buckets = trace.buckets
    known, x = buckets["scored"] > 0, (np.arange(len(buckets)) + 0.5) * 100 / len(buckets)
    usual = float(np.median(buckets["top"][known])) if known.any() else 1.0
    low = min(max(math.log10(max(usual, 1e-9)) - 1, -3), -1)
    high = max(math.log10(np.fmax.reduce(buckets["top"], initial=1)) + 0.15, 0.6)

    def height(score: np.ndarray) -> np.ndarray:
        y: np.ndarray = 100 * (high - np.log10(np.maximum(score, 10**low))) / (high - low)
        return y

    top, mean, runs = height(buckets["top"]), height(buckets["total"] / buckets["scored"].clip(1)), _runs(known)
    lines = [_points(x[run], top[run]) for run in runs]
    places = _places(trace)
    powers = range(math.ceil(low), math.floor(high) + 1, 1 if high - low < 6 else 2)
    return ScoreChart(
        width=trace.width,
        top="".join(f"M{line}h0" for line in lines),
        area="".join(f"M{x[run.start]:.2f},100 {line}V100Z" for run, line in zip(runs, lines, strict=True)),
        mean="".join(f"M{_points(x[run], mean[run])}" for run in runs) if trace.width > 1 else "",
        threshold=100 * high / (high - low),
        flags=[
            (x[i], top[i], f"{places[i]}: {buckets['flags'][i]:,.0f} flagged, up to {buckets['top'][i]:.3g}")
            for i in buckets["flags"].nonzero()[0].tolist()
        ],
        episodes=_spans(buckets["episode"] > 0),
        labelled=_spans(buckets["labelled"] > 0),
        unscored=_spans(~known),
        x_ticks=[(x[i], places[i]) for i in sorted({int((tick + 0.5) * len(x) / _TICKS) for tick in range(_TICKS)})],
        y_ticks=[(100 * (high - power) / (high - low), f"{10.0**power:,.7g}") for power in powers],
    )


def spectrum_bars(spectrum: list[float]) -> list[tuple[float, float]]:
    """Each direction's share of the variance and its bar's height, on a logarithmic scale."""
    shares = np.maximum(spectrum, 1e-9)
    heights = np.log10(shares / shares.min()) + 0.3
    return list(zip(spectrum, (100 * heights / heights.max()).tolist(), strict=True))


def _places(trace: Trace) -> list[str]:
    """Where each bucket starts: its time, as finely as tells the ticks apart, or else its row."""
    times = trace.buckets["time"]
    span = np.fmax.reduce(times) - np.fmin.reduce(times)
    pattern = "%Y-%m-%d" if span > 30 * 86_400 else "%b %d %H:%M" if span > 3 * 3600 else "%H:%M:%S"

    def place(index: int, time: datetime | None) -> str:
        return f"{time:{pattern}}" if time else f"row {max(0, trace.first_row + index * trace.width):,}"

    return [place(index, event_time(time)) for index, time in enumerate(times.tolist())]


def _runs(mask: np.ndarray) -> list[slice]:
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return [slice(start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True)]


def _spans(mask: np.ndarray) -> list[Span]:
    return [(100 * run.start / len(mask), 100 * (run.stop - run.start) / len(mask)) for run in _runs(mask)]


def _points(x: np.ndarray, y: np.ndarray) -> str:
    return " ".join(f"{left:.2f},{down:.1f}" for left, down in zip(x.tolist(), y.tolist(), strict=True))
