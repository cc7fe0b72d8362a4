"""Flow records in a file that is a table: CSV, TSV, Parquet, a Zeek log or nfdump's output."""

import logging
import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from stream_outliers.errors import UserError
from stream_outliers.formats.decoder import quoted
from stream_outliers.formats.flow_table import wanted_fields
from stream_outliers.formats.numbers import count_marks, read_numbers
from stream_outliers.formats.parquet import read_parquet
from stream_outliers.formats.settings import InputSettings
from stream_outliers.formats.source import BLOCK_BYTES, Source
from stream_outliers.formats.table_vectors import tidied
from stream_outliers.formats.tables import read_csv

log = logging.getLogger(__name__)

_SERIAL_DAYS = (36_500, 60_000)  # the years 2000 to 2064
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
    first = True
    for piece in read_parquet(source) if source.head.startswith(b"PAR1") else read_csv(_Flows(source)):
        table = tidied(piece).table
        if not piece.named and len(settings.flows.columns) == table.num_columns:
            table = table.rename_columns(settings.flows.columns)
        table = _mapped(source.name, table, settings)
        if decimal is None and piece.delimiter not in (None, ","):
            decimal = _decimal(table, settings)
        if piece.delimiter not in (None, ","):
            table = _ungrouped(table, settings)
        if len(table):
            if first:
                _check(source.name, table, settings, decimal or ".")
            first = False
            yield table, decimal or "."


def _mapped(file: str, table: pa.Table, settings: InputSettings) -> pa.Table:
    spelled = {_letters(name): name for name in table.column_names} | {name: name for name in table.column_names}
    found = {name: spelled.get(name) or spelled.get(_letters(name)) for name in wanted_fields(settings)}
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


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _columns(table: pa.Table, settings: InputSettings, *parts: str) -> list[str]:
    return [name for part in parts for name in settings.flows.names(part) if name in table.column_names]


def _check(file: str, table: pa.Table, settings: InputSettings, decimal: str) -> None:
    for part in ("src_addr", "dst_addr", "src_port", "dst_port", "protocol", "bytes", "packets"):
        if settings.flows.names(part) and not _columns(table, settings, part):
            log.warning("%s has no column for input.flows.%s, and is read without it", file, part)
    for name in _columns(table, settings, "start", "end"):
        if (
            table[name].type == pa.string()
            and _SERIAL_DAYS[0] < read_numbers(table[name][:1], decimal)[0][0] < _SERIAL_DAYS[1]
        ):
            raise UserError(f"{file}: {quoted(name)} holds a spreadsheet's day numbers; format it as dates with times")


def _ungrouped(table: pa.Table, settings: InputSettings) -> pa.Table:
    """Counts are whole, so 5.350 among them is five thousand, whatever the file's decimal mark."""
    for name in _columns(table, settings, "bytes", "packets", "reply_bytes", "reply_packets", "src_port", "dst_port"):
        grouped = pc.match_substring_regex(table[name], r"^\d{1,3}([.,]\d{3})+$")
        if pc.any(pc.and_not(grouped, pc.ends_with(table[name], "000"))).as_py():
            whole = pc.if_else(grouped, pc.replace_substring_regex(table[name], "[.,]", ""), table[name])
            table = table.set_column(table.column_names.index(name), name, whole)
    return table


def _decimal(table: pa.Table, settings: InputSettings) -> str | None:
    """Only durations and epoch times have fractions, and neither is written in groups of three."""
    counts = [count_marks(table[name]) for name in _columns(table, settings, "duration", "start", "end", "time")]
    if any(point or comma for point, comma, _ in counts):
        return "," if sum(comma - point for point, comma, _ in counts) > 0 else "."
    either = next((example for _, _, example in counts if example), None)
    return None if either is None else "," if "," in either else "."
