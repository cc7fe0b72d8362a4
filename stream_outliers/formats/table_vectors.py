"""The rows of a table as vectors. A cell that cannot be read stops the file, with its row, column and mend."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_outliers.errors import UserError
from stream_outliers.features.records import Floats, Records
from stream_outliers.formats.columns import Columns, choose_columns, joined
from stream_outliers.formats.decoder import Refusal, quoted
from stream_outliers.formats.labels import read_label
from stream_outliers.formats.numbers import MISSING, looks_numeric, read_numbers, read_plain
from stream_outliers.formats.settings import InputSettings, Limits
from stream_outliers.formats.tables import Piece, without_empty_rows
from stream_outliers.formats.time_columns import read_clock, read_times

log = logging.getLogger(__name__)

_FLOATS = {pa.float64(), pa.float32()}
_LIKE_A_LABEL = re.compile(r"labels?|(is_?)?(anomaly|outlier)|ground_?truth", re.IGNORECASE)


class TableVectors:
    """Iterate over it for the records. Their offsets count the table's rows from 0."""

    def __init__(
        self, file: str, pieces: Iterator[Piece], settings: InputSettings, limits: Limits, label: str | None
    ) -> None:
        self._file, self._settings, self._limits, self._label = file, settings, limits, label
        tidy = (tidied(piece) for piece in pieces)
        first = next((piece for piece in tidy if len(piece.table)), None)
        if first is None:
            raise UserError(f"{file} holds no rows")
        self.names: list[str] = first.table.column_names
        self._pieces, self._named, self._row = chain([first], tidy), first.named, 0
        self._columns = choose_columns(file, first, settings, limits, label)
        self._schema, self._types = pa.schema([]), set[pa.DataType]()
        self._untidy: set[str] = set()

    def __iter__(self) -> Iterator[Records]:
        _tell(self._file, self._columns, self._named)
        for piece in self._pieces:
            if rows := len(piece.table):
                records = self._records(piece.table)
                steps = np.diff(records.times) if not self._row else np.zeros(0)
                if (steps < 0).sum() > 2 * (steps > 0).sum() + 1:
                    log.warning("%s runs from newest to oldest, and is judged in that order; reverse it", self._file)
                yield records
                self._row += rows
                if piece.delimiter is not None and not piece.as_floats and self._columns.decimal == ".":
                    piece.as_floats.update(self._plain_columns())

    def _plain_columns(self) -> Iterator[str]:
        """Not one whose name is a number too, or a repeated header would pass for a row."""
        for name in set(self._columns.features) - self._columns.unseen - self._untidy:
            if not (self._named and (looks_numeric(name) or name in MISSING)):
                yield name

    def _records(self, table: pa.Table) -> Records:
        columns, rows = self._columns, len(table)
        records = Records(np.arange(self._row, self._row + rows), np.zeros(rows, np.int64), np.full(rows, np.nan))
        records.values = self._values(table)
        records.names = tuple(columns.features)
        if columns.time is not None:
            records.times, wrong = read_times(table[columns.time], columns.time_format, columns.decimal)
            self._refuse(table, columns.time, wrong, "is not a time like those above it; mend it, or set --time-format")
        if columns.clock is not None:
            seconds, wrong = read_clock(table[columns.clock])
            self._refuse(table, columns.clock, wrong, "is not a time of day; mend it, or --ignore the column")
            records.times = records.times + seconds
        if (name := self._settings.group_by) is not None:
            keys = pc.utf8_trim_whitespace(self._text(table, name)).fill_null("")
            sizes = np.asarray(pc.binary_length(keys))
            self._refuse(table, name, sizes == 0, "is no key; every row needs one")
            self._refuse(table, name, sizes > self._limits.name_length, "is longer than limits.name_length")
            records.keys = keys
        if self._label is not None:
            labels = self._text(table, self._label).fill_null("").dictionary_encode()
            try:
                meanings = np.array([read_label(label) for label in labels.dictionary.to_pylist()])
            except Refusal as refusal:
                raise UserError(f"{self._file}, column {quoted(self._label)}: {refusal.detail}") from None
            records.labels = meanings[labels.indices.to_numpy()]
        return records

    def _values(self, table: pa.Table) -> Floats:
        features, decimal = self._columns.features, self._columns.decimal
        chosen = table.select(features)
        if not chosen.schema.equals(self._schema):
            self._schema, self._types = chosen.schema, set(chosen.schema.types)
        if not self._columns.unseen and pa.string() not in self._types:
            if not self._types <= _FLOATS:
                chosen = pa.table([column.cast(pa.float64(), safe=False) for column in chosen.columns], features)
            (batch,) = chosen.combine_chunks().to_batches()
            return np.asarray(batch.to_tensor(null_to_nan=True), np.float64)
        cells = chosen.columns
        by_column = np.empty((len(features), len(table)))
        texts = [i for i, column in enumerate(cells) if column.type == pa.string() and features[i] not in self._untidy]
        plain = read_plain(joined([cells[i] for i in texts]), decimal)
        if plain is not None:
            by_column[texts] = plain.reshape(len(texts), len(table))
        for index in sorted(set(range(len(features))) - set(texts if plain is not None else ())):
            by_column[index] = self._column(table, features[index], cells[index])
        for name in list(self._columns.unseen):
            if not np.isnan(by_column[features.index(name)]).all():
                self._columns.unseen.remove(name)
        # A column that was empty so far may have turned out to be text.
        kept = [index for index, name in enumerate(features) if name not in self._columns.left_out]
        self._columns.features = [features[index] for index in kept]
        return np.ascontiguousarray((by_column if len(kept) == len(features) else by_column[kept]).T)

    def _column(self, table: pa.Table, name: str, cells: pa.ChunkedArray) -> Floats:
        if cells.type != pa.string():
            return np.asarray(cells.cast(pa.float64(), safe=False))
        if name not in self._untidy and (plain := read_plain(cells, self._columns.decimal)) is not None:
            return plain
        self._untidy.add(name)
        numbers, wrong = read_numbers(cells, self._columns.decimal)
        if name in self._columns.unseen and wrong.any() and np.isnan(numbers).all():
            self._columns.left_out[name] = "text"
            self._columns.unseen.remove(name)
            log.info("%s: left out %s (text)", self._file, name)
        else:
            self._refuse(table, name, wrong, "is not a number; mend or empty the cell, or --ignore the column")
        return numbers

    def _text(self, table: pa.Table, name: str) -> pa.Array:
        try:
            return table[name].cast(pa.string()).combine_chunks()
        except pa.ArrowException:
            raise UserError(f"{self._file}: the column {quoted(name)} is of type {table[name].type}") from None

    def _refuse(self, table: pa.Table, name: str, wrong: np.ndarray, problem: str) -> None:
        if wrong.any():
            row = int(wrong.argmax())
            cell = self._text(table.slice(row, 1), name)[0].as_py() or ""
            place = f"{self._file}, data row {self._row + row + 1}, column {quoted(name)}"
            raise UserError(f"{place}: {quoted(cell)} {problem}")


