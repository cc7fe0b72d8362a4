"""A Parquet file, a block of rows at a time."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.parquet

from stream_outliers.errors import UserError
from stream_outliers.formats.source import Source
from stream_outliers.formats.tables import WIDE_ROWS, Piece, distinct

_BLOCK_CELLS = 2**19
# A column that is being read holds a page and a dictionary, of up to 1 MiB each as a rule.
_OPEN_COLUMN_BYTES, _OPEN_BYTES = 2**21, 2**26


def read_parquet(source: Source) -> Iterator[Piece]:
    with source.rest() as file:
        try:
            parquet = pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=2**16)
            names, done = distinct(parquet.schema_arrow.names), 0
            for columns in _blocks(parquet):
                table = pa.table(columns, names)
                table.validate(full=True)
                done += len(table)
                source.share_read = done / max(done, parquet.metadata.num_rows, 1)
                yield Piece(table)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise UserError(
                f"{source.name} cannot be read; is it a damaged or incomplete Parquet file? {error}"
            ) from None


def _blocks(parquet: pyarrow.parquet.ParquetFile) -> Iterator[list[pa.Array]]:
    schema, metadata = parquet.schema_arrow, parquet.metadata
    names = schema.names
    rows = max(WIDE_ROWS, _BLOCK_CELLS // max(1, len(names)))
    largest = max((metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups)), default=0)
    at_once = 1 + _OPEN_BYTES // min(_OPEN_COLUMN_BYTES, 1 + largest // max(1, len(names)))
    if len(names) <= 2 * at_once or len(set(names)) < len(names):
        yield from (batch.columns for batch in parquet.iter_batches(rows, use_threads=False))
        return
    # Too many columns to have open together: copy a few at a time to temporary files, and read those side by side.
    for group in range(metadata.num_row_groups):
        with ExitStack() as stack:
            copies = []
            for start in range(0, len(names), at_once):
                copy, some = stack.enter_context(tempfile.TemporaryFile()), names[start : start + at_once]
                with pa.ipc.new_stream(copy, pa.schema(map(schema.field, some))) as writer:
                    for batch in parquet.iter_batches(rows, [group], some, use_threads=False):
                        writer.write(batch)
                copy.seek(0)
                copies.append(pa.ipc.open_stream(copy))
            for batches in zip(*copies, strict=True):
                yield [column for batch in batches for column in batch.columns]
