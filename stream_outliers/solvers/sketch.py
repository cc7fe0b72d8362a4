"""Random maps to fewer dimensions that keep lengths, on average."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from stream_outliers.errors import UserError
from stream_outliers.solvers.inputs import Floats, check_count

SketchKind = Literal["gaussian", "sparse"]
SPARSE_ENTRIES = 8


def sketch_matrix(
    features: int,
    size: int,
    kind: SketchKind = "gaussian",
    *,
    seed: int | np.random.Generator = 0,
    dtype: DTypeLike = np.float64,
) -> Any:
    """A (features, size) Johnson-Lindenstrauss map, applied as `X @ sketch`.

    "gaussian" is a dense array. "sparse" is a scipy CSR array that sends each feature, with random signs, to one
    output in each of 8 bands, so that a product costs 8 operations an entry whatever the size.
    """
    check_count(features=features, size=size)
    rng = np.random.default_rng(seed)
    if kind == "gaussian":
        return (rng.standard_normal((features, size)) / math.sqrt(size)).astype(dtype)
    if kind != "sparse":
        raise UserError(f'a sketch is "gaussian" or "sparse", not {kind!r}')
    from scipy.sparse import csr_array

    bands = min(SPARSE_ENTRIES, size)
    edges = np.arange(bands + 1) * size // bands
    outputs = rng.integers(edges[:-1], edges[1:], (features, bands))
    signs = (rng.choice([-1, 1], outputs.size) / math.sqrt(bands)).astype(dtype)
    return csr_array((signs, outputs.ravel(), np.arange(features + 1) * bands), shape=(features, size))


def isometric_sketch(
    features: int, size: int, kind: SketchKind, rng: np.random.Generator
) -> Callable[[Floats], Floats]:
    """Applies a random map whose outputs are made orthogonal, so that white noise stays white for the rank rule."""
    sketch = sketch_matrix(features, size if size < features else 1, kind, seed=rng)
    if size >= features:
        return lambda rows: rows
    gram = (sketch.T @ sketch) @ np.eye(size)
    turn = np.linalg.inv(np.linalg.cholesky(gram + 1e-10 * np.eye(size))).T * math.sqrt(features / size)
    if kind == "sparse":
        return lambda rows: (rows @ sketch) @ turn
    dense = sketch @ turn
    return lambda rows: rows @ dense
