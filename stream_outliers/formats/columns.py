"""Decides, from a table's first rows, which columns are features, which is the time, and which are left out."""

import difflib
import re
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from stream_outliers.errors import UserError
from stream_outliers.formats.decoder import quoted
from stream_outliers.formats.numbers import count_marks, read_numbers, read_plain
from stream_outliers.formats.settings import InputSettings, Limits
from stream_outliers.formats.tables import Piece
from stream_outliers.formats.time_columns import is_temporal, patterns_that_fit, read_clock, read_times
from stream_outliers.formats.times import CERTAIN_TIME_NAMES, EARLIEST_EPOCH, TIME_NAMES

_SAMPLE_CELLS = 200_000
_DAY = 86_400
_SERIAL_DAYS = (25_569, 60_000)  # 1970 to 2064, as spreadsheets count
_NUMERIC_TYPES = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal, pa.types.is_null)
_ROW_NUMBER = re.compile(r"unnamed: 0|__index_level_0__|index|idx|id|row|#|no\.?", re.IGNORECASE)
_NAMED_FOR_A_TIME = re.compile(r".*(time|stamp|date|epoch|[_ ](at|ts))([_ ]?(s|ms|us|ns|utc))?", re.IGNORECASE)


@dataclass
class Columns:
    """`left_out` says why, for each column. `unseen` are features that have not yet held anything."""

    decimal: str
    features: list[str] = field(default_factory=list)
    time: str | None = None
    time_format: str | None = None
    clock: str | None = None  # the time of day, where `time` holds only dates
    left_out: dict[str, str] = field(default_factory=dict)
    unseen: set[str] = field(default_factory=set)


