"""A window's tally as a vector, whose width depends on the settings alone."""

import numpy as np

from stream_outliers.features.flow_tally import CELLS, MEASURES, PROTOCOLS, ROLES, Tally
from stream_outliers.features.records import Floats


def feature_names(buckets: int) -> tuple[str, ...]:
    return (
        *MEASURES,
        *(f"{protocol} {measure}" for protocol in PROTOCOLS for measure in MEASURES),
        *(f"busiest {role} {measure}" for role in ROLES for measure in MEASURES),
        *(f"{role} entropy of {measure}" for role in ROLES for measure in MEASURES),
        *(f"distinct {role}" for role in ROLES),
        *(f"{role} {measure} #{bucket}" for role in ROLES for bucket in range(buckets) for measure in MEASURES),
    )


def vector(tally: Tally, buckets: int) -> Floats:
    cells = tally.cells.reshape(len(ROLES), CELLS, len(MEASURES))
    shares = cells / np.maximum(cells.sum(axis=1, keepdims=True), 1e-9)
    entropy = -(shares * np.log2(shares, where=shares > 0, out=np.zeros_like(shares))).sum(axis=1)
    distinct = -CELLS * np.log(np.maximum((cells[:, :, 2] == 0).mean(axis=1), 1 / CELLS))
    parts = [tally.protocols.sum(axis=0), tally.protocols, cells.max(axis=1), entropy, distinct]
    parts.append(np.add.reduceat(cells, np.arange(buckets) * CELLS // buckets, axis=1))
    return np.concatenate([part.ravel() for part in parts])


def natural(name, value):
    return value
