"""Messages that hold flow records: JSON objects, protobuf, or lines of a table whose header came earlier in the log."""

import csv
import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from operator import attrgetter
from typing import Any, cast

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from stream_outliers.errors import UserError
from stream_outliers.features.records import Ints, Produced, Reject
from stream_outliers.formats.decoder import Decoder, Refusal
from stream_outliers.formats.flow_files import NOT_FLOWS, ZEEK_HEADER, flow_tables
from stream_outliers.formats.flow_protobuf import ProtobufFlows, framed_messages, is_framed
from stream_outliers.formats.flow_table import FlowTable, wanted_fields
from stream_outliers.formats.messages import Messages
from stream_outliers.formats.settings import InputSettings, Limits
from stream_outliers.formats.source import Source

Scalar = int | float | str | None


class _Header(msgspec.Struct):
    names: list[str]
    totals: bool = False  # nfdump's summary has begun, and its one row is still to come


class FlowDecoder(Decoder):
    block_bytes = 2**23

    def __init__(self, settings: InputSettings, limits: Limits, state: bytes = b"", label: str | None = None) -> None:
        if label is not None:
            raise UserError("--label grades rows, and flows are judged by the window; leave it out")
        self._settings, self._limits, self._fields = settings, limits, wanted_fields(settings)
        self._header = msgspec.json.decode(state, type=_Header) if state else _Header([])
        self._protobuf = ProtobufFlows(settings) if settings.flows.protobuf else None
        # A record that has one of these is nested. The flat decoder refuses it, and it is flattened first.
        heads = {name.partition(".")[0] for name in self._fields} | {settings.flows.envelope or ""}
        types = dict.fromkeys(self._fields, Scalar) | dict.fromkeys(sorted(heads - {"", *self._fields}), Scalar)
        rename = {f"f{place}": name for place, name in enumerate(types)}
        self._shape = msgspec.defstruct(
            "Flow", [(name, cast(type, Scalar), None) for name in rename], rename=rename, gc=False
        )
        self._flat = msgspec.json.Decoder(self._shape)
        mapping = settings.flows
        self._names = {*mapping.names("src_addr"), *mapping.names("dst_addr"), *mapping.skip, settings.group_by}

    def to_bytes(self) -> bytes:
        return msgspec.json.encode(self._header)

    def decode(self, messages: Messages) -> Produced:
        values, produced = cast(list[bytes], messages.values), Produced()
        try:
            flows, counts = list(map(self._flat.decode, values)), np.ones(len(values), np.int64)
        except (ValueError, RecursionError):
            each = [self._message(*pair, produced) for pair in zip(values, messages.offsets.tolist(), strict=True)]
            flows, counts = list(chain.from_iterable(each)), np.array(list(map(len, each)), np.int64)
        return self._records(flows, messages.offsets, counts, produced) if flows else produced

    def decode_lines(self, block: bytes, offsets: Ints) -> Produced | None:
        try:
            flows = self._flat.decode_lines(block)
        except (ValueError, RecursionError):
            return None
        return self._records(flows, offsets, np.ones_like(offsets), Produced()) if len(flows) == len(offsets) else None

    def _records(self, flows: list[Any], messages: Ints, counts: Ints, produced: Produced) -> Produced:
        """`counts` is how many of the flows each of the messages gave."""
        columns = {}
        for place, name in enumerate(self._fields):
            cells = list(map(attrgetter(f"f{place}"), flows))
            if cells[0] is not None or cells.count(None) < len(cells):
                columns[name] = pa.chunked_array([_text(cells) if name in self._names else _column(cells)])
        table = FlowTable(columns, len(flows), self._settings, self._limits)
        offsets = np.repeat(messages, counts)
        records = table.records(offsets, np.arange(len(flows)) - np.repeat(np.cumsum(counts) - counts, counts))
        faults = {int(offsets[row]): fault for row, fault in sorted(table.faults.items(), reverse=True)}
        produced.rejects += [Reject(offset, fault.reason, fault.detail) for offset, fault in faults.items()]
        if faults or table.skipped.any():
            records = records.take(np.flatnonzero(~table.skipped & ~np.isin(offsets, list(faults))))
        produced.runs += [records] if len(records) else []
        return produced

    def read_file(self, source: Source) -> Iterator[Produced] | None:
        if self._protobuf and is_framed(source.head):
            return self._read_framed(source)
        return None if _has_json_lines(source) else self._read_table(source)

    def file_messages(self, source: Source) -> Iterator[list[bytes]]:
        """A table's rows go as JSON objects, so that no partition needs the header."""
        if self._protobuf and is_framed(source.head):
            yield from framed_messages(source)
        elif _has_json_lines(source):
            yield from super().file_messages(source)
        else:
            for table, decimal in flow_tables(source, self._settings):
                if decimal != (self._settings.decimal or "."):
                    raise UserError(f'{source.name} has decimal commas; set input.decimal = "," here and in the daemon')
                yield [msgspec.json.encode(row) for row in table.to_pylist()]

    def _read_framed(self, source: Source) -> Iterator[Produced]:
        first = 0
        for values in framed_messages(source):
            offsets, first = first + np.arange(len(values)), first + len(values)
            yield self.decode(Messages(source.name, 0, offsets, offsets * 0 - 1, [], list(values)))

    def _read_table(self, source: Source) -> Iterator[Produced]:
        first = 0
        for cells, decimal in flow_tables(source, self._settings):
            columns = dict(zip(cells.column_names, cells.columns, strict=True))
            table = FlowTable(columns, len(cells), replace(self._settings, decimal=decimal), self._limits)
            records = table.records(first + np.arange(len(cells)), np.zeros(len(cells), np.int64))
            if table.faults:
                row = min(table.faults)
                raise UserError(f"{source.name}, data row {first + row + 1}: {table.faults[row].detail}")
            first += len(cells)
            if len(records := records.take(np.flatnonzero(~table.skipped))):
                yield Produced([records])

    def _message(self, value: bytes, offset: int, produced: Produced) -> list[Any]:
        try:
            if self._protobuf and (is_framed(value) or not _is_json(value)):
                return [msgspec.convert(flow, self._shape) for flow in self._protobuf.read(value)]
            if not _is_json(value):
                return [msgspec.convert(flow, self._shape) for flow in self._rows(value)]
            with suppress(msgspec.DecodeError):
                return [self._flat.decode(value)]
            documents = msgspec.json.Decoder().decode_lines(value)
            objects = chain.from_iterable(own if isinstance(own, list) else [own] for own in documents)
            return [msgspec.convert(self._flattened(own), self._shape) for own in objects]
        except Refusal as refusal:
            produced.rejects.append(Reject(offset, refusal.reason, refusal.detail))
        except RecursionError:
            produced.rejects.append(Reject(offset, "too_deep", "the JSON is nested too deeply"))
        except (ValueError, csv.Error) as error:
            produced.rejects.append(Reject(offset, "malformed", f"not a flow record: {error}"))
        return []

    def _flattened(self, record: Any, prefix: str = "", depth: int = 1) -> dict[str, Any]:
        if not isinstance(record, dict):
            raise Refusal("malformed", "a flow record must be a JSON object")
        if depth > self._limits.nesting:
            raise Refusal("too_deep", f"the JSON is nested deeper than limits.nesting = {self._limits.nesting}")
        flat: dict[str, Any] = {}
        for name, value in record.items():
            if isinstance(value, dict) and prefix + name not in self._fields:
                inner = "" if prefix + name == self._settings.flows.envelope else f"{prefix}{name}."
                flat |= self._flattened(value, inner, depth + 1)
            elif prefix + name in self._fields:
                flat[prefix + name] = value
        return flat

    def _rows(self, value: bytes) -> list[dict[str, str]]:
        header, rows = self._header, []
        for line in filter(None, NOT_FLOWS.sub(b"", value).replace(ZEEK_HEADER, b"").decode("utf-8-sig").splitlines()):
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter="\t" if "\t" in line else ","))]
            names = header.names or self._settings.flows.columns
            totals, header.totals = header.totals, "avg_bps" in cells
            if totals or header.totals:
                continue
            if len(set(cells).intersection(self._fields)) > 1:
                header.names = cells
            elif len(cells) == len(names):
                rows.append(dict(zip(names, cells, strict=True)))
            else:
                known = (
                    f"the header has {len(names)}" if names else "neither a header nor input.flows.columns names them"
                )
                raise Refusal("malformed", f"not JSON; as a row it has {len(cells)} cells, and {known}")
        return rows


def _has_json_lines(source: Source) -> bool:
    return _is_json(source.head) or source.name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson", ".json"))


def _is_json(head: bytes) -> bool:
    return head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"["))


def _column(cells: list[Scalar]) -> pa.Array:
    with suppress(struct.error, OverflowError):
        return pa.array(np.frombuffer(struct.pack(f"{len(cells)}d", *cells)))
    with suppress(pa.ArrowException, OverflowError):
        return pa.array(cells, pa.float64())
    return _text(cells)


def _text(cells: list[Scalar]) -> pa.Array:
    try:
        return pa.array(cells, pa.string())
    except pa.ArrowException:
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())
