"""Numbers as people write them in tables: padded, with a decimal comma, in groups of three, with a unit sign."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_outliers.features.records import Floats

MISSING = (
    *("", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NAN", "NaT", "null", "NULL", "None", "none"),
    *("-", "--", "\u2013", "\u2014", "?", "\\N"),
)

_SIGNS = "[%$\u20ac\u00a3\u00a5]"
_SPACES = "[ '\u00a0\u202f\u2009\u2019]"
_LOOKS_NUMERIC = re.compile(
    rf"'?[-+\u2212(]?{_SIGNS}?\s?[-+]?((\d|[.,]\d)([\d.,]|{_SPACES}\d{{3}})*(e[-+]?\d+)?|inf|infinity)\s?{_SIGNS}?\)?",
    re.IGNORECASE,
)
_REWRITES = (
    (rf"^'|{_SIGNS}", ""),
    (r"^\((.*)\)$", r"-\1"),
    ("\u2212", "-"),
    (rf"{_SPACES}(\d{{3}})", r"\1"),
    (rf"^([-+]?){_SPACES}+|{_SPACES}+$", r"\1"),
    ("^(?i:true)$", "1"),
    ("^(?i:false)$", "0"),
)


def looks_numeric(cell: str) -> bool:
    return bool(_LOOKS_NUMERIC.fullmatch(cell)) or cell.lower() in ("true", "false")


def tidy(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Trimmed, and null where a cell says that it is missing."""
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)


def read_plain(cells: pa.ChunkedArray, decimal: str) -> Floats | None:
    """The quick way, or None if a cell needs `read_numbers`."""
    if decimal == ",":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        cells = pc.replace_substring(cells, ",", ".")
    try:
        return np.asarray(cells.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def read_numbers(cells: pa.ChunkedArray, decimal: str) -> tuple[Floats, np.ndarray]:
    """The numbers, NaN where missing, and a mask of the cells that are neither."""
    cells = tidy(cells)
    if (plain := read_plain(cells, decimal)) is not None:
        return plain, np.zeros(len(plain), bool)
    cells = _bare(cells)
    valid = pc.match_substring_regex(cells, _pattern(decimal))
    cells = pc.replace_substring(pc.if_else(valid, cells, None), "." if decimal == "," else ",", "")
    numbers = pc.replace_substring(cells, ",", ".").cast(pa.float64())
    return np.asarray(numbers), ~np.asarray(valid.fill_null(True))


def count_marks(cells: pa.ChunkedArray) -> tuple[int, int, str | None]:
    """The cells that need a decimal point, those that need a decimal comma, and one that either would read."""
    cells = _bare(tidy(cells.filter(pc.match_substring_regex(cells, "[.,]"))))
    point, comma = (pc.match_substring_regex(cells, _pattern(mark)) for mark in ".,")
    either = cells.filter(pc.and_(point, comma))
    with_comma = either.filter(pc.match_substring(either, ","))
    example = (with_comma or either)[0].as_py() if len(either) else None
    return pc.sum(pc.and_not(point, comma)).as_py() or 0, pc.sum(pc.and_not(comma, point)).as_py() or 0, example


def _bare(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    for pattern, replacement in _REWRITES:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def _pattern(decimal: str) -> str:
    point, group = (r"\.", ",") if decimal == "." else (",", r"\.")
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}})"
    return rf"^(?i)[-+]?(({whole}({point}\d*)?|{point}\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
