"""What the two sketches buy and cost at 10,000 features: python -m benchmarks.speed.sketch"""

import time
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks.speed.library import generated, in_batches
from benchmarks.speed.rows import print_table
from stream_outliers import Detector

FEATURES = 10_000
HEADINGS = ("Sketch", "Seconds a refit", "Rows scored a second", "ROC-AUC, faint faults", "ROC-AUC, clear faults")
CASES = {
    "Pursuit on 64 sums, exact residual (the default)": {},
    "Pursuit on all features": {"sketch_size": FEATURES},
    "Residual on 1,024 sums": {"residual_sketch_size": 1024},
    "Residual on 64 sums": {"residual_sketch_size": 64},
}


class Outcome(NamedTuple):
    title: str
    refit: float
    rate: float
    areas: list

    def cells(self):
        return self.title, f"{self.refit:.2f}", f"{self.rate:,.0f}", *(f"{area:.3f}" for area in self.areas)


def sketch_rows():
    """A faint fault is 10 features off by 6 noise deviations, and a clear one by 20."""
    rows, rng = generated(FEATURES), np.random.default_rng(1)
    past, new, sizes = rows[:1000], rows[1000:], rng.choice([0, 0.6, 2], len(rows) - 1000, p=[0.8, 0.1, 0.1])
    for row, size in zip(new, sizes, strict=True):
        row[rng.choice(FEATURES, 10, replace=False)] += size
    for title, options in CASES.items():
        with threadpool_limits(1):
            detector, began = Detector(**options), time.process_time()
            detector.process(past)
            detector.freeze()
            fitted, score = time.process_time(), detector.process(new).score
            rate = in_batches(detector, new, count=20_000)()
        areas = [roc_auc_score(sizes[kept] > 0, score[kept]) for kept in (sizes != 2, sizes != 0.6)]
        yield Outcome(title, (fitted - began) / detector.status().refits, rate, areas)


if __name__ == "__main__":
    print_table(sketch_rows(), HEADINGS)
