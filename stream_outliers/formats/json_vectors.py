"""JSON: an array of numbers, a flat object of numbers, or an array of either for many vectors a message."""

import json
import math
from collections import defaultdict
from contextlib import suppress
from itertools import chain, repeat
from typing import Any, cast

import msgspec
import numpy as np
import pyarrow as pa
import simdjson

from stream_outliers.features.records import Floats, Note, Produced, Records, Reject
from stream_outliers.formats.decoder import RUN_CELLS, Decoder, Refusal, quoted
from stream_outliers.formats.json_fields import Cells, Fields, Kind, Shortcut, Vector, pack, packer
from stream_outliers.formats.messages import Messages
from stream_outliers.formats.settings import InputSettings, Limits
from stream_outliers.formats.times import from_epoch
from stream_outliers.storage import seal, unseal

_NUMBERS = msgspec.json.Decoder(tuple[float | None, ...])
_NUMERIC = {float, int, type(None)}
_MISSES_BEFORE_SHORTCUT = 16
_STRETCH = 128  # messages that are tried together; one odd message slows only its own stretch


def parse(value: bytes, limits: Limits) -> Any:
    """Any JSON, and also the bare NaN and Infinity that Python's own encoder writes."""
    too_deep = Refusal("too_deep", f"it is nested deeper than limits.nesting = {limits.nesting}")
    try:
        try:
            parsed = msgspec.json.decode(value)
        except msgspec.DecodeError:
            parsed = json.loads(value.decode("utf-8-sig"))
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise Refusal("malformed", f"not JSON: {error}") from None
    if value.count(b"[") + value.count(b"{") > limits.nesting:
        level = [parsed]
        for _ in range(limits.nesting + 1):
            nested = [item for item in level if isinstance(item, list | dict)]
            level = list(chain.from_iterable(item.values() if isinstance(item, dict) else item for item in nested))
        if nested:
            raise too_deep
    return parsed


