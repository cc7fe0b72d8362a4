"""Any file that `scan` and `send` take, as records. Its kind is told from its first bytes and its name."""

import logging
import re
from collections.abc import Iterator
from typing import cast

import msgspec
import numpy as np
from msgspec.structs import replace

from stream_outliers.errors import UserError
from stream_outliers.features.records import Produced, Reject
from stream_outliers.formats.choice import make_decoder
from stream_outliers.formats.columns import no_such_column
from stream_outliers.formats.decoder import quoted
from stream_outliers.formats.json_vectors import JsonDecoder
from stream_outliers.formats.messages import Messages
from stream_outliers.formats.npy import read_npy
from stream_outliers.formats.parquet import read_parquet, spread_lists
from stream_outliers.formats.settings import InputSettings, Limits
from stream_outliers.formats.source import Source, count_lines
from stream_outliers.formats.table_vectors import TableVectors
from stream_outliers.formats.tables import Piece, read_csv

log = logging.getLogger(__name__)

_OPEN_DOCUMENT = re.compile(rb"\s*[\[{] *\n\s*[\[{\"]")
_FOREIGN = {
    b"PK\x03\x04": "a zip file or a spreadsheet; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "a spreadsheet; save it as CSV",
    b"BZh91AY&SY": "packed with bzip2; pipe it through `bzcat`, and give `-` as the file",
    b"\xfd7zXZ\0": "packed with xz; pipe it through `xzcat`, and give `-` as the file",
    b"\x28\xb5\x2f\xfd": "packed with zstd; pipe it through `zstdcat`, and give `-` as the file",
    b"ARROW1\0\0": "an Arrow or Feather file; save it as Parquet",
    b"\xff\xfe": "UTF-16 text; save it as UTF-8",
    b"\xfe\xff": "UTF-16 text; save it as UTF-8",
}


class FileReader:
    """Reads files one after another as one log. Offsets count the rows of tables and the lines of other text.

    `must_ignore` are the columns named on the command line: one that a table lacks is a typing error.
    """

    def __init__(
        self, settings: InputSettings, limits: Limits, label: str | None = None, must_ignore: tuple[str, ...] = ()
    ) -> None:
        if settings.group_by_message_key:
            raise UserError("a file has no message keys; name the column that holds the key with input.group_by")
        self._settings, self._limits, self._label, self._must_ignore = settings, limits, label, must_ignore
        # float32 has no lines, so the text that stands for such a stream is JSON.
        as_json = settings.format == "float32"
        self._decoder = (
            JsonDecoder(settings, limits, label=label) if as_json else make_decoder(settings, limits, label=label)
        )
        self.first_offset = self._offset = 0  # of the file being read

    def read(self, source: Source) -> Iterator[Produced]:
        self.first_offset = self._offset
        for start, what in _FOREIGN.items():
            if source.head.startswith(start):
                raise UserError(f"{source.name} is {what}")
        if not self._settings.plain:
            own = self._decoder.read_file(source)
            return self._lines(source) if own is None else self._numbered(own)
        pieces = self._pieces(source)
        return self._vector_lines(source) if pieces is None else self._numbered(self._table(source, pieces))

    def _numbered(self, batches: Iterator[Produced]) -> Iterator[Produced]:
        """Offsets go on from those of the file before."""
        first = self.first_offset
        for produced in batches:
            produced.rejects = [replace(reject, offset=reject.offset + first) for reject in produced.rejects]
            produced.notes = [replace(note, offset=note.offset + first) for note in produced.notes]
            for records in produced.runs:
                records.offsets = records.offsets + first
                self._offset = int(records.offsets[-1]) + 1
            yield produced

    def _pieces(self, source: Source) -> Iterator[Piece] | None:
        """The file as a table, or None if each of its lines is a message."""
        if source.head.startswith(b"PAR1"):
            return spread_lists(source.name, read_parquet(source), self._settings.ignore, self._limits.features)
        if source.head.startswith(b"\x93NUMPY"):
            return read_npy(source, self._limits.features + len(self._settings.ignore) + 1)
        name = source.name.lower().removesuffix(".gz")
        like_json = source.head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"["))
        if name.endswith((".jsonl", ".ndjson", ".json")) or (like_json and not name.endswith((".csv", ".tsv"))):
            return None
        return read_csv(source)

    def _table(self, source: Source, pieces: Iterator[Piece]) -> Iterator[Produced]:
        table = TableVectors(source.name, pieces, self._settings, self._limits, self._label)
        for name in self._must_ignore:
            if name not in table.names:
                raise UserError(no_such_column(source.name, name, "--ignore", table.names))
        for records in table:
            yield Produced([records])

    def _vector_lines(self, source: Source) -> Iterator[Produced]:
        """Any line may lack any field, so a mistyped name shows only at the end."""
        untimed, rows = bool(self._settings.time_field), 0
        for produced in self._lines(source, self._must_ignore):
            untimed = untimed and all(np.isnan(run.times).all() for run in produced.runs)
            rows += sum(map(len, produced.runs))
            yield produced
        if untimed and rows:
            raise UserError(f"{source.name} has no field {quoted(self._settings.time_field)} for input.time_field")

    def _lines(self, source: Source, unmet: tuple[str, ...] = ()) -> Iterator[Produced]:
        most, labelled = self._limits.message_bytes, self._label is None
        for block in source.blocks(self._decoder.block_bytes):
            unmet = tuple(name for name in unmet if name.isascii() and msgspec.json.encode(name) not in block)
            if self._offset == self.first_offset and _OPEN_DOCUMENT.match(block):
                mend = "put one record on each line, as `jq -c '.[]'` does"
                raise UserError(f"{source.name} is one JSON document spread over lines; {mend}")
            offsets = self._offset + np.arange(count_lines(block))
            self._offset += len(offsets)
            if len(block) <= most and (quick := self._decoder.decode_lines(block, offsets)):
                yield quick
                continue
            lines = list(map(bytes.strip, block.removesuffix(b"\n").split(b"\n")))
            sizes = np.array(list(map(len, lines)))
            messages = Messages(source.name, 0, offsets, np.full(len(lines), -1), [], cast(list[bytes | None], lines))
            produced = self._decoder.decode(messages.take(np.flatnonzero((sizes > 0) & (sizes <= most))))
            detail = f"the line is longer than limits.message_bytes = {most}"
            produced.rejects += [Reject(offset, "too_large", detail) for offset in offsets[sizes > most].tolist()]
            labelled = labelled or any(
                run.labels is not None and np.isfinite(run.labels).any() for run in produced.runs
            )
            yield produced
        for name in unmet:
            log.warning("%s has no field %s for --ignore", source.name, quoted(name))
        if not labelled:
            raise UserError(f"{source.name} has no field {quoted(self._label)} for --label")
