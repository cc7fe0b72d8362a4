"""A .npy file, a block of rows at a time."""

import io
import tokenize
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_outliers.detector.inputs import positions
from stream_outliers.errors import UserError
from stream_outliers.formats.source import BLOCK_BYTES, Source
from stream_outliers.formats.tables import WIDE_ROWS, Piece


def read_npy(source: Source, most_columns: int) -> Iterator[Piece]:
    try:
        shape, by_column, dtype = _header(source.stream)
        if dtype.hasobject or dtype.kind == "c" or not 1 <= len(shape) <= (1 if dtype.names else 2) or min(shape) < 0:
            raise UserError(f"{source.name} holds {dtype} of shape {shape}; it must hold numbers, a vector in each row")
        rows, width = shape[0], shape[1] if shape[1:] else 1
        if not 0 < width <= most_columns:
            raise UserError(f"{source.name} has {width} columns; it needs from 1 to limits.features")
        step = max(WIDE_ROWS, BLOCK_BYTES // (width * dtype.itemsize))
        for block in (_by_column if by_column else _by_row)(source, rows, width, dtype, step):
            block = block.astype(dtype.newbyteorder("="))
            columns = [block[name][:, 0] for name in dtype.names] if dtype.names else list(block.T)
            yield Piece(pa.table(columns, list(dtype.names or positions(width))), named=bool(dtype.names))
    except UserError:
        raise
    except (ValueError, TypeError, SyntaxError, ZeroDivisionError, tokenize.TokenError, pa.ArrowException) as error:
        raise UserError(f"{source.name} is a damaged or incomplete .npy file: {error}") from None


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    version = np.lib.format.read_magic(file)
    return (np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0)(file)


def _by_row(source: Source, rows: int, width: int, dtype: np.dtype[Any], step: int) -> Iterator[NDArray[Any]]:
    for start in range(0, rows, step):
        count = min(step, rows - start)
        yield np.frombuffer(source.stream.read(count * width * dtype.itemsize), dtype).reshape(count, width)


def _by_column(source: Source, rows: int, width: int, dtype: np.dtype[Any], step: int) -> Iterator[NDArray[Any]]:
    """As `np.save` writes the values of a data frame."""
    with source.rest() as file:
        origin = file.tell()
        for start in range(0, rows, step):
            count, columns = min(step, rows - start), io.BytesIO()
            for column in range(width):
                file.seek(origin + (column * rows + start) * dtype.itemsize)
                columns.write(file.read(count * dtype.itemsize))
            source.share_read = (start + count) / rows
            yield np.frombuffer(columns.getbuffer(), dtype).reshape(width, count).T
