"""The library beside river's HalfSpaceTrees and scikit-learn's IncrementalPCA: python -m benchmarks.speed.library"""

import itertools
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from river.anomaly import HalfSpaceTrees
from scipy.signal import lfilter
from sklearn.decomposition import IncrementalPCA
from threadpoolctl import threadpool_limits

from benchmarks.speed.rows import Row, print_table
from stream_outliers import Detector
from stream_outliers.river import SubspaceDetector

BATCH = 1000
STEADY_FROM = 3_000_000
POOL_CELLS = 20_000_000  # far more than the processor's caches hold
REAL_FILES = ("metrics/smd-2-7", "tabular/campaign")


def generated(features, memory=0.0, missing=0.0):
    """Rank 10, or a quarter of the features, with noise. `memory` correlates each row with the one before."""
    rng, count, rank = np.random.default_rng(0), max(POOL_CELLS // features, 4 * BATCH), min(10, features // 4)
    factors = lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=(count, rank)), axis=0)
    rows = factors @ rng.normal(size=(rank, features)) + 0.1 * rng.normal(size=(count, features))
    rows[rng.random(rows.shape) < missing] = np.nan
    return rows


def rate(handle, items, count, size=1):
    began = time.process_time()
    for item in itertools.islice(items, count // size):
        handle(item)
    return count // size * size / (time.process_time() - began)


def batches(rows, size=BATCH):
    return itertools.cycle(np.split(rows[: len(rows) // size * size], len(rows) // size))


def aged(detector, rows):
    """The rate over the first 100,000 rows, and over the million after the steady state begins, refits included."""
    stream = batches(rows)
    cold = rate(detector.process, stream, 100_000, BATCH)
    rate(detector.process, stream, STEADY_FROM - 100_000, BATCH)
    return cold, rate(detector.process, stream, 1_000_000, BATCH)


def one_by_one(model, rows, count):
    def handle(x):
        model.score_one(x)
        model.learn_one(x)

    pool = [dict(enumerate(row)) for row in rows[: min(count, 500_000 // rows.shape[1])].tolist()]
    return rate(handle, itertools.cycle(pool), count)


def trees_rate(rows):
    model = HalfSpaceTrees(limits=dict(enumerate(zip(rows.min(axis=0), rows.max(axis=0), strict=True))), seed=0)
    model.limits = {feature: tuple(map(float, limits)) for feature, limits in model.limits.items()}
    model.learn_one(dict(enumerate(rows[0].tolist())))  # builds the trees
    return one_by_one(model, rows, 30_000)


def pca_rate(rows):
    model, stream = IncrementalPCA(min(10, rows.shape[1] // 4)), batches(rows)
    model.partial_fit(next(stream))

    def handle(batch):
        np.linalg.norm(batch - model.inverse_transform(model.transform(batch)), axis=1)
        model.partial_fit(batch)

    return rate(handle, stream, max(10_000_000 // rows.shape[1] // (1 + rows.shape[1] // 500), BATCH), BATCH)


def width_rows(features):
    rows, model, name = generated(features), SubspaceDetector(), f"{features:,} features"
    (cold, steady), trees = aged(model.detector, rows), trees_rate(rows)
    headline = features == 100
    yield Row(f"`process`, {name}", "HalfSpaceTrees", steady, trees, 100 if headline else None)
    yield Row(f"`process`, {name}, from a cold start", "HalfSpaceTrees", cold, trees)
    yield Row(f"`process`, {name}", "IncrementalPCA", steady, pca_rate(rows), 10 if features in (100, 1000) else None)
    single = one_by_one(model, rows, 3_000_000 // max(features, 100))
    yield Row(f"`score_one` + `learn_one`, {name}", "HalfSpaceTrees", single, trees, 2 if headline else None)
    if headline:
        large = rate(model.detector.process, batches(rows, 10 * BATCH), 2_000_000, 10 * BATCH)
        yield Row(f"`process`, {name}, batches of 10,000", "HalfSpaceTrees", large, trees, 100)
        holed = aged(Detector(), generated(features, missing=0.3))[1]
        yield Row(f"`process`, {name}, 30% missing", "none missing", holed, steady, 0.2)
        yield Row(
            f"`process`, {name}, dependent rows", "HalfSpaceTrees", aged(Detector(), generated(features, 0.9))[1], trees
        )
        size = len(model.detector.to_bytes())
        yield Row(f"`process`, {name}, at ten times the age", "itself", _much_later(model.detector, rows), steady)
        yield Row("Bytes of state at ten times the age", "itself", len(model.detector.to_bytes()), size)


def _much_later(detector, rows):
    stream = batches(rows)
    rate(detector.process, stream, 9 * STEADY_FROM, BATCH)
    return rate(detector.process, stream, 2_000_000, BATCH)


def real_rows(folder):
    for name in REAL_FILES:
        rows = pd.read_csv(folder / f"{name}.csv.gz").drop(columns=["label", "timestamp"], errors="ignore")
        rows = np.ascontiguousarray(rows, float)
        title, trees = f"`process`, {Path(name).name} ({rows.shape[1]} features)", trees_rate(rows)
        yield Row(f"{title}, once", "HalfSpaceTrees", rate(Detector().process, batches(rows), len(rows), BATCH), trees)
        yield Row(f"{title}, repeated", "HalfSpaceTrees", aged(Detector(), rows)[1], trees)


def library_rows(folder=None, widths=(100, 10, 1000, 10_000)):
    with threadpool_limits(1):
        for features in widths:
            yield from width_rows(features)
        yield from real_rows(folder) if folder else ()


if __name__ == "__main__":
    print_table(library_rows(*map(Path, sys.argv[1:])))
