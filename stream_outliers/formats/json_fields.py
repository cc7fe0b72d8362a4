"""What each field of a log's JSON objects is, learned from the log: a feature, the time, or text to leave out."""

import math
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import repeat
from operator import itemgetter
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from stream_outliers.formats.decoder import Refusal, quoted
from stream_outliers.formats.labels import read_label
from stream_outliers.formats.settings import InputSettings, Limits
from stream_outliers.formats.times import CERTAIN_TIME_NAMES, EARLIEST_EPOCH, TIME_NAMES, read_time

Kind = Literal["empty", "number", "text", "time"]


class Vector(NamedTuple):
    """`columns` names the packed float64 `numbers`, or counts them if they came as an array."""

    columns: tuple[str, ...] | int
    numbers: bytes
    time: float = math.nan
    key: str = ""
    label: float = math.nan


Cells = tuple[tuple[str, ...] | int, bytes, float, str, float]  # a Vector, without the cost of making one


@lru_cache(maxsize=64)
def packer(width: int) -> Callable[[Sequence[float | None]], bytes]:
    """It takes any numbers, and is quickest on a tuple of this width with no null."""
    quickly = struct.Struct(f"{width}d").pack

    def pack_any(numbers: Sequence[float | None]) -> bytes:
        try:
            return quickly(*numbers)
        except struct.error:
            return np.array(numbers, np.float64).tobytes()

    return pack_any


def pack(numbers: Sequence[float | None]) -> bytes:
    return packer(len(numbers))(numbers)


def read_key(value: object, name: str, limits: Limits) -> str:
    if type(value) not in (str, int) or value == "":
        raise Refusal("no_key", f"the field {quoted(name)} (input.group_by) must hold text or a whole number")
    if len(str(value).encode()) > limits.name_length:
        raise Refusal("too_large", f"the key is longer than limits.name_length = {limits.name_length}")
    return str(value)


