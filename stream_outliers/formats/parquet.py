"""A Parquet file, a block of rows at a time."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from stream_outliers.errors import UserError
from stream_outliers.formats.decoder import quoted
from stream_outliers.formats.source import Source
from stream_outliers.formats.tables import WIDE_ROWS, Piece, distinct

_BLOCK_CELLS = 2**20
# A column that is being read holds buffers, and a page and a dictionary of up to 1 MiB each as a rule.
_BUFFER_BYTES, _OPEN_COLUMN_BYTES, _OPEN_BYTES = 2**16, 2**21, 2**27


def read_parquet(source: Source) -> Iterator[Piece]:
    with source.rest() as file:
        try:
            parquet = pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=_BUFFER_BYTES)
            names, done = distinct(parquet.schema_arrow.names), 0
            kinds = enumerate(parquet.schema_arrow.types)
            others = [index for index, kind in kinds if not pa.types.is_floating(kind)]
            for columns in _blocks(parquet):
                for index in others:
                    columns[index] = _checked(columns[index])
                table = pa.table(columns, names)
                done += len(table)
                source.share_read = done / max(done, parquet.metadata.num_rows, 1)
                yield Piece(table)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise UserError(
                f"{source.name} cannot be read; is it a damaged or incomplete Parquet file? {error}"
            ) from None


def _checked(column: pa.Array) -> pa.Array:
    """Sound even if the file is not, and with one type for all text."""
    column.validate(full=True)
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return column.cast(pa.string()) if kind in (pa.string(), pa.large_string(), pa.string_view()) else column


def spread_lists(file: str, pieces: Iterator[Piece], ignore: tuple[str, ...], most: int) -> Iterator[Piece]:
    """A column `v` whose cells are vectors, as embeddings are saved, becomes the columns `v[0]`, `v[1]` and so on."""
    widths, row = None, 0
    for piece in pieces:
        table = piece.table
        if widths is None:
            widths = {
                name: width for name in table.column_names if name not in ignore and (width := _width(table[name]))
            }
            if sum(widths.values()) > most:
                raise UserError(f"{file} has vectors of {sum(widths.values())} numbers, over limits.features = {most}")
        if widths:
            names, columns = [], []
            for name, column in zip(table.column_names, table.columns, strict=True):
                names += [f"{name}[{index}]" for index in range(widths[name])] if name in widths else [name]
                columns += list(_items(file, name, column, widths[name], row)) if name in widths else [column]
            table = pa.table(columns, distinct(names))
        row += len(table)
        yield Piece(table)


def _width(column: pa.ChunkedArray) -> int:
    """The length of the column's lists, if they hold floats and are all alike; otherwise 0."""
    lists = isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    if not lists or not pa.types.is_floating(column.type.value_type):
        return 0
    lengths = pc.list_value_length(column).drop_null().unique().to_pylist()
    return lengths[0] if len(lengths) == 1 else 0


def _items(file: str, name: str, column: pa.ChunkedArray, width: int, row: int) -> np.ndarray:
    """One row for each place in the lists. A null list is all missing."""
    lengths = np.asarray(pc.list_value_length(column).fill_null(width))
    if len(wrong := np.flatnonzero(lengths != width)):
        place = f"{file}, data row {row + wrong[0] + 1}, column {quoted(name)}"
        raise UserError(f"{place}: {lengths[wrong[0]]} numbers, where the rows above have {width}")
    items = np.full((width, len(column)), np.nan)
    items.T[np.asarray(column.is_valid())] = np.asarray(pc.list_flatten(column)).reshape(-1, width)
    return items


def _blocks(parquet: pyarrow.parquet.ParquetFile) -> Iterator[list[pa.Array]]:
    schema, metadata = parquet.schema_arrow, parquet.metadata
    names = schema.names
    groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
    # A list has a value for each of its items.
    cells = sum(groups[0].column(leaf).num_values for leaf in range(metadata.num_columns)) if groups else 0
    rows = max(WIDE_ROWS, _BLOCK_CELLS * groups[0].num_rows // cells) if cells else WIDE_ROWS
    largest = max((group.total_byte_size for group in groups), default=0)
    at_once = 1 + _OPEN_BYTES // min(_OPEN_COLUMN_BYTES, 2 * _BUFFER_BYTES + largest // max(1, len(names)))
    if len(names) <= at_once or len(set(names)) < len(names):
        yield from (batch.columns for batch in parquet.iter_batches(rows, use_threads=False))
        return
    # Too many columns to have open together: all but the first few go to temporary files, to be read beside them.
    first, *others = (names[start : start + at_once] for start in range(0, len(names), at_once))
    with ExitStack() as stack:
        copies = [stack.enter_context(tempfile.TemporaryFile()) for _ in others]
        for group in range(metadata.num_row_groups):
            for copy, some in zip(copies, others, strict=True):
                copy.seek(0)  # writing over the last group is quicker than filling new pages
                with pa.ipc.new_stream(copy, pa.schema(map(schema.field, some))) as writer:
                    for batch in parquet.iter_batches(rows, [group], some, use_threads=False):
                        writer.write(batch)
                copy.seek(0)
            direct = parquet.iter_batches(rows, [group], first, use_threads=False)
            for batches in zip(direct, *map(pa.ipc.open_stream, copies), strict=True):
                yield [column for batch in batches for column in batch.columns]
