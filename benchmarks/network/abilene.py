"""Volume anomalies injected into Abilene's traffic matrix: python -m benchmarks.network.abilene DATA

Every method is online: it scores a row before it learns it. At every few rows of the second week, copies of the row
get a spike in one origin-destination flow, and are scored by the model as it stands. Each method's threshold is set
afterwards, so that all flag the same share of the week's own rows.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from stream_outliers.cli.settings import load_config
from stream_outliers.features.records import Produced, Records
from stream_outliers.pipeline.pipeline import Pipeline

WEEK, REFIT = 2016, 72
SIZES = (10, 20, 50, 100, 200, 500)  # Mbit/s
FALSE_ALARMS = (0.01, 0.002)


def pca(past, rank):
    """Lakhina, Crovella and Diot's subspace method: the squared distance from the leading components."""
    mean = past.mean(axis=0)
    basis = np.linalg.svd(past - mean, full_matrices=False)[2][:rank]
    return lambda rows: (((rows - mean) - (rows - mean) @ basis.T @ basis) ** 2).sum(axis=1)


def z_score(past):
    """The largest of the flows' own z-scores."""
    mean, deviation = past.mean(axis=0), past.std(axis=0) + 1e-9
    return lambda rows: np.abs((rows - mean) / deviation).max(axis=1)


# How each is fitted, to how many of the latest rows, and how often. The best of each family is the one to beat.
PEERS = {f"PCA, {rank} components": (lambda past, rank=rank: pca(past, rank), WEEK, REFIT) for rank in (4, 10, 20, 40)}
PEERS |= {f"z-score, last {name}": (z_score, rows, 1) for name, rows in (("week", WEEK), ("day", 288), ("3 hours", 36))}


def peer_scores(matrix, spiked, fit, memory, every):
    own, injected = [], []
    for row in range(WEEK, len(matrix)):
        if (row - WEEK) % every == 0:
            score = fit(matrix[row - memory : row])
        own.append(score(matrix[row : row + 1])[0])
        injected += [score(spiked[row])] if row in spiked else []
    return np.array(own), np.array(injected)


def our_scores(matrix, times, spiked, connector):
    def score(pipeline, rows, times):
        offsets = pipeline.position + np.arange(len(rows))
        output = pipeline.feed_records(Produced([Records(offsets, offsets * 0, times, rows)]))
        return np.concatenate([scored.score for scored in output.scored])

    pipeline, done, own, injected = Pipeline(load_config(connector=connector).pipeline, "abilene"), 0, [], []
    for row, copies in spiked.items():
        own.append(score(pipeline, matrix[done:row], times[done:row]))
        saved, done = pipeline.snapshot(everything=True).parts, row
        injected.append([score(Pipeline.restore(saved), copy[None], times[[row]])[0] for copy in copies])
    own.append(score(pipeline, matrix[done:], times[done:]))
    return np.nan_to_num(np.concatenate(own)[WEEK:]), np.nan_to_num(injected)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    table = pd.read_csv(options.data / "network/abilene.csv.gz")
    times, matrix = table.pop("timestamp").to_numpy(float), table.to_numpy()
    random, spiked = np.random.default_rng(options.seed), {}
    for row in np.sort(random.choice(np.arange(WEEK, len(matrix)), options.trials, replace=False)).tolist():
        spiked[row] = matrix[row] + np.outer(SIZES, np.eye(matrix.shape[1])[random.integers(matrix.shape[1])])
    scores = {f"ours, {name or 'default'}": our_scores(matrix, times, spiked, name) for name in ("matrix", None)}
    scores |= {name: peer_scores(matrix, spiked, *peer) for name, peer in PEERS.items()}
    print(
        f"The median row carries {np.median(matrix.sum(axis=1)):.0f} Mbit/s, and a flow {matrix.mean():.0f} on average."
    )
    for rate in FALSE_ALARMS:
        print(f"\n| {rate:.1%} false alarms | " + " | ".join(map(str, SIZES)) + " | mean |")
        print("|---" + "|--:" * (len(SIZES) + 1) + "|")
        for name, (own, injected) in scores.items():
            recall = (injected > np.quantile(own, 1 - rate)).mean(axis=0)
            print(f"| {name} | " + " | ".join(f"{share:.0%}" for share in (*recall, recall.mean())) + " |")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