class Fields:
    """`kinds` is in order of first sight, which is the order of the columns whatever the order of a message."""

    def __init__(self, settings: InputSettings, limits: Limits, label: str | None, kinds: dict[str, Kind]) -> None:
        self.settings, self.limits, self.label = settings, limits, label
        self.aside = {*settings.ignore, settings.group_by, settings.time_field or None, label} - {None}
        self.kinds: dict[str, Kind] = {
            name: kind
            for name, kind in kinds.items()
            if name not in self.aside and (kind != "time" or settings.time_field is None)
        }
        self.time_field = settings.time_field or next((n for n, kind in self.kinds.items() if kind == "time"), None)

    def read(self, fields: dict[str, Any]) -> tuple[Vector, dict[str, Kind]]:
        """The vector, and the kinds to `learn` if the whole message is accepted."""
        time_field = self.time_field or self._find_time(fields)
        news: dict[str, Kind] = {time_field: "time"} if time_field and not self.time_field else {}
        numbers = {}
        for name, value in fields.items():
            known = self.kinds.get(name)
            if known == "number" and type(value) is float:
                numbers[name] = value
            elif name not in self.aside and name != time_field:
                kind = self._kind(name, value, known)
                if kind != known:
                    news[name] = kind
                if kind != "text":
                    numbers[name] = value
        if not numbers:
            raise Refusal("not_numeric", "the object has no field that holds a number")
        if len(fields) > self.limits.features + len(self.aside) + 1 or len(numbers) > self.limits.features:
            raise Refusal("too_many_features", f"{len(fields)} fields, over limits.features = {self.limits.features}")
        given = ([fields.get(name)] if name else None for name in (time_field, self.group_by, self.label))
        time, key, label = self.read_special(*given)
        return Vector(tuple(numbers), pack(list(numbers.values())), next(time), next(key), next(label)), news

    @property
    def group_by(self) -> str | None:
        return self.settings.group_by

    def read_special(
        self, times: Iterable[object] | None, keys: Iterable[object] | None, labels: Iterable[object] | None
    ) -> tuple[Iterator[float], Iterator[str], Iterator[float]]:
        """None stands for a field that the log does not have."""
        return (
            repeat(math.nan) if times is None else map(read_time, times, repeat(self.settings.time_format)),
            repeat("") if keys is None else map(read_key, keys, repeat(self.group_by or ""), repeat(self.limits)),
            repeat(math.nan) if labels is None else (math.nan if x is None else read_label(x) for x in labels),
        )

    def learn(self, news: dict[str, Kind]) -> None:
        for name, kind in news.items():
            if self.kinds.get(name) == "text":
                del self.kinds[name]  # it becomes a column now, so it goes last
            self.kinds[name] = kind
            if kind == "time":
                self.time_field = name

    def forget(self) -> None:
        self.kinds = {name: kind for name, kind in self.kinds.items() if kind == "time"}

    def _kind(self, name: str, value: object, known: Kind | None) -> Kind:
        if known is None and len(name.encode()) > self.limits.name_length:
            raise Refusal("too_large", f"a field's name is longer than limits.name_length = {self.limits.name_length}")
        if value is None:
            return known or "empty"
        if type(value) is float or type(value) is int:
            return "number"
        if isinstance(value, str) and (known == "text" or (known != "number" and not _spells_a_number(value))):
            return "text"
        mend = "send a number or null, or list it in input.ignore"
        raise Refusal("not_numeric", f"the field {quoted(name)} holds {quoted(value)}; {mend}")

    def _find_time(self, fields: dict[str, Any]) -> str | None:
        if self.settings.time_field is not None:
            return None
        unused = {n.lower(): n for n in fields if n.lower() in TIME_NAMES and self.kinds.get(n, "empty") == "empty"}
        for name in TIME_NAMES:
            if name in unused and unused[name] not in self.aside:
                with suppress(Refusal):
                    value = fields[unused[name]]
                    if name in CERTAIN_TIME_NAMES or read_time(value, self.settings.time_format) >= EARLIEST_EPOCH:
                        return unused[name]
        return None


def _spells_a_number(text: str) -> bool:
    with suppress(ValueError):
        return math.isfinite(float(text))
    return False


class Shortcut:
    """A typed decoder for objects whose fields are all known. It gives what `Fields.read` would, or fails."""

    def __init__(self, fields: Fields, names: list[str]) -> None:
        self.names, self._fields = names, fields
        typed: dict[str, Any] = {name: float | None for name in names if fields.kinds.get(name) == "number"}
        self._columns = tuple(typed)
        self._nothing = pack([math.nan] * len(typed))
        scalar = str | int | float | bool | None
        special = (fields.time_field, fields.group_by, fields.label)
        typed |= {name: scalar for name in (*fields.aside, fields.time_field) if name}
        typed |= {n: str | None if fields.kinds.get(n) == "text" else None for n in names if n not in typed}
        members = [
            (f"f{i}", shape, math.nan if i < len(self._columns) else None) for i, shape in enumerate(typed.values())
        ]
        rename = {f"f{i}": name for i, name in enumerate(typed)}
        self._special = [list(typed).index(name) if name else None for name in special]
        shape = msgspec.defstruct("Known", members, rename=rename, forbid_unknown_fields=True, gc=False)
        self._decode = msgspec.json.Decoder(shape).decode

    def read(self, values: list[bytes]) -> list[Cells]:
        width = len(self._columns)
        pack_row, numbers, others = packer(width), [], []
        # Row by row: the floats of a whole stretch would outgrow the cache and Python's free list.
        for row in map(msgspec.structs.astuple, map(self._decode, values)):
            numbers.append(pack_row(row[:width]))
            others.append(row[width:])
        if self._nothing in numbers:
            return []
        given = (None if place is None else map(itemgetter(place - width), others) for place in self._special)
        return list(zip(repeat(self._columns), numbers, *self._fields.read_special(*given)))