def choose_columns(file: str, piece: Piece, settings: InputSettings, limits: Limits, label: str | None) -> Columns:
    names = piece.table.column_names
    wanted = {"input.time_field": settings.time_field or None, "input.group_by": settings.group_by, "--label": label}
    for option, name in wanted.items():
        if name is not None and name not in names:
            raise UserError(no_such_column(file, name, option, names))
    if len(names) > limits.features + len(settings.ignore) + len(wanted):
        raise UserError(f"{file} has {len(names)} columns, over limits.features = {limits.features}")
    if long := next((name for name in names if len(name.encode()) > limits.name_length), None):
        raise UserError(f"{file}: the name {quoted(long)} is longer than limits.name_length = {limits.name_length}")
    aside = {*settings.ignore, *wanted.values()}
    sample = piece.table.slice(0, max(50, _SAMPLE_CELLS // len(names)))
    free = {name: column for name, column in zip(names, sample.columns, strict=True) if name not in aside}
    columns = Columns(settings.decimal or decimal_mark(file, free, piece.delimiter), time=settings.time_field or None)
    columns.left_out = {name: "ignored" for name in names if name in settings.ignore and name not in wanted.values()}
    for name, column in free.items():
        if reason := _why_not_a_feature(name, column, columns.decimal, as_text=piece.delimiter is not None):
            columns.left_out[name] = reason
        else:
            columns.features.append(name)
            if column.null_count == len(column):
                columns.unseen.add(name)
    _choose_time(file, piece.table, columns, settings)
    if len(columns.features) == len(columns.unseen):
        found = ", ".join(f"{quoted(name)} ({reason})" for name, reason in list(columns.left_out.items())[:5])
        raise UserError(f"{file} has no column of numbers" + (f"; it has {found}" if found else ""))
    return columns


def no_such_column(file: str, name: str, option: str, names: list[str]) -> str:
    close = difflib.get_close_matches(name.lower(), {known.lower(): known for known in names}, n=1)
    meant = next((known for known in names if [known.lower()] == close), None)
    mend = f"did you mean {quoted(meant)}?" if meant else f"it has {', '.join(map(quoted, names[:8]))}"
    return f"{file} has no column {quoted(name)} for {option}; {mend}{', ...' if not meant and names[8:] else ''}"


def joined(columns: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Text columns end to end, so that one Arrow call serves them all."""
    return pa.chunked_array([chunk for column in columns for chunk in column.chunks], pa.string())


def decimal_mark(file: str, columns: dict[str, pa.ChunkedArray], delimiter: str | None) -> str:
    cells = joined([column for column in columns.values() if column.type == pa.string()])
    if delimiter != ";" and read_plain(cells, ".") is not None:
        return "."
    points, commas, either = count_marks(cells)
    if points or commas or either is None:
        return "," if commas > points else "."
    # Only the likes of 1,234 and 1.234: the usual mark beside this delimiter decides, unless it is the other one.
    if ("," in either) == (delimiter == ";") or delimiter == ",":
        return "," if delimiter == ";" else "."
    mend = 'say which mark is the decimal one: --decimal "." or --decimal ","'
    raise UserError(f"{file}: {quoted(either)} may be a fraction or a number of thousands; {mend}")


def _why_not_a_feature(name: str, column: pa.ChunkedArray, decimal: str, *, as_text: bool) -> str | None:
    kind = column.type
    if name.startswith("Unnamed: ") and column.null_count == len(column):
        return "empty"
    if kind == pa.string():
        numbers = read_plain(column[:1], decimal)
        if numbers is None or (numbers := read_plain(column, decimal)) is None:
            numbers, wrong = read_numbers(column, decimal)
            if wrong.sum() > (~np.isnan(numbers)).sum() or (wrong.any() and not as_text):
                return "text"
    elif any(test(kind) for test in _NUMERIC_TYPES):
        numbers = np.asarray(column.cast(pa.float64(), safe=False))
    else:
        return "times" if is_temporal(column) else f"of type {kind}"
    if _ROW_NUMBER.fullmatch(name) and len(numbers) > 2:
        steps = np.diff(np.nan_to_num(numbers, posinf=0, neginf=0))
        if ((steps > 0) & (steps % 1 == 0)).all() or name.lower() in ("unnamed: 0", "__index_level_0__"):
            return "row numbers"
    return None


def _choose_time(file: str, table: pa.Table, columns: Columns, settings: InputSettings) -> None:
    if settings.time_field is not None:
        candidates = [settings.time_field] if settings.time_field else []
    else:
        free = [*columns.features, *(name for name, reason in columns.left_out.items() if reason != "ignored")]
        named = [name for wanted in TIME_NAMES for name in free if name.lower() == wanted]
        candidates = [*named, *(name for name in free if columns.left_out.get(name) in ("text", "times"))]
        first = table.column_names[0]
        hinted = [name for name in columns.features if name == first or _NAMED_FOR_A_TIME.fullmatch(name)]
        candidates += [name for name in hinted if _counts_epoch_time(table[name], columns.decimal)]
    for name in candidates:
        column, pattern = table[name], settings.time_format
        if column.type == pa.string():
            pattern = pattern or time_pattern(file, name, column, columns.decimal)
        elif not (is_temporal(column) or any(t(column.type) for t in _NUMERIC_TYPES)):
            if settings.time_field:
                raise UserError(f"{file}: the column {quoted(name)} is of type {column.type}, and holds no times")
            continue
        times, wrong = read_times(column[:1000], pattern, columns.decimal)
        known = times[~wrong & ~np.isnan(times)]
        # A column of numbers named `time` may be a duration. Times are large, or never fall.
        plausible = name not in columns.features or name.lower() in CERTAIN_TIME_NAMES or _like_times(known)
        if settings.time_field or (len(known) > wrong.sum() and plausible):
            columns.left_out.pop(name, None)
            columns.features = [feature for feature in columns.features if feature != name]
            if not settings.time_field and like_day_numbers(known):
                columns.left_out[name] = "a spreadsheet's day numbers, which need a date format; or seconds, for --time"
            else:
                columns.time, columns.time_format = name, pattern
                if not (known % _DAY).any():
                    _choose_clock(table, columns, table.column_names.index(name))
            return
    for name in candidates:
        if name.lower() in TIME_NAMES and columns.left_out.get(name) == "text":
            if settings.time_format:
                example = quoted(table[name].drop_null()[0].as_py())
                raise UserError(f"{file}: {example} in {quoted(name)} is not of the form {settings.time_format}")
            columns.left_out[name] = "text; --time-format reads it as times"


def _choose_clock(table: pa.Table, columns: Columns, dates: int) -> None:
    """Loggers often write the time of day in the column after the date."""
    for name in table.column_names[dates + 1 : dates + 2]:
        if columns.left_out.get(name, "").startswith(("text", "of type time")):
            seconds, wrong = read_clock(table[name][:1000])
            if np.isfinite(seconds).sum() > wrong.sum():
                columns.clock = name
                del columns.left_out[name]


def time_pattern(file: str, name: str, column: pa.ChunkedArray, decimal: str) -> str | None:
    """How a column's dates are written; None for numbers and ISO 8601."""
    if column.type != pa.string() or not read_numbers(column[:100], decimal)[1].any():
        return None
    fitting = patterns_that_fit(column)
    if len(fitting) > 1:
        either = " or ".join(f'--time-format "{pattern}"' for pattern in fitting)
        example = quoted(column.drop_null()[0].as_py())
        raise UserError(f"{file}: dates such as {example} in {quoted(name)} are ambiguous; give {either}")
    return fitting[0] if fitting else None


def _counts_epoch_time(column: pa.ChunkedArray, decimal: str) -> bool:
    times, _ = read_times(column[:1000], None, decimal)
    return len(times) > 1 and bool(times[0] >= 1e9 and times[-1] < 2.5e9 and (np.diff(times) > 0).all())


def like_day_numbers(numbers: np.ndarray) -> bool:
    return bool(((numbers > _SERIAL_DAYS[0]) & (numbers < _SERIAL_DAYS[1])).all())


def _like_times(numbers: np.ndarray) -> bool:
    return bool((numbers >= EARLIEST_EPOCH).all() or (np.diff(numbers) >= 0).all())
