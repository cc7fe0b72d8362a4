"""Finds the table in a text file as people save it: its delimiter, its header, and what stands above that."""

import csv
import re
from collections import Counter
from dataclasses import dataclass

from stream_outliers.errors import UserError
from stream_outliers.formats.numbers import MISSING, looks_numeric

_DELIMITERS = ("\t", ";", "|", ",", " ")  # in order of preference: a comma may be a decimal mark
_SAMPLE_LINES, _SAMPLE_BYTES = 200, 2**18
_NAMES_THE_DELIMITER = re.compile(r'"?sep=(.)"?', re.IGNORECASE)
_DATE = re.compile(r"\d{1,4}[-/.:]\d{1,2}[-/.:]\d{1,4}")


@dataclass(frozen=True)
class Layout:
    """`names` is None without a header. The rows start after `skip` lines."""

    delimiter: str
    width: int
    names: list[str] | None
    skip: int


def find_layout(name: str, block: bytes) -> Layout:
    try:
        count = min(_SAMPLE_LINES, 20 + block.count(b"\n", 0, _SAMPLE_BYTES))
        lines = [line.decode() + "\n" for line in block.split(b"\n", count)[:count]]
    except UnicodeDecodeError:
        raise not_text(name) from None
    if "\0" in lines[0]:
        raise not_text(name)
    stated = _NAMES_THE_DELIMITER.fullmatch(lines[0].strip(" \n"))
    splits = {mark: _split(lines, mark) for mark in ([stated[1]] if stated else _DELIMITERS)}
    delimiter = max(splits, key=lambda mark: _fit(splits[mark], mark))
    rows = splits[delimiter][bool(stated) :]
    if not rows:
        raise UserError(f"{name} holds no rows")
    width = _usual_width(rows)
    # Titles and notes stand above the table: they are narrower, or fill few of its cells.
    top = _top(rows, width)
    start, end, cells = rows[top]
    below = [row for _, _, row in rows[top + 1 :] if len(row) == len(cells)]
    if _is_header(cells, below):
        if len(below) > 1 and not any(map(_is_value, below[0])) and _heads_values(below[0], below[1:]):
            # A second row of words holds units, or else the first one names groups of columns.
            end = next(row[1] for row in rows[top + 1 :] if row[2] is below[0])
            if len(set(cells)) < len(cells):
                cells = [f"{group} {own}" for group, own in zip(cells, below[0], strict=True)]
        return Layout(delimiter, len(cells), [" ".join(cell.split()) for cell in cells], end)
    above = rows[top - 1][2] if top else []
    if len(above) == width - 1 > 1 and all(above):
        # Either each row ends with a delimiter, or it starts with a row name, as R writes it.
        return Layout(
            delimiter, width, ["", *above] if any(row[-1] for row in [cells, *below]) else [*above, ""], start
        )
    if len(above) > max(1, width // 2) and all(above) and len(above) != width:
        raise UserError(f"{name}, line {start}: the header has {len(above)} cells, and the rows have {width}")
    return Layout(delimiter, len(cells), _commented_header(lines[:start], delimiter, width), start)


def not_text(name: str) -> UserError:
    return UserError(f"{name} is not UTF-8 text; save it as CSV in UTF-8")


Row = tuple[int, int, list[str]]  # the lines before it, the lines up to its end, its cells


def _split(lines: list[str], delimiter: str) -> list[Row]:
    if delimiter == " ":
        lines = [line.strip() + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows: list[Row] = []
    start = 0
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells) and not _is_comment(cells):
                rows.append((start, reader.line_num, cells))
            start = reader.line_num
    except csv.Error:
        return rows
    return rows


def _is_comment(cells: list[str]) -> bool:
    """Not a header whose first column is `#`, nor a row that starts with `#N/A` or `#12`."""
    return cells[0].startswith("# ") or (cells[0].startswith("#") and not any(cells[1:]))


def _usual_width(rows: list[Row]) -> int:
    counts = Counter(len(cells) for _, _, cells in rows)
    return max(counts, key=lambda width: (counts[width], width))


def _fit(rows: list[Row], delimiter: str) -> tuple[bool, int]:
    """A delimiter fits if it cuts most rows alike, into numbers. The one that serves most rows wins."""
    width = _usual_width(rows) if rows else 0
    alike = [cells for _, _, cells in rows if len(cells) == width]
    numbers = any(looks_numeric(cell) for cells in alike[-20:] for cell in cells)
    if width < 2 or not numbers:
        return False, delimiter == ","
    return True, len(alike) if delimiter != " " else 0


def _top(rows: list[Row], width: int) -> int:
    filled = max(sum(map(bool, cells)) for _, _, cells in rows if len(cells) == width)
    for index, (_, _, cells) in enumerate(rows):
        used = list(filter(None, cells))
        sparse_text = len(used) <= max(1, filled // 2) < filled and not all(map(_is_value, used))
        if len(cells) >= width and not sparse_text:
            return index
    return 0


def _is_value(cell: str) -> bool:
    return looks_numeric(cell) or bool(_DATE.match(cell))


def _is_header(cells: list[str], below: list[list[str]]) -> bool:
    """It has words where the rows have values, or counts the columns as pandas does."""
    numbered = cells[1:] if cells[0] == "" else cells
    if len(numbered) > 1 and numbered == [str(column) for column in range(len(numbered))]:
        return True
    return all(map(_is_word, cells)) or _heads_values(cells, below)


def _is_word(cell: str) -> bool:
    return cell not in MISSING and not _is_value(cell)


def _heads_values(cells: list[str], below: list[list[str]]) -> bool:
    words = [column for column, cell in enumerate(cells) if _is_word(cell)]
    return any(_is_value(row[column]) for row in below[:20] for column in words)


def _commented_header(above: list[str], delimiter: str, width: int) -> list[str] | None:
    """As numpy's `savetxt` writes one."""
    rows = _split([above[-1].removeprefix("#")], delimiter) if above and above[-1].startswith("#") else []
    return rows[0][2] if rows and len(rows[0][2]) == width > 1 else None
