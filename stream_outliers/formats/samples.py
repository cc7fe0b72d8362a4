"""What the formats of metric samples share: choosing series, naming their models, and finding the bad message."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, cast

import msgspec
import numpy as np
import pyarrow as pa

from stream_outliers.errors import UserError
from stream_outliers.features.records import Floats, Ints, Produced, Records, Reject
from stream_outliers.features.selectors import NAME, QUERY, Labels, name_of, selected
from stream_outliers.formats.decoder import Decoder, Refusal, quoted
from stream_outliers.formats.messages import Messages
from stream_outliers.formats.settings import InputSettings, Limits
from stream_outliers.formats.times import from_epoch, read_time

NO_LABEL = "(none)"
UNSELECTED = ""
_REMEMBERED = 200_000
_PIECES = 16


@dataclass(slots=True)
class Samples:
    """Those of consecutive messages. `sizes` has the number in each; `series` are from `SampleDecoder.identify`."""

    sizes: Ints
    series: list[str]
    times: Floats
    values: Floats

    @staticmethod
    def joined(parts: list["Samples"]) -> "Samples":
        sizes, times, values = map(np.concatenate, zip(*((p.sizes, p.times, p.values) for p in parts), strict=True))
        return Samples(sizes, list(chain.from_iterable(part.series for part in parts)), times, values)


class SampleDecoder(Decoder):
    expected: str  # what a message should be

    def __init__(self, settings: InputSettings, limits: Limits, label: str | None = None) -> None:
        if label is not None or settings.ignore:
            raise UserError("metric samples have no columns for --label or --ignore; use input.series.exclude")
        self._settings, self._limits = settings, limits
        self._group_by = [name.strip() for name in settings.group_by.split(",")] if settings.group_by else []
        # Caches: what a series looks like on the wire, and each series' model.
        self._known: dict[Hashable, Any] = {}
        self._keys: dict[str, str] = {}

    @abstractmethod
    def read(self, values: list[bytes]) -> Samples:
        """Raises Refusal or ValueError if any of the messages is bad."""

    def decode(self, messages: Messages) -> Produced:
        rejects: list[Reject] = []
        parts = self._sift(messages.offsets, cast(list[bytes], messages.values), rejects)
        if not parts:
            return Produced(rejects=rejects)
        offsets, samples = np.concatenate([part[0] for part in parts]), Samples.joined([part[1] for part in parts])
        return replace(self.records(offsets, samples), rejects=rejects)

    def records(self, offsets: Ints, samples: Samples) -> Produced:
        """`offsets` are those of the messages."""
        count, series = len(samples.values), pa.array(samples.series, pa.string())
        indexes = np.arange(count) - np.repeat(np.cumsum(samples.sizes) - samples.sizes, samples.sizes)
        table = pa.table({"series": series, "value": samples.values})
        records = Records(np.repeat(offsets, samples.sizes), indexes, samples.times, table=table)
        if self._group_by:
            records.keys = pa.array(list(map(self._keys.get, samples.series)), pa.string())
        if UNSELECTED in samples.series:
            records = records.take(np.flatnonzero(np.fromiter(map(bool, samples.series), bool, count)))
        if max(len(self._known), len(self._keys)) > _REMEMBERED:
            self._known, self._keys = {}, {}
        counts = Counter(samples=len(records), unselected_samples=count - len(records))
        return Produced([records] if len(records) else [], counts=counts)

    def identify(self, labels: Labels) -> str:
        """The labels as the series stage takes them, or an empty text if the series is not wanted."""
        wanted = self._settings.series
        if (wanted.match and not selected(wanted.match, labels)) or selected(wanted.exclude, labels):
            return UNSELECTED
        ignored = (*wanted.replica_labels, QUERY) if labels.get(NAME) else wanted.replica_labels
        own = {label: value for label, value in sorted(labels.items()) if value and label not in ignored}
        series, most = msgspec.json.encode(own), self._limits.name_length
        if len(series) > most:
            raise Refusal("too_large", f"the labels of {quoted(name_of(own))} are over limits.name_length = {most}")
        if self._group_by:
            self._keys[series.decode()] = ",".join(own.get(label, NO_LABEL) for label in self._group_by)
        return series.decode()

    def times(self, written: list[Any]) -> Floats:
        """Samples share their times, so each is read once."""
        known = {time: read_time(time, self._settings.time_format) for time in set(written)}
        return from_epoch(np.fromiter(map(known.__getitem__, written), np.float64, len(written)))

    def _sift(self, offsets: Ints, values: list[bytes], rejects: list[Reject]) -> list[tuple[Ints, Samples]]:
        """Messages are read in bulk. If that fails, they are cut up until each bad one stands alone."""
        try:
            return [(offsets, self.read(values))] if values else []
        except Refusal as refusal:
            reason, detail = refusal.reason, refusal.detail
        except (ValueError, OverflowError, RecursionError) as error:
            reason, detail = "malformed", f"expected {self.expected}: {str(error)[:200]}"
        if len(values) == 1:
            rejects.append(Reject(int(offsets[0]), reason, detail))
            return []
        size = -(-len(values) // _PIECES)
        pieces = [slice(start, start + size) for start in range(0, len(values), size)]
        return [part for piece in pieces for part in self._sift(offsets[piece], values[piece], rejects)]


def numbers(written: list[Any]) -> Floats:
    """From numbers or text, "NaN" and "+Inf" included."""
    try:
        return np.fromiter(map(float, written), np.float64, len(written))
    except (ValueError, OverflowError) as error:
        raise Refusal("not_numeric", f"a value is no number: {str(error)[:120]}") from None
