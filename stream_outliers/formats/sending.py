"""A file as messages that the daemon scores exactly as `scan` scores the file."""

import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from stream_outliers.errors import UserError
from stream_outliers.features.records import Records
from stream_outliers.formats.choice import make_decoder
from stream_outliers.formats.files import FileReader
from stream_outliers.formats.settings import InputSettings, Limits
from stream_outliers.formats.source import open_source
from stream_outliers.formats.times import TIME_NAMES

log = logging.getLogger(__name__)


def file_messages(
    path: str | Path, settings: InputSettings, ignore: Sequence[str] = (), limits: Limits | None = None
) -> Iterator[list[bytes]]:
    """A message for each row, in order. Lines that `scan` would skip are skipped, with a warning."""
    reading = msgspec.structs.replace(settings, ignore=(*settings.ignore, *ignore))
    rows, limits = 0, limits or Limits()
    with open_source(path) as source:
        if not settings.plain:
            yield from make_decoder(settings, limits).file_messages(source)
            return
        for produced in FileReader(reading, limits, must_ignore=tuple(ignore)).read(source):
            for reject in produced.rejects:
                log.warning("%s, line %d is not sent: %s", source.name, reject.offset + 1, reject.detail)
            for note in produced.notes:
                log.info("%s: %s", source.name, note.message)
            for records in produced.runs:
                rows += len(records)
                yield encode_vectors(records, settings)
    if not rows:
        raise UserError(f"{source.name} holds no rows")


def encode_vectors(records: Records, settings: InputSettings) -> list[bytes]:
    """JSON keeps every digit of a float64, and a missing value is sent as null, so the columns keep their order."""
    assert records.values is not None
    if settings.format == "float32":
        return [row.tobytes() for row in records.values.astype("<f4")]
    rows: list[Any] = records.values.tolist()
    if records.names is not None:
        rows = [dict(zip(records.names, row, strict=True)) for row in rows]
        for name, column in _other_fields(records, settings).items():
            for row, value in zip(rows, column, strict=True):
                row[name] = value
    infinite = np.isinf(records.values).any(axis=1).tolist()
    # msgspec would write an infinity as null.
    return [
        json.dumps(row).encode() if wild else msgspec.json.encode(row) for row, wild in zip(rows, infinite, strict=True)
    ]


def _other_fields(records: Records, settings: InputSettings) -> dict[str, list[Any]]:
    fields: dict[str, list[Any]] = {}
    if settings.group_by is not None and records.keys is not None:
        fields[settings.group_by] = records.keys.to_pylist()
    # Even with no times, the field keeps a feature such as `time` from being taken for them.
    mistakable = any(name.lower() in TIME_NAMES for name in records.names or ())
    if settings.time_field != "" and (mistakable or not np.isnan(records.times).all()):
        free = next(name for name in TIME_NAMES if name not in (records.names or ()))
        fields[settings.time_field or free] = np.where(np.isnan(records.times), None, records.times).tolist()  # type: ignore[call-overload]
    return fields
