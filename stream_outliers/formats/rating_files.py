"""Ratings in a file that is a table: CSV, TSV, Parquet, or MovieLens's `u.data` and `ratings.dat`."""

import logging
import re
from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from stream_outliers.errors import UserError
from stream_outliers.features.records import Records
from stream_outliers.formats.columns import decimal_mark, like_day_numbers, time_pattern
from stream_outliers.formats.decoder import Refusal, quoted
from stream_outliers.formats.parquet import read_parquet
from stream_outliers.formats.rating_table import describe, missing, rating_records, roles_of
from stream_outliers.formats.settings import InputSettings, Limits
from stream_outliers.formats.source import BLOCK_BYTES, Source
from stream_outliers.formats.table_vectors import tidied
from stream_outliers.formats.tables import Piece, read_csv
from stream_outliers.formats.times import EARLIEST_EPOCH

log = logging.getLogger(__name__)

_DOUBLE_COLONS = re.compile(rb"\s*[^\n,;\t:]+::")


class _Tabbed(Source):
    """The same file with a tab for each `::`, if that is its delimiter."""

    def __init__(self, source: Source) -> None:
        self.name, self._source = source.name, source

    def blocks(self, size: int = BLOCK_BYTES) -> Iterator[bytes]:
        blocks = self._source.blocks(size)
        first = next(blocks, b"")
        colons = _DOUBLE_COLONS.match(first) and first.strip().partition(b"\n")[0].count(b"::") > 1
        return (block.replace(b"::", b"\t") if colons else block for block in chain([first], blocks))


def read_ratings(source: Source, settings: InputSettings, limits: Limits, label: str | None) -> Iterator[Records]:
    """Offsets count the rows from 0. A cell that cannot be read stops the file."""
    # NA and null may be ids.
    whole = read_parquet(source) if source.head.startswith(b"PAR1") else read_csv(_Tabbed(source), missing=("",))
    first, roles = 0, None
    for piece in filter(lambda piece: len(piece.table), map(tidied, whole)):
        if roles is None:
            roles = _roles(source.name, piece, settings, label)
            settings = _conventions(source.name, piece, roles, settings)
        columns = {role: piece.table[name] for role, name in roles.items()}
        columns |= {role: _whole(columns[role]) for role in ("user", "item")}
        try:
            records, faults = rating_records(columns, first + np.arange(len(piece.table)), settings, limits)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise UserError(f"{source.name} has a column that holds neither numbers nor text: {error}") from None
        if faults:
            row = min(faults)
            _, role, problem = faults[row]
            place = f"{source.name}, data row {first + row + 1}, column {quoted(roles[role])}"
            raise UserError(f"{place}: {describe(columns[role], row)} {problem}")
        if not first and not settings.time_field and like_day_numbers(records.times):
            name = quoted(roles["time"])
            mend = f"give it a date format, or --time {name} if they are seconds, or --ignore {name}"
            raise UserError(f"{source.name}: the column {name} holds a spreadsheet's day numbers; {mend}")
        first += len(records)
        yield records
    if not first:
        raise UserError(f"{source.name} holds no rows")


def _whole(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """pandas saves the id 17 as 17.0 once its column has had a gap."""
    if ids.type != pa.string() or not pc.any(pc.ends_with(ids, ".0")).as_py():
        return ids
    return pc.replace_substring_regex(ids, r"^(\d+)\.0$", r"\1")


def _roles(file: str, piece: Piece, settings: InputSettings, label: str | None) -> dict[str, str]:
    names, fields = piece.table.column_names, settings.ratings
    given = {"rating": fields.rating, "action": fields.action, "time": settings.time_field, "label": label}
    try:
        if piece.named or fields.user in names:
            roles = roles_of(names, settings, label)
        else:
            roles = _by_position(file, piece, [name for name in names if name not in (*settings.ignore, label)])
            roles = {role: name for role, name in roles.items() if given.get(role) != ""}
            roles |= {role: name for role, name in given.items() if name and name in names}
        for role, name in given.items():
            if name and role not in roles:
                raise missing(role, name, names)
        others = [name for name in names if name not in (*roles.values(), *settings.ignore)]
        if "rating" not in roles and fields.rating is None and any(piece.table[n].drop_null() for n in others):
            problem = missing("rating", None, names).detail
            raise UserError(f'{file}: {problem}; if its rows are likes, set that to ""')
    except Refusal as refusal:
        raise UserError(f"{file}: {refusal.detail}") from None
    parts = [f"{role} from {'' if piece.named else 'column '}{name}" for role, name in roles.items()]
    log.info("%s: %s%s", file, ", ".join(parts), "" if "rating" in roles else "; each row is a like")
    return roles


def _by_position(file: str, piece: Piece, names: list[str]) -> dict[str, str]:
    names = [name for name in names if piece.table[name].drop_null()]
    if not 2 <= len(names) <= 4:
        raise UserError(f"{file} has no header, and {len(names)} columns; add one, or give user, item, rating, time")
    if len(names) == 3:
        third = piece.table[names[2]].drop_null()[0].as_py()
        if re.search(r"\d[-/:]\d", third) or (third.isdecimal() and int(third[:20]) >= EARLIEST_EPOCH):
            return dict(zip(("user", "item", "time"), names, strict=True))
    return dict(zip(("user", "item", "rating", "time"), names, strict=False))


def _conventions(file: str, piece: Piece, roles: dict[str, str], settings: InputSettings) -> InputSettings:
    """The decimal mark and the way that dates are written, from the first rows."""
    numeric = {role: piece.table[name] for role, name in roles.items() if role in ("rating", "time")}
    decimal, pattern = settings.decimal or decimal_mark(file, numeric, piece.delimiter), settings.time_format
    if "time" in numeric and pattern is None:
        pattern = time_pattern(file, roles["time"], numeric["time"], decimal)
    return replace(settings, decimal=decimal, time_format=pattern)
