"""The library beside river's HalfSpaceTrees and scikit-learn's IncrementalPCA: python -m benchmarks.speed.library"""

import itertools
import sys
import time
from functools import partial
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
TURNS = 5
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


def age(detector, rows):
    """Brings it to the steady state, and returns the rate over the first 100,000 rows."""
    stream = batches(rows)
    cold = rate(detector.process, stream, 100_000, BATCH)
    rate(detector.process, stream, STEADY_FROM - 100_000, BATCH)
    return cold


def in_turns(*timers):
    """Each one's rate over all its turns. They alternate, because a machine's speed wanders."""
    return 1 / np.mean([[1 / timer() for timer in timers] for _ in range(TURNS)], axis=0)


def in_batches(detector, rows, size=BATCH, count=1_000_000):
    return partial(rate, detector.process, batches(rows, size), count, size)


def one_by_one(model, rows, count=10_000):
    def handle(x):
        model.score_one(x)
        model.learn_one(x)

    pool = [dict(enumerate(row)) for row in rows[: min(count, 500_000 // rows.shape[1])].tolist()]
    return partial(rate, handle, itertools.cycle(pool), count)


def trees(rows):
    model = HalfSpaceTrees(limits=dict(enumerate(zip(rows.min(axis=0), rows.max(axis=0), strict=True))), seed=0)
    model.limits = {feature: tuple(map(float, limits)) for feature, limits in model.limits.items()}
    model.learn_one(dict(enumerate(rows[0].tolist())))  # builds the trees
    return one_by_one(model, rows)


def pca(rows):
    model, stream = IncrementalPCA(min(10, rows.shape[1] // 4)), batches(rows)
    model.partial_fit(next(stream))

    def handle(batch):
        np.linalg.norm(batch - model.inverse_transform(model.transform(batch)), axis=1)
        model.partial_fit(batch)

    return partial(rate, handle, stream, max(2_000_000 // rows.shape[1], BATCH), BATCH)


def width_rows(features):
    rows, model, name = generated(features), SubspaceDetector(), f"{features:,} features"
    cold, headline = age(model.detector, rows), features == 100
    steady, peer, incremental, single = in_turns(
        in_batches(model.detector, rows, count=1_000_000 if features <= 1000 else 150_000),
        trees(rows),
        pca(rows),
        one_by_one(model, rows, 2_000_000 // max(features, 100)),
    )
    yield Row(f"`process`, {name}", "HalfSpaceTrees", steady, peer, 100 if headline else None)
    yield Row(f"`process`, {name}, from a cold start", "HalfSpaceTrees", cold, peer)
    yield Row(f"`process`, {name}", "IncrementalPCA", steady, incremental, 10 if features in (100, 1000) else None)
    yield Row(f"`score_one` + `learn_one`, {name}", "HalfSpaceTrees", single, peer, 2 if headline else None)
    if headline:
        yield from _variants(model.detector, rows, f"`process`, {name}")


def _variants(detector, rows, title):
    peer, whole = trees(rows), in_batches(detector, rows)
    for size, count in ((10, 50_000), (100, 300_000), (10_000, 1_000_000)):
        rates = in_turns(in_batches(detector, rows, size, count), peer)
        yield Row(f"{title}, batches of {size:,}", "HalfSpaceTrees", *rates)
    yield Row(f"{title}, 30% missing", "none missing", *in_turns(_steady(generated(100, missing=0.3)), whole), 0.2)
    yield Row(f"{title}, dependent rows", "HalfSpaceTrees", *in_turns(_steady(generated(100, memory=0.9)), peer))
    young = Detector()
    age(young, rows)
    size = len(young.to_bytes())
    in_batches(detector, rows, count=20_000_000)()
    yield Row(f"{title}, at ten times the age", "itself", *in_turns(whole, in_batches(young, rows)))
    yield Row("Bytes of state at ten times the age", "itself", len(detector.to_bytes()), size)


def _steady(rows):
    detector = Detector()
    age(detector, rows)
    return in_batches(detector, rows, count=300_000)


def real_rows(folder):
    for name in REAL_FILES:
        rows = pd.read_csv(folder / f"{name}.csv.gz").drop(columns=["label", "timestamp"], errors="ignore")
        rows = np.ascontiguousarray(rows, float)
        title = f"`process`, {Path(name).name} ({rows.shape[1]} features)"
        once, repeated, peer = in_turns(partial(_once, rows), _steady(rows), trees(rows))
        yield Row(f"{title}, once", "HalfSpaceTrees", once, peer)
        yield Row(f"{title}, repeated", "HalfSpaceTrees", repeated, peer)


def _once(rows):
    return in_batches(Detector(), rows, count=len(rows))()


def library_rows(folder=None, widths=(100, 10, 1000, 10_000)):
    with threadpool_limits(1):
        for features in widths:
            yield from width_rows(features)
        yield from real_rows(folder) if folder else ()


if __name__ == "__main__":
    print_table(library_rows(*map(Path, sys.argv[1:])))
