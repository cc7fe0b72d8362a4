"""Event-time windows: which window each record belongs to, and when each closes. What they hold is up to the stage.

Window `w` is the time from `w * seconds` up to `(w + 1) * seconds`. It closes once every source partition that is
not idle has passed its end by `lateness_seconds`. Nothing here depends on how the log is cut into batches, except
that consecutive `Rows` may be split or joined.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import msgspec
import numpy as np
import pyarrow as pa

from stream_outliers.errors import UserError
from stream_outliers.features.present import Present, Sifted
from stream_outliers.features.records import Floats, Ints, Note, Produced, Records
from stream_outliers.features.window_settings import REACH, WindowSettings

_UNHEARD = -1  # stands for the partitions that have not spoken yet, until it goes idle
_LATE_NOTICE = 100  # late records, if they are also over a tenth of all


@dataclass(slots=True)
class Rows:
    """Records for open windows, in log order. Windows before `first_open` have closed."""

    table: pa.Table
    times: Floats
    windows: Ints
    first_open: int


@dataclass(slots=True)
class Closed:
    """A window that has records is over. `at` is one row: the place in the log where that became known."""

    window: int
    at: Records
    whole: bool  # false if the input ended, or time went back, before any record had passed its end


@dataclass(slots=True)
class Empty:
    """`count` windows from `first` are over and had no record. `before` empty ones came just before them."""

    first: int
    count: int
    before: int
    at: Records


Step = Rows | Closed | Empty


class WindowState(msgspec.Struct):
    seconds: float
    present: Present = msgspec.field(default_factory=Present)
    newest: float = -math.inf
    sources: dict[int, tuple[float, float]] = {}  # its newest time, and the newest of all when it was last heard
    first_open: int = -(2**62)
    occupied: list[int] = []
    last_closed: int | None = None
    reported: int = 0  # empty windows since `last_closed`
    strays: bytes = b""
    kept: int = 0
    late: int = 0
    told_late: bool = False


class Windows:
    """Give it records that have a `table`. Store `state()` with what the open windows hold."""

    def __init__(self, settings: WindowSettings, state: WindowState | None = None) -> None:
        self._settings, self._state = settings, state or WindowState(settings.seconds)
        if self._state.seconds != settings.seconds:
            raise UserError(
                f"windows.seconds was {self._state.seconds:g} when the stored models learned; "
                "change it back, or start afresh under a new kafka.group"
            )
        self._strays = pa.ipc.open_stream(self._state.strays).read_all() if self._state.strays else None

    @property
    def newest(self) -> float:
        """The latest time that is believed."""
        return self._state.newest

    def state(self) -> WindowState:
        sink = pa.BufferOutputStream()
        if self._strays is not None:
            with pa.ipc.new_stream(sink, self._strays.schema) as writer:
                writer.write_table(self._strays.combine_chunks())
        return msgspec.structs.replace(self._state, strays=sink.getvalue().to_pybytes())

    def push(self, records: Records, produced: Produced) -> Iterator[Step]:
        """Run it to its end. Counts, notes and the rejects of records with no time go into `produced`."""
        assert records.stamps is not None
        if (timeless := np.isnan(records.stamps)).any():
            produced.rejects += records.take(np.flatnonzero(timeless)).refuse("bad_time", "the record has no time")
            records = records.take(np.flatnonzero(~timeless))
        assert records.table is not None
        sources = np.full(len(records), _UNHEARD) if records.sources is None else records.sources
        table = records.table.append_column("_time", [records.stamps]).append_column("_source", [sources])
        yield from self._advance(table, records, produced, final=False)

    def idle(self, seconds: float, at: Records, produced: Produced) -> Iterator[Step]:
        """Nothing has come for `seconds`. A window reported empty now still takes records if a backlog comes later."""
        state, settings = self._state, self._settings
        if self._strays is not None and seconds >= settings.seconds + settings.lateness_seconds:
            yield from self._advance(self._strays[:0], at, produced, final=True)
        if math.isinf(seconds):
            yield from self._close_occupied(math.inf, at)
        elif math.isfinite(state.newest) and self._strays is None:
            state.present.silence = seconds
            stop = math.floor((state.newest + seconds - settings.lateness_seconds) / settings.seconds)
            yield from self._close_occupied(stop, at)
            yield from self._empty(stop, at)

    def _advance(self, table: pa.Table, records: Records, produced: Produced, *, final: bool) -> Iterator[Step]:
        records, held = replace(records, table=None), 0 if self._strays is None else len(self._strays)
        if held:
            table = pa.concat_tables([self._strays, table], promote_options="default")
        sifted = self._state.present.sift(table["_time"].to_numpy(), self._settings, final=final)
        self._strays = table[sifted.count :].combine_chunks() if sifted.count < len(table) else None
        sifted.decided_at = np.maximum(sifted.decided_at - held, 0)
        for start, stop in pairwise(sorted({0, *sifted.restarts, sifted.count})):
            if start in sifted.restarts:
                yield from self._restart(_row(records, max(sifted.restarts[start] - held, 0)), produced)
            yield from self._place(table[start:stop], sifted, slice(start, stop), records, produced)

    def _place(
        self, table: pa.Table, sifted: Sifted, part: slice, records: Records, produced: Produced
    ) -> Iterator[Step]:
        state, times, present = self._state, table["_time"].to_numpy(), sifted.present[part]
        windows = np.floor(times / state.seconds).astype(np.int64)
        marks = self._watermarks(np.where(sifted.ordinary[part], times, -np.inf), table["_source"].to_numpy())
        opens = np.maximum(np.floor(marks / state.seconds), state.first_open).astype(np.int64)
        wild = ~sifted.ordinary[part] & (np.abs(windows - present) > REACH)
        moves = np.flatnonzero(np.diff(opens, prepend=state.first_open)).tolist()
        counts = produced.counts = produced.counts or Counter()
        counts["wild_records"] += int(wild.sum())
        table = table.drop_columns(["_time", "_source"])
        for start, stop in pairwise(sorted({0, *moves, len(times)})):
            if opens[start] > state.first_open:
                at = _row(records, int(sifted.decided_at[part][start]))
                yield from self._close_occupied(int(opens[start]), at)
                yield from self._empty(int(opens[start]), at)
                state.first_open = int(opens[start])
                self._tell_if_late(at, produced)
            rows = start + np.flatnonzero((windows[start:stop] >= state.first_open) & ~wild[start:stop])
            late = stop - start - len(rows) - int(wild[start:stop].sum())
            counts["late_records"] += late
            state.late, state.kept = state.late + late, state.kept + len(rows)
            if len(rows):
                state.occupied = sorted({*state.occupied, *np.unique(windows[rows]).tolist()})
                kept = table[start:stop] if len(rows) == stop - start else table.take(rows)
                yield Rows(kept, times[rows], windows[rows], state.first_open)

    def _watermarks(self, times: Floats, sources: Ints) -> Floats:
        """After each record, the time before which no more are expected. Strays have the time -inf."""
        state, heard = self._state, np.isfinite(times)
        newest = np.maximum(np.maximum.accumulate(times), state.newest)
        if not heard.any():
            return np.full(len(times), -np.inf)
        slowest = newest.copy()
        if not state.sources:
            state.sources[_UNHEARD] = (-math.inf, -math.inf)
            heard_first = np.arange(len(times)) == heard.argmax()
        else:
            heard_first = np.zeros(len(times), bool)
        for source in sorted({*state.sources, *np.unique(sources[heard]).tolist()}):
            own, (reached, last_heard) = heard & (sources == source), state.sources.get(source, (-math.inf, -math.inf))
            spoke = own | heard_first if source == _UNHEARD else own
            reach = np.maximum(np.maximum.accumulate(np.where(own, times, -np.inf)), reached)
            since = np.maximum(np.maximum.accumulate(np.where(spoke, newest, -np.inf)), last_heard)
            np.minimum(slowest, reach, out=slowest, where=since >= newest - self._settings.idle_seconds)
            state.sources[source] = (float(reach[-1]), float(since[-1]))
        state.newest = float(newest[-1])
        marks = np.maximum(slowest - self._settings.lateness_seconds, newest - REACH * state.seconds)
        return np.maximum.accumulate(np.where(heard, marks, -np.inf))

    def _close_occupied(self, stop: float, at: Records) -> Iterator[Step]:
        state = self._state
        while state.occupied and state.occupied[0] < stop:
            window = state.occupied.pop(0)
            whole = math.isfinite(stop) or (window + 1) * state.seconds <= state.newest
            if whole or window * state.seconds <= state.newest:
                yield from self._empty(window, at)
            state.last_closed, state.reported, state.first_open = window, 0, window + 1
            yield Closed(window, at, whole)

    def _empty(self, stop: int, at: Records) -> Iterator[Step]:
        state = self._state
        if state.last_closed is not None and (first := state.last_closed + 1 + state.reported) < stop:
            before, state.reported = state.reported, state.reported + stop - first
            yield Empty(first, stop - first, before, at)

    def _restart(self, at: Records, produced: Produced) -> Iterator[Step]:
        yield from self._close_occupied(math.inf, at)
        self._state = WindowState(self._state.seconds, self._state.present)
        produced.notes.append(note(at, "time_went_back", "the records' times went back, and the windows follow them"))

    def _tell_if_late(self, at: Records, produced: Produced) -> None:
        state = self._state
        if state.late + state.kept < 10 * _LATE_NOTICE:
            return
        often = state.late >= _LATE_NOTICE and state.late * 9 > state.kept
        if often and not state.told_late:
            message = (
                f"{state.late} of the last {state.late + state.kept} records came after their window had closed; "
                f"raise windows.lateness_seconds from {self._settings.lateness_seconds:g}, or sort the file by time"
            )
            produced.notes.append(note(at, "late_records", message))
        state.told_late = often or (state.told_late and state.late > 0)
        state.late = state.kept = 0


def note(at: Records, kind: str, message: str) -> Note:
    return Note(int(at.offsets[0]), int(at.indexes[0]), kind, message)


def _row(records: Records, index: int) -> Records:
    return records.take(slice(index, index + 1))
