"""Prometheus's samples: the JSON of prometheus-kafka-adapter, and the answers of the range-query API."""

import re
from collections.abc import Iterator
from operator import attrgetter
from typing import Literal

import msgspec
import numpy as np

from stream_outliers.errors import UserError
from stream_outliers.features.records import Produced
from stream_outliers.features.selectors import NAME, QUERY
from stream_outliers.formats.decoder import Refusal
from stream_outliers.formats.messages import Messages
from stream_outliers.formats.samples import SampleDecoder, Samples, numbers
from stream_outliers.formats.source import Source
from stream_outliers.formats.times import is_epoch

LARGEST_ANSWER = 128 << 20
_SPREAD_OVER_LINES = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{ *[\r\n]")


class _Sample(msgspec.Struct, gc=False):
    value: str | float
    labels: msgspec.Raw = msgspec.Raw(b"{}")
    name: str = ""
    timestamp: str | float | None = None


class _Series(msgspec.Struct, gc=False):
    metric: dict[str, str]
    values: list[tuple[float, str]] = []  # a native histogram has none


class _Matrix(msgspec.Struct):
    resultType: Literal["matrix"]
    result: list[_Series]


class Answer(msgspec.Struct):
    status: str
    data: _Matrix | None = None
    error: str = ""
    warnings: list[str] = []

    @property
    def size(self) -> int:
        """In series."""
        return len(self.data.result) if self.data else 0


_SAMPLE = msgspec.json.Decoder(_Sample)
_LABELS = msgspec.json.Decoder(dict[str, str])
_ANSWER = msgspec.json.Decoder(Answer)


class AdapterDecoder(SampleDecoder):
    expected = "a sample from prometheus-kafka-adapter"

    def read(self, values: list[bytes]) -> Samples:
        samples = list(map(_SAMPLE.decode, values))
        names, labels, times, written = (
            list(map(attrgetter(field), samples)) for field in ("name", "labels", "timestamp", "value")
        )
        spellings = list(zip(names, map(bytes, labels), strict=True))
        for name, raw in set(spellings).difference(self._known):
            own = {NAME: name} | _LABELS.decode(raw)
            if not own[NAME]:
                raise ValueError("it has no name")
            self._known[name, raw] = self.identify(own)
        series = list(map(self._known.__getitem__, spellings))
        return Samples(np.ones(len(samples), np.int64), series, self.times(times), numbers(written))


class RangeDecoder(SampleDecoder):
    """A message is one answer. Its samples come out in order of time."""

    expected = "an answer of /api/v1/query_range"

    def read(self, values: list[bytes]) -> Samples:
        return Samples.joined([self.samples({"": answer(value)}) for value in values])

    def samples(self, answers: dict[str, Answer]) -> Samples:
        """A series that its query left with no name takes the name of the query."""
        found = [(name, series) for name, each in answers.items() if each.data for series in each.data.result]
        series = np.array([self.identify(series.metric | {QUERY: name}) for name, series in found], object)
        times = np.array([time for _, series in found for time, _ in series.values], np.float64)
        if not np.all(is_epoch(times) & (times < 1e11)):
            raise Refusal("bad_time", "a sample's time is not in epoch seconds")
        values = numbers([value for _, series in found for _, value in series.values])
        order = np.argsort(times, kind="stable")
        series = np.repeat(series, [len(series.values) for _, series in found])
        return Samples(np.array([len(times)]), series[order].tolist(), times[order], values[order])

    def read_file(self, source: Source) -> Iterator[Produced] | None:
        if not _SPREAD_OVER_LINES.match(source.head):
            return None
        whole = source.stream.read(LARGEST_ANSWER + 1).removeprefix(b"\xef\xbb\xbf")
        if len(whole) > LARGEST_ANSWER:
            raise UserError(f"{source.name} is one answer of over {LARGEST_ANSWER >> 20} MiB; query shorter ranges")
        return iter([self.decode(Messages(source.name, 0, np.array([0]), np.array([-1]), [], [whole]))])


def answer(body: bytes) -> Answer:
    found = _ANSWER.decode(body)
    if found.status != "success" or found.data is None:
        raise Refusal("malformed", f"Prometheus answered: {found.error[:300] or 'no data'}")
    return found