class JsonDecoder(Decoder):
    def __init__(self, settings: InputSettings, limits: Limits, state: bytes = b"", label: str | None = None) -> None:
        kinds = unseal(state, dict[str, Kind], kind=b"JSON", version=1) if state else {}
        self._fields = Fields(settings, limits, label, kinds)
        self._settings, self._limits = settings, limits
        self._shortcut: Shortcut | None = None
        self._misses = 0
        self._produced = Produced()
        self._run = _Run()

    def decode(self, messages: Messages) -> Produced:
        produced = self._produced = Produced()
        offsets, values = messages.offsets.tolist(), cast(list[bytes], messages.values)
        for start in range(0, len(values), _STRETCH):
            self._read(offsets[start : start + _STRETCH], values[start : start + _STRETCH])
        self._end_run()
        return produced

    def to_bytes(self) -> bytes:
        return seal(self._fields.kinds, kind=b"JSON", version=1)

    def _read(self, offsets: list[int], values: list[bytes]) -> None:
        if vectors := self._read_alike(values):
            self._add(offsets, 0, vectors)
        elif len(values) > 1:
            for offset, value in zip(offsets, values, strict=True):
                self._read([offset], [value])
        else:
            try:
                self._read_fully(offsets[0], values[0])
            except Refusal as refusal:
                self._produced.rejects.append(Reject(offsets[0], refusal.reason, refusal.detail))

    def _read_alike(self, values: list[bytes]) -> list[Cells]:
        """What `_read_fully` would give, if each is one sound vector and all have the same columns. Else nothing."""
        with suppress(ValueError, Refusal):
            if values[0][:1] != b"[":
                return self._shortcut.read(values) if self._shortcut else []
            numbers = _packed_arrays(values)
            if len(set(map(len, numbers))) == 1:
                width = self._checked(len(numbers[0]) // 8)
                return list(zip(repeat(width), numbers, repeat(math.nan), repeat(""), repeat(math.nan)))
        return []

    def _read_fully(self, offset: int, value: bytes) -> None:
        parsed = parse(value, self._limits)
        many = isinstance(parsed, list) and parsed and isinstance(parsed[0], list | dict)
        fields, before = self._fields, (dict(self._fields.kinds), self._fields.time_field) if many else None
        read: list[tuple[Vector, dict[str, Kind]]] = []
        try:
            for item in parsed if many else [parsed]:
                read.append(self._item(item))
                fields.learn(read[-1][1])
        except Refusal:
            if before:
                fields.kinds, fields.time_field = before
            raise
        for index, (vector, news) in enumerate(read):
            self._add([offset], index, [vector])
            if texts := [quoted(name) for name, kind in news.items() if kind == "text"]:
                message = f"left out, as text: {', '.join(texts[:20])}"
                self._produced.notes.append(Note(offset, index, "field_left_out", message))
        # Names that churn must not pile up. Those still in use are learned again.
        crowded = len(fields.kinds) > 2 * self._limits.features
        if crowded:
            self._end_run()
            fields.forget()
        if crowded or any(news for _, news in read):
            self._shortcut = None
        elif isinstance(parsed, dict):
            self._missed(parsed)

    def _item(self, item: object) -> tuple[Vector, dict[str, Kind]]:
        try:
            if isinstance(item, dict):
                return self._fields.read(item)
            if not isinstance(item, list):
                raise Refusal("malformed", f"expected an array or an object of numbers, not {quoted(item)}")
            if not set(map(type, item)) <= _NUMERIC:
                wrong = next(value for value in item if type(value) not in _NUMERIC)
                raise Refusal("not_numeric", f"the array holds {quoted(wrong)}; send numbers or null")
            return Vector(self._checked(len(item)), pack(item)), {}
        except OverflowError:
            raise Refusal("not_numeric", "a number is too large for a float") from None
        except UnicodeError:
            raise Refusal("malformed", "a name or key is not valid Unicode") from None

    def _checked(self, width: int) -> int:
        wanted = self._settings.dimensions
        if width > self._limits.features:
            raise Refusal("too_many_features", f"{width} numbers, over limits.features = {self._limits.features}")
        if not width or (wanted and width != wanted):
            raise Refusal("wrong_width", f"the array has {width} numbers, not {wanted or 'one or more'}")
        if self._settings.group_by is not None:
            raise Refusal("no_key", "an array has no field for input.group_by; use input.group_by_message_key")
        return width

    def _missed(self, fields: dict[str, Any]) -> None:
        """Now and then, compile a decoder for the fields in use. It changes the speed and nothing else."""
        self._misses += 1
        if self._misses % _MISSES_BEFORE_SHORTCUT == 0:
            known = self._shortcut.names if self._shortcut else []
            names = list(dict.fromkeys([*known, *fields]))
            if len(names) > min(4 * len(fields), self._limits.features):
                names = list(fields)
            if names != known:
                with suppress(ValueError):  # a name that msgspec will not take
                    self._shortcut = Shortcut(self._fields, names)

    def _add(self, offsets: list[int], index: int, vectors: list[Cells]) -> None:
        run, columns = self._run, vectors[0][0]
        if columns != run.columns and not run.admits(columns):
            self._end_run()
            run = self._run
            run.admits(columns)
        run.offsets += offsets
        run.indexes += [index] * len(offsets)
        run.vectors += vectors

    def _end_run(self) -> None:
        run, self._run = self._run, _Run()
        if not run.vectors:
            return
        columns, numbers, times, keys, labels = zip(*run.vectors, strict=True)
        records = Records(np.array(run.offsets), np.array(run.indexes), from_epoch(np.array(times)))
        if isinstance(run.columns, int):
            records.values = _stack(numbers)
        else:
            records.names = tuple(name for name in self._fields.kinds if name in run.names)
            records.values = _align(records.names, columns, numbers)
        if self._settings.group_by is not None:
            records.keys = pa.array(keys, pa.string())
        if self._fields.label is not None:
            records.labels = np.array(labels)
        self._produced.runs.append(records)


class _Run:
    """Vectors that will share a matrix: arrays of one width, or objects."""

    def __init__(self) -> None:
        self.offsets: list[int] = []
        self.indexes: list[int] = []
        self.vectors: list[Cells] = []
        self.columns: tuple[str, ...] | int | None = None
        self.names: set[str] = set()

    def admits(self, columns: tuple[str, ...] | int) -> bool:
        if self.vectors and (isinstance(columns, int) or isinstance(self.columns, int)):
            return False
        if isinstance(columns, tuple):
            if len(self.vectors) * (len(self.names) + len(columns)) > RUN_CELLS:
                return False
            self.names.update(columns)
        self.columns = columns
        return True


def _packed_arrays(values: list[bytes]) -> list[bytes]:
    """simdjson makes no Python floats. But it would flatten nested arrays, and it has no number for null."""
    read: Any = simdjson.Parser().parse
    if max(map(bytes.rfind, values, repeat(b"["))) == 0:
        with suppress(AttributeError, TypeError, RuntimeError):  # no array, no number, or an integer past 64 bits
            return [bytes(read(value).as_buffer(of_type="d")) for value in values]
    return list(map(packer(values[0].count(b",") + 1), map(_NUMBERS.decode, values)))


def _stack(numbers: tuple[bytes, ...] | list[bytes]) -> Floats:
    return np.frombuffer(b"".join(numbers), np.float64).reshape(len(numbers), -1)


def _align(names: tuple[str, ...], columns: tuple[tuple[str, ...], ...], numbers: tuple[bytes, ...]) -> Floats:
    if columns.count(columns[-1]) == len(columns) and columns[-1] == names:
        return _stack(numbers)
    rows_of = defaultdict(list)
    for row, layout in enumerate(columns):
        rows_of[layout].append(row)
    place = {name: column for column, name in enumerate(names)}
    values = np.full((len(numbers), len(names)), np.nan)
    for layout, rows in rows_of.items():
        values[np.ix_(rows, [place[name] for name in layout])] = _stack([numbers[row] for row in rows])
    return values
