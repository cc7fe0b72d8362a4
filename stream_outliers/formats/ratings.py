"""Messages that each hold one rating, as a JSON object."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from operator import itemgetter
from typing import Any, cast

import msgspec
import numpy as np
import pyarrow as pa

from stream_outliers.errors import UserError
from stream_outliers.features.records import Ints, Produced, Records, Reject
from stream_outliers.formats.decoder import Decoder, Refusal, quoted
from stream_outliers.formats.messages import Messages
from stream_outliers.formats.rating_files import read_ratings
from stream_outliers.formats.rating_table import describe, rating_records, roles_of
from stream_outliers.formats.settings import InputSettings, Limits
from stream_outliers.formats.source import Source
from stream_outliers.raters.profiles import WITHDRAWN

_decode = msgspec.json.Decoder(dict[str, Any]).decode
_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64()}


class RatingDecoder(Decoder):
    """It learns nothing from the log: each message's fields are told by their own names."""

    def __init__(self, settings: InputSettings, limits: Limits, label: str | None = None) -> None:
        if settings.group_by is not None or settings.group_by_message_key:
            raise UserError("raters are judged against each other in one model; remove input.group_by")
        self._settings, self._limits, self._label = settings, limits, label
        self._roles = lru_cache(256)(lambda names: roles_of(list(names), settings, label))
        mapped = (*msgspec.structs.astuple(settings.ratings)[:4], settings.time_field)
        self._paths = [name for name in mapped if name and "." in name]

    def decode(self, messages: Messages) -> Produced:
        produced, values, offsets = Produced(), cast(list[bytes], messages.values), messages.offsets
        try:
            objects = list(map(_decode, values))
        except (ValueError, RecursionError):
            read = [_object(*pair, produced) for pair in zip(values, offsets.tolist(), strict=True)]
            objects, offsets = [own for own in read if own is not None], offsets[[own is not None for own in read]]
        for path in self._paths:
            for fields in objects:
                _lift(fields, path)
        shapes = list(map(tuple, objects))
        if len(set(shapes)) == 1:
            runs = self._read(shapes[0], objects, offsets, produced)
        else:
            alike = defaultdict(list)
            for row, shape in enumerate(shapes):
                alike[shape].append(row)
            groups = ((shape, [objects[row] for row in rows], offsets[rows]) for shape, rows in alike.items())
            runs = [run for group in groups for run in self._read(*group, produced)]
        if len(runs) > 1:
            joined = Records.concatenate(runs)
            runs = [joined.take(np.argsort(joined.offsets))]
        produced.runs = runs
        return produced

    def read_file(self, source: Source) -> Iterator[Produced] | None:
        named = source.name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson", ".json"))
        if named or source.head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"[")):
            return None
        return (Produced([records]) for records in read_ratings(source, self._settings, self._limits, self._label))

    def file_messages(self, source: Source) -> Iterator[list[bytes]]:
        batches = self.read_file(source)
        if batches is None:
            return super().file_messages(source)
        return (self._encode(records) for produced in batches for records in produced.runs)

    def _read(self, names: tuple[str, ...], objects: list[Any], offsets: Ints, produced: Produced) -> list[Records]:
        try:
            roles = self._roles(names)
        except Refusal as refusal:
            produced.rejects += [Reject(offset, refusal.reason, refusal.detail) for offset in offsets.tolist()]
            return []
        columns = {role: _column(list(map(itemgetter(name), objects)), role) for role, name in roles.items()}
        records, faults = rating_records(columns, offsets, self._settings, self._limits)
        if self._label is not None and records.labels is None:
            records.labels = np.full(len(records), np.nan)
        for row, (reason, role, problem) in faults.items():
            cell = describe(columns[role], row) if columns[role][row].is_valid else quoted(objects[row][roles[role]])
            produced.rejects.append(Reject(int(offsets[row]), reason, f"{cell} in {quoted(roles[role])} {problem}"))
        records = records.take(np.delete(np.arange(len(records)), list(faults))) if faults else records
        return [records] if len(records) else []

    def _encode(self, records: Records) -> list[bytes]:
        assert records.table is not None
        fields, time_field = self._settings.ratings, self._settings.time_field or "time"
        user, item, rating = fields.user or "user", fields.item or "item", fields.rating or "rating"
        rows = records.table.rename_columns([user, item, rating]).to_pylist()
        for row, time in zip(rows, records.times.tolist(), strict=True):
            if row[rating] == WITHDRAWN and fields.rating == "":
                row[fields.action or "action"] = fields.withdrawals[0]
            if np.isnan(row[rating]):
                del row[rating]
            if not np.isnan(time):
                row[time_field] = time
        return list(map(msgspec.json.encode, rows))  # it writes a withdrawal's infinity as null


def _object(value: bytes, offset: int, produced: Produced) -> dict[str, Any] | None:
    try:
        return _decode(value)
    except RecursionError:
        produced.rejects.append(Reject(offset, "too_deep", "the JSON is nested too deeply"))
    except ValueError as error:
        produced.rejects.append(Reject(offset, "malformed", f"not a JSON object that holds a rating: {error}"))
    return None


def _lift(fields: dict[str, Any], path: str) -> None:
    """Gives a nested value a field of its own, under its dotted name."""
    value: Any = fields
    for name in path.split("."):
        if not isinstance(value, dict) or name not in value:
            return
        value = value[name]
    fields[path] = value


def _column(cells: list[Any], role: str) -> pa.ChunkedArray:
    """Whatever else is in the batch, a cell reads the same. An id is text or a whole number."""
    kinds, is_id = set(map(type, cells)) - {type(None)}, role in ("user", "item")
    kind = float if kinds == {int, float} else next(iter(kinds)) if len(kinds) == 1 else None
    if kind in _TYPES and not (is_id and kind is float):
        try:
            return pa.chunked_array([pa.array(cells, _TYPES[kind])])
        except (OverflowError, pa.ArrowInvalid):
            pass
    return pa.chunked_array([pa.array([_spelled(cell, is_id) for cell in cells], pa.string())])


def _spelled(cell: object, is_id: bool) -> str | None:
    if type(cell) is float and cell.is_integer() and abs(cell) < 2**53:
        cell = int(cell)
    if cell is None or (is_id and type(cell) not in (str, int)):
        return None
    return "{...}" if isinstance(cell, dict | list) else str(cell)
