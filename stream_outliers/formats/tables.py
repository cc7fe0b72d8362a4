"""A CSV or TSV file as a series of Arrow tables, whose cells stay text until they are known to be numbers."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.csv

from stream_outliers.detector.inputs import positions
from stream_outliers.errors import UserError
from stream_outliers.formats.csv_layout import Layout, find_layout, not_text
from stream_outliers.formats.decoder import quoted
from stream_outliers.formats.numbers import MISSING
from stream_outliers.formats.source import BLOCK_BYTES, Source, count_lines

log = logging.getLogger(__name__)

_TOTAL = re.compile(rb'"?((?:grand )?totals?|sum):?"? *[,;|\t].*', re.IGNORECASE | re.DOTALL)
_SAMPLE_LINES = 256
_LONGEST_BLOCK = 4 * BLOCK_BYTES
WIDE_ROWS = 256  # Arrow works by column, so a block of a wide table needs this many rows to be worth its while


@dataclass(frozen=True)
class Piece:
    """Consecutive rows of a table. `delimiter` is None for a typed file; `named` is false without a header.

    Columns that the caller adds to `as_floats` come as floats in later pieces, which is quicker. A cell that is no
    plain number empties it, and that piece comes as text.
    """

    table: pa.Table
    named: bool = True
    delimiter: str | None = None
    as_floats: set[str] = field(default_factory=set)


def read_csv(source: Source, missing: tuple[str, ...] = MISSING) -> Iterator[Piece]:
    """A cell that is one of `missing` becomes null."""
    blocks = source.blocks()
    first = b""
    while first.count(b"\n") < _SAMPLE_LINES and len(first) < _LONGEST_BLOCK and (block := next(blocks, b"")):
        first += block
    layout = find_layout(source.name, first)
    names = distinct(layout.names) if layout.names else list(positions(layout.width))
    rows = b"".join(first.split(b"\n", layout.skip)[layout.skip :])
    line, as_floats = layout.skip + 1, set[str]()
    for block, last in _whole_rows(chain([rows], blocks), min(layout.width * WIDE_ROWS * 8, _LONGEST_BLOCK)):
        if last and (total := _total(block)):
            log.info("%s: left out the row %s", source.name, quoted(total[1].decode()))
            block = block[: total.start()]
        if block.strip():
            table = _parse(block, layout, names, source.name, line, missing, as_floats)
            yield Piece(table, bool(layout.names), layout.delimiter, as_floats)
        line += count_lines(block) if block else 0


def distinct(names: list[str]) -> list[str]:
    """The second column named `a` becomes `a.1`, and one with no name `Unnamed: 3`, as in pandas."""
    seen: Counter[str] = Counter()
    unique = []
    for column, given in enumerate(names):
        name = base = given or f"Unnamed: {column}"
        while name in seen:
            seen[base] += 1
            name = f"{base}.{seen[base]}"
        seen[name] += 0
        unique.append(name)
    return unique


def _whole_rows(blocks: Iterator[bytes], least: int) -> Iterator[tuple[bytes, bool]]:
    """Never cut inside a quoted cell, which may hold a line break, nor after a total. The last block is marked."""
    pending = b""
    for block in blocks:
        pending += block
        inside_quotes = b'"' in pending and pending.count(b'"') % 2
        too_few = len(pending) < least and least > BLOCK_BYTES
        if len(pending) >= _LONGEST_BLOCK or not (inside_quotes or too_few or _total(pending)):
            yield pending, False
            pending = b""
    yield pending, True


def _total(block: bytes) -> re.Match[bytes] | None:
    """The block's last row, if it is named as a spreadsheet's total is."""
    return _TOTAL.fullmatch(block, block.rstrip().rfind(b"\n") + 1)


def _parse(
    block: bytes, layout: Layout, names: list[str], file: str, line: int, missing: tuple[str, ...], as_floats: set[str]
) -> pa.Table:
    if layout.delimiter == " ":
        block = re.sub(rb"(?m)^ +| +$|(?<= ) +", b"", block)
    if b"#" in block:
        block = re.sub(rb"(?m)^# .*", b"", block)
    if b'"' in block and b' "' in block:  # one byte is found far sooner than two
        mark = re.escape(layout.delimiter.encode())
        block = re.sub(b"(?<=" + mark + b') +"', b'"', block)
    misfits = []

    def misfit(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(f" \t{layout.delimiter}") and not row.text.startswith("#"):
            misfits.append(row)
            return "error"
        return "skip"

    try:
        if not block.isascii():
            block.decode()
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
            pyarrow.csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=True, invalid_row_handler=misfit),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()) | dict.fromkeys(as_floats, pa.float64()),
                null_values=missing,
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except UnicodeDecodeError:
        raise not_text(file) from None
    except pa.ArrowInvalid as error:
        if as_floats:
            as_floats.clear()
            return _parse(block, layout, names, file, line, missing, as_floats)
        if not misfits:
            raise UserError(f"{file} is not a table that can be read, from line {line} on: {error}") from None
        row = misfits[0]
        line += block.count(b"\n", 0, max(0, (b"\n" + block + b"\n").find(f"\n{row.text}\n".encode())))
        cells = f"{row.actual_columns} cells where the table has {row.expected_columns}"
        raise UserError(f"{file}, line {line}: {cells}; mend or remove it: {quoted(row.text)}") from None
    if b'"' in block and len(table) < block.count(b"\n") + (not block.endswith(b"\n")):
        _refuse_open_quote(block, layout.delimiter, file, line)
    return table


def _refuse_open_quote(block: bytes, delimiter: str, file: str, line: int) -> None:
    """Arrow takes all the rows after such a quote for part of its cell, and says nothing."""
    mark = re.escape(delimiter)
    within_a_cell, on_one_line = rf'(?<=[^{mark}\n])"', r'"(?:[^"\n]++|"")*+"'
    whole_cell = rf'"(?:[^"]++|"")*+"(?= *(?:[{mark}\n]|\Z))'
    sound = re.match(rf'(?:[^"]++|{within_a_cell}|{on_one_line}|{whole_cell})*+'.encode(), block)
    if sound and sound.end() < len(block):
        line += block.count(b"\n", 0, sound.end())
        cell = block[sound.end() :].partition(b"\n")[0].decode()
        raise UserError(f"{file}, line {line}: a quote is never closed; mend or remove it: {quoted(cell)}")


def without_empty_rows(table: pa.Table) -> pa.Table:
    """Spreadsheets save rows that hold nothing but delimiters."""
    if not all(column.null_count for column in table.itercolumns()):
        return table
    return table.filter(np.any([np.asarray(column.is_valid()) for column in table.itercolumns()], axis=0))
