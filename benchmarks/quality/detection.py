"""Average precision, false alarms and episodes."""

from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.quality.data import SUITES, stretches
from benchmarks.quality.peers import PEERS, smoothed
from stream_outliers import Detector
from stream_outliers.pipeline.episodes import Episodes
from stream_outliers.pipeline.settings import EpisodeSettings

SEEDS = (0, 1, 2)
ABLATIONS = {
    "without the distance along the subspace": {"without": ["in_subspace"]},
    "without evidence over time": {"without": ["evidence"]},
    "without jumps": {"without": ["jumps"]},
    "without breadth": {"without": ["breadth"]},
    "without seasons": {"without": ["season"]},
    "without learning everyday spikes": {"without": ["spikes"]},
    "the paper's residual alone": {"score": "residual"},
}
GRACE = 10  # rows after a labelled incident in which an episode still counts as catching it


class Result(NamedTuple):
    precision: float
    area: float
    flagged: float  # the share of normal rows
    normal_rows: int
    delays: list  # rows from each incident's start until an episode is open, None if none is
    false_episodes: int


def ours(options, file):
    frame, truth = file.read()
    verdicts, start = Detector(**options).process(frame), file.judge_from
    score, judged = np.nan_to_num(verdicts.score[start:]), truth[start:]
    changes = Episodes(EpisodeSettings(), 1e-3).update(verdicts)
    opens = [change.index for change in changes if change.state == "open"]
    ends = [change.episode.end_row for change in changes if change.state == "closed"] + [len(truth)]
    episodes = [(opened, end) for opened, end in zip(opens, ends, strict=False) if end >= start]
    incidents = [(first, stop + GRACE) for first, stop in stretches(truth) if first >= start]
    delays = [
        min((max(a - first, 0) for a, b in episodes if a < stop and b >= first), default=None)
        for first, stop in incidents
    ]
    false = sum(not any(a < stop and b >= first for first, stop in incidents) for a, b in episodes)
    measures = average_precision_score(judged, score), roc_auc_score(judged, score)
    return Result(*measures, (score[~judged] > 1).mean(), int((~judged).sum()), delays, false)


def peer(name, file):
    if name == "KitNET" and file.suite == "tabular":  # too slow on the wide ones
        return [np.nan, np.nan]
    frame, truth = file.read()
    start = file.judge_from
    scores = PEERS[name](frame.to_numpy(), *[start] * (name == "KitNET"))
    return [average_precision_score(truth[start:], each[start:]) for each in (scores, smoothed(scores))]


def by_suite(files, values):
    return np.array([np.mean([v for f, v in zip(files, values, strict=True) if f.suite == s], axis=0) for s in SUITES])


def line(title, means):
    return f"| {title} | " + " | ".join(f"{value:.3f}" for value in [*means, means.mean()]) + " |"


def heading(title):
    return f"\n| {title} | {' | '.join(SUITES)} | mean |\n" + "|---" * (len(SUITES) + 2) + "|"


def our_tables(files, pool):
    runs = [pool.map(partial(ours, {"seed": seed}), files) for seed in SEEDS]
    precisions = np.array([by_suite(files, [result.precision for result in run]) for run in runs])
    yield heading("Ours")
    for seed, means in zip(SEEDS, precisions, strict=True):
        yield line(f"Average precision, seed {seed}", means)
    yield line("Mean of the seeds", precisions.mean(axis=0))
    yield line("ROC-AUC, seed 0", by_suite(files, [result.area for result in runs[0]]))
    yield "\n| Seed 0 | Normal rows flagged, median file | Worst file | Incidents caught | Median delay, rows |" + (
        " False episodes in 10,000 normal rows |"
    )
    yield "|---" * 6 + "|"
    for suite in SUITES:
        results = [result for file, result in zip(files, runs[0], strict=True) if file.suite == suite]
        flagged, delays = [r.flagged for r in results], [delay for r in results for delay in r.delays]
        caught = [delay for delay in delays if delay is not None]
        false = 1e4 * sum(r.false_episodes for r in results) / sum(r.normal_rows for r in results)
        episodes = f"{len(caught)} of {len(delays)} | {np.median(caught or [np.nan]):.0f} | {false:.1f}"
        episodes = "- | - | -" if suite == "tabular" else episodes  # shuffled rows have no incidents
        yield f"| {suite} | {np.median(flagged):.2%} | {max(flagged):.2%} | {episodes} |"


def ablation_table(files, pool):
    yield heading("Average precision, seed 0")
    for title, options in ABLATIONS.items():
        yield line(title, by_suite(files, [result.precision for result in pool.map(partial(ours, options), files)]))


def peer_table(files, pool):
    yield heading("Average precision, the better of raw and smoothed in each suite")
    for name in PEERS:
        yield line(name, by_suite(files, pool.map(partial(peer, name), files)).max(axis=1))
