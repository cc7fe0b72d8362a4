"""A table's column of times, to epoch seconds."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_outliers.features.records import Floats
from stream_outliers.formats.decoder import Refusal
from stream_outliers.formats.numbers import read_numbers, tidy
from stream_outliers.formats.times import from_epoch, is_epoch, read_time

_DAYS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d.%m.%Y", "%d.%m.%y", "%d-%m-%Y", "%m-%d-%Y", "%Y/%m/%d"),
    *("%Y-%m-%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
)
_HOURS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_CLOCK = r"(?i)^(?P<h>[01]?\d|2[0-4]):(?P<m>[0-5]\d)(?::(?P<s>[0-6]\d(?:\.\d+)?))?(?: ?(?P<half>[ap])m)?$"
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def is_temporal(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_timestamp(column.type) or pa.types.is_date(column.type))


def read_times(column: pa.ChunkedArray, pattern: str | None, decimal: str) -> tuple[Floats, np.ndarray]:
    """Epoch seconds, NaN where missing, and a mask of the cells that are not times."""
    if column.type == pa.string():
        numbers, wrong = _from_text(tidy(column), pattern, decimal)
    else:
        numbers, wrong = _from_typed(column), np.zeros(len(column), bool)
    return from_epoch(numbers), wrong | ~(np.isnan(numbers) | is_epoch(numbers))


def read_clock(column: pa.ChunkedArray) -> tuple[Floats, np.ndarray]:
    """Seconds since midnight, NaN where missing, and a mask of the cells that are not a time of day."""
    cells = tidy(column.cast(pa.string()))
    found = pc.extract_regex(cells, _CLOCK)
    hours, minutes, seconds = (
        np.asarray(pc.utf8_lpad(pc.struct_field(found, part), 1, "0").cast(pa.float64())) for part in "hms"
    )
    half = np.asarray(pc.utf8_lower(pc.struct_field(found, "half")).fill_null(""))
    hours = np.where(half == "", hours, hours % 12 + 12 * (half == "p"))
    return 3600 * hours + 60 * minutes + seconds, np.isnan(hours) & np.asarray(cells.is_valid())


def patterns_that_fit(column: pa.ChunkedArray) -> list[str | None]:
    """The ways to read every cell as a date; None stands for ISO 8601. Two ways make the column ambiguous."""
    cells = tidy(column).drop_null().unique().to_pylist()
    patterns = [None, *(day + hour for day in _DAYS for hour in _HOURS)] if cells and len(cells[0]) < 50 else []
    fitting: list[str | None] = []
    for pattern in patterns:
        with suppress(Refusal):
            # One bad cell among ISO times is an error to report, not a reason to call the column text.
            for cell in cells if pattern else cells[:1]:
                read_time(cell, pattern)
            if pattern is None:
                return [None]
            fitting.append(pattern)
    return fitting


def _from_typed(column: pa.ChunkedArray) -> Floats:
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    if pa.types.is_timestamp(column.type):
        seconds: Floats = np.asarray(column.cast(pa.int64())) / _PER_SECOND[column.type.unit]
        return seconds
    return np.asarray(column.cast(pa.float64(), safe=False))


def _from_text(column: pa.ChunkedArray, pattern: str | None, decimal: str) -> tuple[Floats, np.ndarray]:
    if pattern is None:
        # A cast is slow to fail, so it is tried on one cell first.
        for shape in (pa.float64(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
            with suppress(pa.ArrowInvalid):
                column.drop_null()[:1].cast(shape)
                return _from_typed(column.cast(shape)), np.zeros(len(column), bool)
        numbers, wrong = read_numbers(column, decimal)
        if not wrong.any():
            return numbers, wrong
    encoded = column.fill_null("").combine_chunks().dictionary_encode()
    times = np.full(len(encoded.dictionary), np.inf)
    for index, cell in enumerate(encoded.dictionary.to_pylist()):
        with suppress(Refusal):
            times[index] = read_time(cell, pattern)
    times = times[encoded.indices.to_numpy()]
    return times, np.isinf(times)
