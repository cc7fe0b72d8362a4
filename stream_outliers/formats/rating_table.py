"""Columns of users, items, ratings and times, from a file or from messages, as records."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_outliers.features.records import Floats, Ints, Reason, Records
from stream_outliers.formats.decoder import Refusal, quoted
from stream_outliers.formats.labels import read_label
from stream_outliers.formats.numbers import read_numbers
from stream_outliers.formats.rating_settings import USUAL_NAMES, find_field
from stream_outliers.formats.settings import InputSettings, Limits
from stream_outliers.formats.time_columns import read_times
from stream_outliers.raters.profiles import LIKE, WITHDRAWN

Columns = dict[str, pa.ChunkedArray]  # by role
Fault = tuple[Reason, str, str]  # with the role, and what is wrong with its cell

_LARGEST = 1e15


def roles_of(names: list[str], settings: InputSettings, label: str | None) -> dict[str, str]:
    """The field for each role that has one. A Refusal if a needed one is missing."""
    free = [name for name in names if name not in settings.ignore]
    given = {role: settings.time_field if role == "time" else getattr(settings.ratings, role) for role in USUAL_NAMES}
    free = [name for name in free if name != label]
    found = {
        role: find_field(role, own, (name for name in free if name == own or name not in given.values()))
        for role, own in given.items()
    }
    for role in ("user", "item"):
        if found[role] is None:
            raise missing(role, given[role], names)
    return {role: name for role, name in (found | {"label": label if label in names else None}).items() if name}


def missing(role: str, given: str | None, names: list[str]) -> Refusal:
    option = {"time": "input.time_field", "label": "--label"}.get(role, f"input.ratings.{role}")
    wanted = f"no field {quoted(given)} for {option}" if given else f"no field for the {role}; name it with {option}"
    return Refusal("no_key", f"there is {wanted} (the fields are {quoted(', '.join(names))})")


def rating_records(
    columns: Columns, offsets: Ints, settings: InputSettings, limits: Limits
) -> tuple[Records, dict[int, Fault]]:
    """A record for each row, and the first fault of each row that has one.

    A row is a like if there is no column of ratings, and a withdrawal if its cell there is empty.
    """
    faults: dict[int, Fault] = {}

    def refuse(wrong: np.ndarray, *fault: *Fault) -> None:
        for row in np.flatnonzero(wrong).tolist():
            faults.setdefault(row, fault)

    ids = {role: pc.utf8_trim_whitespace(_text(columns[role])).fill_null("") for role in ("user", "item")}
    for role, column in ids.items():
        sizes = np.asarray(pc.binary_length(column))
        refuse(sizes == 0, "no_key", role, f"names no {role}")
        refuse(sizes > limits.name_length, "too_large", role, "is longer than limits.name_length")
    records = Records(offsets, np.zeros_like(offsets), np.full(len(offsets), np.nan))
    values, decimal = np.full(len(offsets), LIKE), settings.decimal or "."
    if "rating" in columns:
        values, wrong = _numbers(columns["rating"], decimal)
        refuse(wrong | (np.abs(values) > _LARGEST), "not_numeric", "rating", "is not a rating; give a number")
        values = np.where(np.abs(values) <= _LARGEST, values, WITHDRAWN)
    if "action" in columns:
        words = pa.array([word.lower() for word in settings.ratings.withdrawals], pa.string())
        actions = pc.utf8_lower(pc.utf8_trim_whitespace(_text(columns["action"])))
        values[np.asarray(pc.is_in(actions, words))] = WITHDRAWN
    if "time" in columns:
        records.times, wrong = read_times(columns["time"], settings.time_format, decimal)
        refuse(wrong, "bad_time", "time", "is not a time; write ISO 8601 or an epoch number, or set input.time_format")
    if "label" in columns:
        labels = _text(columns["label"]).fill_null("").combine_chunks().dictionary_encode()
        records.labels = np.array(list(map(_label, labels.dictionary.to_pylist())))[labels.indices.to_numpy()]
        refuse(np.isinf(records.labels), "not_numeric", "label", "is unclear; write 0 for normal and 1 for malicious")
    records.table = pa.table(ids | {"rating": values.astype(np.float32)})
    return records, faults


def describe(column: pa.ChunkedArray, row: int) -> str:
    return quoted(_text(column[row : row + 1])[0].as_py() or "")


def _text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(pa.string())


def _numbers(column: pa.ChunkedArray, decimal: str) -> tuple[Floats, np.ndarray]:
    if column.type == pa.string():
        return read_numbers(column, decimal)
    return np.asarray(column.cast(pa.float64(), safe=False)), np.zeros(len(column), bool)


def _label(text: str) -> float:
    try:
        return read_label(text)
    except Refusal:
        return np.inf
