"""Events on standard output: a table for a terminal, JSON Lines for anything else."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from stream_outliers.cli.logs import printable
from stream_outliers.formats.events import Culprit, EpisodeEvent, Event, VectorEvent, encode_lines
from stream_outliers.web.episodes import at_fault
from stream_outliers.web.render import number

if TYPE_CHECKING:
    from rich.console import Console

_FEATURES_SHOWN = 3


class Display:
    def __init__(self, *, as_json: bool = False) -> None:
        self._table = sys.stdout.isatty() and not as_json
        self._console: Console | None = None
        self._header: Callable[[str, str, str, str], str] | None = None

    def show(self, events: list[Event]) -> None:
        if not events:
            return
        if self._table:
            self._print(events)
        else:
            sys.stdout.buffer.write(encode_lines(events))
            sys.stdout.buffer.flush()

    @contextmanager
    def progress(self, name: str) -> Iterator[Callable[[float | None, int], None]]:
        """Yields a function to call with the share done, if known, and the rows so far."""
        if not sys.stderr.isatty() or (sys.stdout.isatty() and not self._table):
            yield lambda share, rows: None
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

        text = TextColumn("{task.description}", markup=False), TextColumn("{task.fields[rows]:,} rows")
        columns = text[0], BarColumn(), TaskProgressColumn(), text[1], TimeRemainingColumn()
        console = self._terminal() if self._table else Console(stderr=True)
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(printable(name), total=None, rows=0)
            yield lambda share, rows: bar.update(task, total=None if share is None else 1, completed=share, rows=rows)

    def _terminal(self) -> "Console":
        from rich.console import Console

        self._console = self._console or Console(highlight=False)
        return self._console

    def _print(self, events: list[Event]) -> None:
        from rich.text import Text

        lines = Text()
        if self._header is None:
            self._header = _columns(timed=events[0].time is not None, keyed=any(event.key for event in events))
            lines.append(self._header("row", "time (UTC)", "key", "score") + "features: observed (expected)\n", "bold")
        for event in events:
            row, score, words, style = _cells(event)
            time = f"{event.time:%Y-%m-%d %H:%M:%S}" if event.time else ""
            lines.append(printable(self._header(str(row), time, event.key, score) + words) + "\n", style)
        self._terminal().print(lines, end="", soft_wrap=True)


def _columns(*, timed: bool, keyed: bool) -> Callable[[str, str, str, str], str]:
    def start(row: str, time: str, key: str, score: str) -> str:
        return f"{row:>9}  " + (f"{time:<19}  " if timed else "") + (f"{key:<14}  " if keyed else "") + f"{score:>8}  "

    return start


def _cells(event: Event) -> tuple[int, str, str, str]:
    if isinstance(event, VectorEvent):
        return event.row, number(event.score), _features(event.features), "" if event.outlier else "dim"
    if not isinstance(event, EpisodeEvent):
        return event.row, "", f"{event.kind.replace('_', ' ')}: {event.message}", "cyan"
    if event.state == "open":
        words = f"EPISODE from row {event.start_row}: {_features(event.features)}"
        return event.end_row, number(event.peak), words, "bold red"
    words = f"episode over ({event.reason}): {event.count} flags in rows {event.start_row} to {event.end_row}"
    return event.end_row, number(event.peak), words, "green"


def _features(features: list[Culprit]) -> str:
    shown = at_fault(features)[:_FEATURES_SHOWN]
    return ", ".join(f"{part.feature} {number(part.observed)} ({number(part.expected)})" for part in shown)
