"""Checks what a caller hands to the detector."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from stream_outliers.detector.columns import Names
from stream_outliers.errors import UserError
from stream_outliers.solvers.inputs import to_float64


def as_table(X: Any, names: Sequence[Any] | None) -> tuple[np.ndarray, Names | None]:
    """Floats, one row a vector, and the names of their columns if they have any."""
    if names is None and hasattr(X, "columns"):
        names = list(getattr(X, "column_names", X.columns))
    is_plain = type(X) is np.ndarray and X.dtype.char in "fd"
    rows = X if is_plain else to_float64(X, "drop it, or pass it as times=")
    if rows.ndim != 2 and not rows.size:
        rows = rows.reshape(0, 0)
    if rows.ndim != 2:
        raise UserError(f"X must have one row for each vector, not the shape {rows.shape}; for one vector, pass [x]")
    if names is not None and len(names) != rows.shape[1]:
        raise UserError(f"got {len(names)} names for {rows.shape[1]} columns")
    return rows, None if names is None else _checked_names(tuple(names))


def as_seconds(times: Any, count: int) -> np.ndarray:
    """Epoch seconds, NaN where there is no time."""
    try:
        if hasattr(times, "to_numpy") and str(getattr(times, "dtype", "")).startswith("datetime64"):
            times = times.to_numpy("datetime64[ns]")  # a column with a zone would come as objects
        seconds = np.asarray(times)
        if seconds.dtype.kind == "O":
            seconds = np.array([each.timestamp() if hasattr(each, "timestamp") else each for each in seconds], float)
        if seconds.dtype.kind == "M":
            seconds = (seconds - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        seconds = seconds.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise UserError(f"times must be epoch seconds or datetimes: {error}") from None
    if seconds.shape != (count,):
        raise UserError(f"times must hold one value for each of the {count} rows, not the shape {seconds.shape}")
    return seconds


@lru_cache(maxsize=4)
def positions(width: int) -> Names:
    return tuple(map(str, range(width)))


@lru_cache(maxsize=4)
def _checked_names(names: tuple[Any, ...]) -> Names:
    texts = tuple(map(str, names))
    if len(set(texts)) < len(texts):
        raise UserError(f"two columns are named {Counter(texts).most_common(1)[0][0]!r}")
    return texts
