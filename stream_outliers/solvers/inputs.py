"""Checks on what callers pass in, so that every solver refuses the same things in the same words."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stream_outliers.errors import UserError

Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]

LARGEST = 1e100  # so that sums of squares cannot overflow


def as_table(X: ArrayLike) -> NDArray[Any]:
    """A two-dimensional array of real numbers. An array or memory map is neither copied nor read."""
    try:
        table = np.asarray(X)
    except ValueError as error:
        raise UserError(f"X must be a table of numbers: {error}") from None
    if table.dtype == object or np.ma.is_masked(X):
        table = to_float64(X)
    if table.dtype.kind not in "fiub":
        raise UserError(f"X must hold real numbers, not {table.dtype}")
    if table.ndim != 2 or table.size == 0:
        raise UserError(f"X must have two dimensions, one row an observation, and not be empty: got {table.shape}")
    return table


def to_float64(X: Any, mend: str = "drop it") -> Floats:
    """With NaN for whatever a data frame or a masked array calls missing. `mend` is the advice for an unfit column."""
    try:
        if hasattr(X, "iloc"):
            for name, dtype in X.dtypes.items() if X.ndim == 2 else ():
                if dtype.kind in "Mm" or (dtype.kind == "O" and X[name].map(type).eq(str).any()):
                    raise TypeError(f"column {name!r} holds {dtype}; {mend}")
            return np.asarray(X.to_numpy(float, na_value=np.nan))
        if hasattr(X, "toarray"):
            raise TypeError("it is a sparse matrix; pass X.toarray()")
        if np.iscomplexobj(X):
            raise TypeError("it is complex")
        return np.asarray(np.ma.filled(X.astype(float), np.nan) if np.ma.isMaskedArray(X) else X, float)
    except (TypeError, ValueError, OverflowError) as error:
        raise UserError(f"X must be a table of numbers: {error}") from None


def as_floats(X: ArrayLike) -> Floats:
    """A C-ordered float32 or float64 table, in which NaN is the only value that is not finite."""
    table = as_table(X)
    table = np.ascontiguousarray(table, dtype=np.float32 if table.dtype.char == "f" else np.float64)
    if max(float(np.fmax.reduce(table, axis=None)), -float(np.fmin.reduce(table, axis=None))) > LARGEST:
        raise UserError(f"X holds a value that is infinite or beyond {LARGEST:g}; write NaN for a missing entry")
    return table


def check_positive(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not (isinstance(value, Real) and 0 < value < math.inf):
            raise UserError(f"{name} must be a finite number above 0, not {value!r}")


def check_not_negative(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not (isinstance(value, Real) and value >= 0):
            raise UserError(f"{name} must be a number, 0 or more, not {value!r}")


def check_share(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not (isinstance(value, Real) and 0 < value <= 1):
            raise UserError(f"{name} must be a share above 0 and at most 1, not {value!r}")


def check_count(**values: int | None) -> None:
    for name, value in values.items():
        if value is not None and not (isinstance(value, Integral) and value >= 1):
            raise UserError(f"{name} must be a whole number, 1 or more, not {value!r}")
