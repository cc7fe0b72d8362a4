"""Columns of flow records, as a collector names and spells them, to the table that the flow stage reads."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import repeat
from socket import AF_INET, AF_INET6, inet_pton

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_outliers.features.addresses import ABSENT, IPV4, NUMBERED, Words
from stream_outliers.features.records import Floats, Ints, Reason, Records
from stream_outliers.formats.decoder import Refusal, quoted
from stream_outliers.formats.flow_settings import PARTS
from stream_outliers.formats.numbers import read_numbers, tidy
from stream_outliers.formats.settings import InputSettings, Limits
from stream_outliers.formats.time_columns import read_times

_TCP, _UDP, _ICMP, _OTHER = range(4)
_PROTOCOLS = {
    **dict.fromkeys(["6", "tcp"], _TCP),
    **dict.fromkeys(["17", "udp"], _UDP),
    **dict.fromkeys(["1", "58", "icmp", "icmp6", "icmpv6", "ipv6-icmp"], _ICMP),
}
_LARGEST = 2.0**64
_UNREADABLE = b"\xff" * 16
_NO_ZONE = r"[-/. ].*\d:\d\d(:\d\d([.,]\d+)?)?( [AP]M)?$"
_ZONE = r":\d\d([.,]\d+)? ?[-+]\d\d:?\d\d$"


def wanted_fields(settings: InputSettings) -> list[str]:
    names = [name for part in PARTS for name in settings.flows.names(part)]
    return list(dict.fromkeys(filter(None, [*names, *settings.flows.skip, settings.time_field, settings.group_by])))


class FlowTable:
    """A column may hold numbers or text; either gives the same flow. `faults` has the first fault of each bad row."""

    def __init__(self, columns: Mapping[str, pa.ChunkedArray], rows: int, settings: InputSettings, limits: Limits):
        self._columns, self._rows, self._settings, self._limits = columns, rows, settings, limits
        self._mapping, self._decimal = settings.flows, settings.decimal or "."
        self.faults: dict[int, Refusal] = {}
        self.skipped = np.zeros(rows, bool)
        for name, values in self._mapping.skip.items():
            if name in columns:
                self.skipped |= np.asarray(pc.is_in(_text(columns[name]), pa.array(values, pa.string())))

    def records(self, offsets: Ints, indexes: Ints) -> Records:
        """One for each row, the faulty and the skipped too."""
        mapping, table = self._mapping, {}
        for end in ("src", "dst"):
            table[f"{end}_high"], table[f"{end}_low"] = self._addresses(f"{end}_addr")
        table["protocol"] = protocol = self._first("protocol", self._protocols, _OTHER).astype(np.uint8)
        for name in ("src_port", "dst_port"):
            ports = self._first(name, lambda field: self._numbers(field, 65_535), -1)
            # ICMP has its type and code there, and other protocols a zero.
            portless = (protocol == _ICMP) | ((protocol == _OTHER) & (ports == 0))
            table[name] = np.where(portless, -1, ports).astype(np.int32)
        rate = self._first("sampling_rate", self._numbers, 0)
        rate = np.where(rate >= 1, rate, mapping.default_sampling_rate)
        counts = {n: self._first(n, self._numbers) for n in ("bytes", "packets", "reply_bytes", "reply_packets")}
        table |= {name: np.nan_to_num(count) * rate for name, count in counts.items()}
        table["flows"] = np.maximum(self._first("flows", self._numbers, 1), 1)
        addressed = np.any([table[f"{end}_{half}"] for end in ("src", "dst") for half in ("high", "low")], axis=0)
        known = ", ".join(name for part in ("src_addr", "dst_addr", "bytes") for name in mapping.names(part))
        for row in np.flatnonzero(~addressed & np.isnan(counts["bytes"]) & ~self.skipped).tolist():
            detail = f"this is no flow: it has none of {known}; choose another connector, or set [input.flows]"
            self.faults.setdefault(row, Refusal("malformed", detail))
        times, table["seconds"] = self._span()
        return Records(offsets, indexes, times, table=pa.table(table), keys=self._keys())

    def _span(self) -> tuple[Floats, Floats]:
        start, end, time = (self._first(part, self._times) for part in ("start", "end", "time"))
        if self._settings.time_field in self._columns:
            time = self._times(str(self._settings.time_field))
        duration = self._first("duration", lambda name: self._numbers(name, 1e9 / self._mapping.duration_unit_seconds))
        duration = np.nan_to_num(duration) * self._mapping.duration_unit_seconds
        seconds = np.where(np.isnan(end - start), duration, np.maximum(end - start, 0))
        end = np.where(np.isnan(end), start + duration, end)
        return np.where(np.isnan(end), time, end), seconds

    def _first(self, part: str, read: Callable[[str], Floats], default: float = np.nan) -> Floats:
        found = np.full(self._rows, np.nan)
        for name in self._mapping.names(part):
            if name in self._columns and (missing := np.isnan(found)).any():
                found = np.where(missing, read(name), found)
        return np.where(np.isnan(found), default, found)

    def _numbers(self, name: str, largest: float = _LARGEST) -> Floats:
        column = self._columns[name]
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            numbers, wrong = np.asarray(column.cast(pa.float64(), safe=False)), np.zeros(self._rows, bool)
        else:
            numbers, wrong = read_numbers(_text(column), self._decimal)
        wrong = wrong | (numbers < 0) | (numbers > largest)
        self._refuse(name, wrong, "not_numeric", f"is not a number from 0 to {largest:g}")
        return np.where(wrong, 0, numbers)

    def _times(self, name: str) -> Floats:
        column, zone = self._columns[name], self._mapping.timezone
        local = np.full(self._rows, pa.types.is_timestamp(column.type) and column.type.tz is None)
        if not (pa.types.is_primitive(column.type) or pa.types.is_timestamp(column.type)):
            column = _text(column)
            column = pc.if_else(pc.starts_with(column, "0000-00-00"), None, column)  # pmacct's way to say none
            if zone != "UTC":
                bare = pc.and_not(*(pc.match_substring_regex(column, shape) for shape in (_NO_ZONE, _ZONE)))
                local = np.asarray(bare.fill_null(False))
        times, wrong = read_times(column, self._settings.time_format, self._decimal)
        self._refuse(name, wrong, "bad_time", "is not a time in ISO 8601 or an epoch number; set input.time_format")
        times = np.where(wrong | (times == 0), np.nan, times)
        if zone != "UTC" and (local := local & ~np.isnan(times)).any():
            clock = times[local].astype(np.int64)
            utc = pc.assume_timezone(
                pa.array(clock, pa.timestamp("s")), zone, ambiguous="earliest", nonexistent="latest"
            )
            times[local] += np.asarray(utc.cast(pa.int64())) - clock
        return times

    def _protocols(self, name: str) -> Floats:
        texts, codes = _distinct(self._columns[name])
        names = tidy(texts).to_pylist()
        kinds = [_PROTOCOLS.get(text.lower().removesuffix(".0"), _OTHER) if text else np.nan for text in names]
        return np.array(kinds, float)[codes]

    def _addresses(self, part: str) -> Words:
        words = np.zeros((self._rows, 2), np.uint64)
        for name in self._mapping.names(part):
            if name in self._columns:
                texts, codes = _distinct(self._columns[name])
                found = _words(texts)
                self._refuse(name, (~found == 0).all(axis=1)[codes], "malformed", "is not an IP address")
                words = np.where((words[:, :1] | words[:, 1:]) != 0, words, found[codes])
        return words.T

    def _keys(self) -> pa.Array | None:
        if (name := self._settings.group_by) is None:
            return None
        column = self._columns.get(name, pa.chunked_array([pa.nulls(self._rows)]))
        keys = _text(column).fill_null("").combine_chunks()
        sizes = np.asarray(pc.binary_length(keys))
        self._refuse(name, sizes == 0, "no_key", "is no key for input.group_by")
        self._refuse(name, sizes > self._limits.name_length, "too_large", "is longer than limits.name_length")
        return keys

    def _refuse(self, name: str, wrong: np.ndarray, reason: Reason, problem: str) -> None:
        for row in np.flatnonzero(wrong & ~self.skipped).tolist():
            value = _text(self._columns[name].slice(row, 1))[0].as_py() if name in self._columns else None
            self.faults.setdefault(row, Refusal(reason, f"{quoted(value or '')} in {quoted(name)} {problem}"))


def _text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return tidy(column.cast(pa.string()))


def _distinct(column: pa.ChunkedArray) -> tuple[pa.Array, Ints]:
    encoded = column.cast(pa.string()).fill_null("").combine_chunks().dictionary_encode()
    return encoded.dictionary, encoded.indices.to_numpy()


def _words(texts: pa.Array) -> Words:
    packed, long = np.empty((len(texts), 16), np.uint8), np.asarray(pc.match_substring(texts, ":"))
    cells = texts.to_numpy(zero_copy_only=False)
    packed[:, : len(IPV4)] = list(IPV4)
    try:
        for family, size, own in ((AF_INET, 4, ~long), (AF_INET6, 16, long)):
            joined = b"".join(map(inet_pton, repeat(family), cells[own].tolist()))
            packed[own, -size:] = np.frombuffer(joined, np.uint8).reshape(-1, size)
    except (OSError, ValueError):
        packed = np.frombuffer(b"".join(map(_packed, tidy(texts).fill_null("").to_pylist())), np.uint8).reshape(-1, 16)
    return packed.view(">u8").astype(np.uint64)


def _packed(text: str) -> bytes:
    try:
        return inet_pton(AF_INET6, text) if ":" in text else IPV4 + inet_pton(AF_INET, text)
    except (OSError, ValueError):
        with suppress(ValueError, OverflowError):
            return NUMBERED + int(text).to_bytes(8) if text else ABSENT
        return _UNREADABLE
