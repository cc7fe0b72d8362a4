"""Telegraf's metrics, as JSON or in Influx line protocol. Each numeric or Boolean field is a series of its own."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from stream_outliers.features.selectors import NAME
from stream_outliers.formats.decoder import quoted
from stream_outliers.formats.samples import UNSELECTED, SampleDecoder, Samples, numbers

# Who measured (JSON's name and tags, or the first part of a line), the fields' names, their values, and the time.
_Point = tuple[tuple[str, bytes] | str, tuple[str, ...], Sequence[Any], str | float | None]

_TRUTH = dict.fromkeys(("t", "T", "true", "True", "TRUE"), 1) | dict.fromkeys(("f", "F", "false", "False", "FALSE"), 0)
_NO_NUMBER = ("", 0.0)  # stands for a field of text, which is counted as unselected
_KEY = r"(?:[^\\ ,=\n]++|\\.)++"
_TEXT = r'"(?:[^\\"]++|\\(?s:.))*+"'
_NUMBER = r"[-+]?+[0-9.]++(?:[eE][-+]?[0-9]++)?+"
_PAIR = rf"{_KEY}=(?:{_NUMBER}[iu]?+|{_TEXT}|[tTfF][A-Za-z]*+)"
_LINE = re.compile(
    rf"(?:\s++|#.*+)*+(?:((?:[^\\ \n]++|\\.)++) ++({_PAIR}(?:,{_PAIR})*+)(?: ++([0-9]++))?+[ \t\r]*+(?:\n|\Z)|\Z)"
)
_FIELD = re.compile(rf"({_KEY})=({_NUMBER}|{_TEXT}|[A-Za-z]++)[iu]?+,?+")
_HEAD = re.compile(rf"((?:[^\\,]++|\\.)++)((?:,{_KEY}=(?:[^\\,]++|\\.)*+)*+)")
_TAG = re.compile(rf",({_KEY})=((?:[^\\,]++|\\.)*+)")
_ESCAPE = re.compile(r"\\([ ,=\\])")


class _Metric(msgspec.Struct, gc=False):
    name: str = ""
    tags: msgspec.Raw = msgspec.Raw(b"{}")
    fields: dict[str, float | bool | str | None] = {}
    timestamp: str | float | None = None
    metrics: "list[_Metric] | None" = None  # the batch form


_METRIC, _TAGS = msgspec.json.Decoder(_Metric), msgspec.json.Decoder(dict[str, str] | None)


class TelegrafDecoder(SampleDecoder):
    expected = "Telegraf's JSON or Influx line protocol"

    def read(self, values: list[bytes]) -> Samples:
        sizes, counts, times = [], [], []
        series: list[str] = []
        written: list[Any] = []
        for value in values:
            before = len(series)
            for source, fields, measured, time in _json(value) if value.lstrip()[:1] == b"{" else _lines(value):
                known = self._known.get((source, fields))
                if known is None:
                    known = self._known[source, fields] = self._series(source, fields)
                series += known
                written += measured
                counts.append(len(fields))
                times.append(time)
            sizes.append(len(series) - before)
        return Samples(np.array(sizes), series, np.repeat(self.times(times), counts), numbers(written))

    def _series(self, source: tuple[str, bytes] | str, fields: tuple[str, ...]) -> list[str]:
        if isinstance(source, tuple):
            name, tags = source[0], _TAGS.decode(source[1]) or {}
        elif head := _HEAD.fullmatch(source):
            name, tags = _plain(head[1]), {_plain(tag): _plain(value) for tag, value in _TAG.findall(head[2])}
            fields = tuple(map(_plain, fields))
        else:
            raise ValueError(f"{quoted(source)} is not a measurement with tags")
        return [self.identify(tags | {NAME: f"{name}_{field}"}) if field else UNSELECTED for field in fields]


def _json(value: bytes) -> Iterator[_Point]:
    for whole in _METRIC.decode_lines(value):
        for metric in [whole] if whole.metrics is None else whole.metrics:
            if not (metric.name and (fields := metric.fields)):
                raise ValueError("a metric needs a name and fields")
            names, measured = tuple(fields), tuple(fields.values())
            if not set(map(type, measured)) <= {float, bool}:
                pairs = [pair if isinstance(pair[1], float | bool) else _NO_NUMBER for pair in fields.items()]
                names, measured = zip(*pairs, strict=True)
            yield (metric.name, bytes(metric.tags)), names, measured, metric.timestamp


def _lines(value: bytes) -> Iterator[_Point]:
    text, position = value.decode(), 0
    while position < len(text):
        if not (line := _LINE.match(text, position)):
            raise ValueError(f"{quoted(text[position : position + 80])} is not `name,tag=a field=1 time`")
        position, (source, written, time) = line.end(), line.groups()
        if source is None:
            return
        pairs = _FIELD.findall(written)
        if '"' in written:
            pairs = [_NO_NUMBER if pair[1][0] == '"' else pair for pair in pairs]
        fields, measured = zip(*pairs, strict=True)
        yield source, fields, list(map(_TRUTH.get, measured, measured)), time and float(time)


def _plain(text: str) -> str:
    return _ESCAPE.sub(r"\1", text)