def tidied(piece: Piece) -> Piece:
    if piece.delimiter is None:
        return piece
    table = without_empty_rows(piece.table)
    last = table.column_names[-2:]
    if piece.named and all(table[name].type == pa.string() for name in last):  # joined files repeat their header
        repeats = [pc.equal(table[name], name).fill_null(False) for name in last]
        if pc.any(repeated := pc.and_(repeats[0], repeats[-1])).as_py():
            table = table.filter(pc.invert(repeated))
    return replace(piece, table=table)


def _tell(file: str, columns: Columns, named: bool) -> None:
    by_reason = defaultdict(list)
    for name, reason in columns.left_out.items():
        by_reason[reason].append(name)
    count = len(columns.features) - len(columns.unseen)
    parts = [f"{count} feature{'s' * (count != 1)}"]
    parts += [f"{len(columns.unseen)} more empty so far"] if columns.unseen else []
    parts += [] if named else ["no header, so columns are numbered from 0"]
    parts += [] if columns.time is None else [f"times from {' and '.join(filter(None, [columns.time, columns.clock]))}"]
    parts += [f"left out {', '.join(names)} ({reason})" for reason, names in by_reason.items()]
    log.info("%s: %s", file, "; ".join(parts))
    for name in filter(_LIKE_A_LABEL.fullmatch, columns.features):
        log.warning(
            "%s: %s is read as a feature; if it is the truth, give it to --label or --ignore", file, quoted(name)
        )
