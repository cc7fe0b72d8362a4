"""Flow records in a file that is a table: CSV, TSV, Parquet, a Zeek log or nfdump's output."""

import re
from collections.abc import Iterator

import pyarrow as pa

from stream_outliers.errors import UserError
from stream_outliers.formats.decoder import quoted
from stream_outliers.formats.flow_table import wanted_fields
from stream_outliers.formats.numbers import count_marks
from stream_outliers.formats.parquet import read_parquet
from stream_outliers.formats.settings import InputSettings
from stream_outliers.formats.source import BLOCK_BYTES, Source
from stream_outliers.formats.table_vectors import tidied
from stream_outliers.formats.tables import read_csv

ZEEK_HEADER = b"#fields\t"
# Zeek's other directives, and the totals with which nfdump ends.
NOT_FLOWS = re.compile(
    rb"(?m)^(#(separator|set_separator|empty_field|unset_field|path|open|close|types)\b.*"
    rb"|\"?Summary\b.*(\n.*){0,2}|No matching flows|No matched flows)$"
)


class _Flows(Source):
    """The same file with only its header and its rows. Other lines are left empty, so that each keeps its number."""

    def __init__(self, source: Source) -> None:
        self.name, self._source = source.name, source

    def blocks(self, size: int = BLOCK_BYTES) -> Iterator[bytes]:
        pending = b""
        for block in self._source.blocks(size):
            pending += block
            if b"Summary" not in pending[-200:]:
                yield _bare(pending)
                pending = b""
        yield _bare(pending)


def _bare(block: bytes) -> bytes:
    if b"#" in block or b"Summary" in block or b"No match" in block:
        block = NOT_FLOWS.sub(lambda found: b"\n" * found[0].count(b"\n"), block).replace(ZEEK_HEADER, b"")
    return block


def flow_tables(source: Source, settings: InputSettings) -> Iterator[tuple[pa.Table, str]]:
    """The mapped columns, a block at a time, and the decimal mark."""
    decimal: str | None = settings.decimal
    for piece in read_parquet(source) if source.head.startswith(b"PAR1") else read_csv(_Flows(source)):
        table = tidied(piece).table
        if not piece.named and len(settings.flows.columns) == table.num_columns:
            table = table.rename_columns(settings.flows.columns)
        table = _mapped(source.name, table, settings)
        if decimal is None and piece.delimiter not in (None, ","):
            decimal = _decimal(table, settings)
        if len(table):
            yield table, decimal or "."


def _mapped(file: str, table: pa.Table, settings: InputSettings) -> pa.Table:
    spelled = {name.lower(): name for name in table.column_names} | {name: name for name in table.column_names}
    found = {name: spelled.get(name) or spelled.get(name.lower()) for name in wanted_fields(settings)}
    columns = {name: table[own] for name, own in found.items() if own}
    for name, column in columns.items():
        if pa.types.is_nested(column.type) or "binary" in str(column.type):
            raise UserError(f"{file}: the column {quoted(name)} is of type {column.type}; give numbers or text")
    for parts in (("start", "end", "time"), ("src_addr", "dst_addr", "bytes")):
        names = [name for part in parts for name in settings.flows.names(part)]
        names += [settings.time_field] if settings.time_field and "time" in parts else []
        if not columns.keys() & names:
            has = f"its columns are {quoted(', '.join(table.column_names))}"
            raise UserError(f"{file} has none of {', '.join(names)}: {has}; map them under [input.flows]")
    return pa.table(columns)


def _decimal(table: pa.Table, settings: InputSettings) -> str | None:
    """Only durations and epoch times have fractions, and neither is written in groups of three."""
    names = [name for part in ("duration", "start", "end", "time") for name in settings.flows.names(part)]
    counts = [count_marks(table[name]) for name in names if name in table.column_names]
    if any(point or comma for point, comma, _ in counts):
        return "," if sum(comma - point for point, comma, _ in counts) > 0 else "."
    either = next((example for _, _, example in counts if example), None)
    return None if either is None else "," if "," in either else "."
