"""Samples of metric series to vectors: one a window, with gauges averaged and counters turned into rates.

Its records have a table of `series` (the labels as JSON, sorted) and `value`. A record with an empty `series` only
tells the time.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import msgspec
import numpy as np
import pyarrow as pa

from stream_outliers.detector.verdicts import listed
from stream_outliers.features.records import Produced, Records
from stream_outliers.features.series_book import REFUSED, SAMPLE, Book, BookState, distinct_in_order
from stream_outliers.features.series_settings import SeriesSettings
from stream_outliers.features.stage import Stage
from stream_outliers.features.window_settings import WindowSettings
from stream_outliers.features.windows import Closed, Empty, Rows, Step, Windows, WindowState, note
from stream_outliers.storage import seal, unseal

# Closed windows. Series retire and metrics change kind only then, so the windows between are computed together.
_REVIEW_EVERY = 64
_FEWEST_GAP_WINDOWS = 3
_SAMPLES_BEFORE_THINNING = 1 << 20


class _State(msgspec.Struct):
    windows: WindowState | None = None
    book: BookState = msgspec.field(default_factory=BookState)
    waiting: bytes = b""  # the samples of open windows
    closed: int = 0
    last_closed: int | None = None
    starved: bool = False
    overflowed: set[int] = set()  # open windows that lack a series for want of room
    told_full: bool = False


class SeriesVectors(Stage):
    def __init__(self, series: SeriesSettings, windows: WindowSettings, most: int, state: bytes | None = None) -> None:
        self._state = _State() if state is None else unseal(state, _State, kind=b"SERI", version=1)
        self._windows, self._seconds, self._most = Windows(windows, self._state.windows), windows.seconds, most
        self._gap = max(series.stale_seconds, _FEWEST_GAP_WINDOWS * windows.seconds)
        self._book = Book(series, self._state.book, most, self._gap)
        self._waiting = [np.frombuffer(self._state.waiting, SAMPLE)]
        self._count = self._thinned = len(self._waiting[0])
        self.patience = self._gap + windows.seconds + windows.lateness_seconds

    def process(self, records: Records) -> Produced:
        produced = Produced(counts=Counter())
        return self._follow(self._windows.push(records, produced), produced)

    def idle(self, seconds: float, at: Records) -> Produced:
        produced = Produced(counts=Counter())
        return self._follow(self._windows.idle(seconds, at, produced), produced)

    def to_bytes(self) -> bytes:
        waiting = distinct_in_order(np.concatenate(self._waiting)).tobytes()
        state = msgspec.structs.replace(self._state, windows=self._windows.state(), waiting=waiting)
        return seal(state, kind=b"SERI", version=1)

    def _follow(self, steps: Iterator[Step], produced: Produced) -> Produced:
        state = self._state
        rows: list[Rows] = []
        closed: list[Closed] = []
        for step in steps:
            if isinstance(step, Rows):
                rows.append(step)
            elif isinstance(step, Empty):
                self._starve(step, produced)
            else:
                if state.last_closed is not None and step.window <= state.last_closed:  # time went back
                    self._settle(rows, closed, produced)
                self._feed(step, produced)
                closed.append(step)
                state.closed, state.last_closed = state.closed + 1, step.window
                if state.closed % _REVIEW_EVERY == 0:
                    self._settle(rows, closed, produced)
                    self._review(step, produced)
        self._settle(rows, closed, produced)
        return produced

    def _settle(self, rows: list[Rows], closed: list[Closed], produced: Produced) -> None:
        """Do the work that the two lists hold, and empty them."""
        if rows:
            self._admit(rows, produced)
        if closed:
            self._emit(closed, produced)
        elif self._count > 2 * self._thinned + _SAMPLES_BEFORE_THINNING:  # a stuck clock repeats one time for ever
            self._wait_with(distinct_in_order(np.concatenate(self._waiting)))
        rows.clear()
        closed.clear()

    def _admit(self, rows: list[Rows], produced: Produced) -> None:
        table = pa.concat_tables([part.table for part in rows])
        encoded = table["series"].combine_chunks().dictionary_encode()
        distinct, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        numbers, named = np.full(len(distinct), REFUSED), np.array(list(map(bool, distinct)))
        numbers[named] = self._book.numbers(list(filter(None, distinct)))
        samples = np.empty(len(table), SAMPLE)
        samples["series"], samples["value"] = numbers[codes], table["value"].to_numpy()
        samples["window"] = np.concatenate([part.windows for part in rows])
        samples["time"] = np.concatenate([part.times for part in rows])
        if (numbers == REFUSED).any():
            refused = samples["window"][(samples["series"] == REFUSED) & named[codes]]
            assert produced.counts is not None
            produced.counts["refused_samples"] += len(refused)
            self._state.overflowed.update(np.unique(refused).tolist())
            samples = samples[samples["series"] != REFUSED]
        self._waiting.append(samples)
        self._count += len(samples)

    def _emit(self, closed: list[Closed], produced: Produced) -> None:
        samples, windows = np.concatenate(self._waiting), np.array([step.window for step in closed])
        due = np.isin(samples["window"], windows)
        self._wait_with(samples[~due])
        values, names = self._book.vectors(distinct_in_order(samples[due]), windows)
        known = ~np.isnan(values)
        rows, columns = np.flatnonzero(known.any(axis=1)), np.flatnonzero(known.any(axis=0))
        if len(rows):
            places = Records.concatenate([closed[row].at for row in rows.tolist()])
            shown, times = tuple(names[column] for column in columns.tolist()), windows[rows] * self._seconds
            produced.runs.append(
                replace(places, values=values[rows][:, columns], names=shown, times=times, derived=True)
            )
        for step in closed if self._state.overflowed else ():
            self._tell_if_full(step, produced)

    def _wait_with(self, samples: np.ndarray) -> None:
        self._waiting, self._count, self._thinned = [samples], len(samples), len(samples)

    def _review(self, step: Closed, produced: Produced) -> None:
        changed = self._book.review()
        for counter, kind, words in (
            (True, "counters_found", "these only rise, so their rates are used; input.series.gauges prevents that"),
            (False, "gauges_found", "these often fall, so their values are used; input.series.counters prevents that"),
        ):
            if names := [name for name in changed if changed[name] == counter]:
                produced.notes.append(note(step.at, kind, f"{words}: {listed(names)}"))
        (waiting,) = self._waiting
        waiting["series"] = self._book.retire((step.window + 1) * self._seconds, waiting["series"])
        self._state.told_full &= self._book.full

    def _tell_if_full(self, step: Closed, produced: Produced) -> None:
        state = self._state
        if step.window in state.overflowed and not state.told_full:
            message = (
                f"series beyond the first {self._most} are left out; narrow input.series.match, "
                "split them with input.group_by, or raise limits.features"
            )
            produced.notes.append(note(step.at, "too_many_series", message))
            state.told_full = True
        state.overflowed.discard(step.window)

    def _starve(self, step: Empty, produced: Produced) -> None:
        if not self._state.starved and (step.before + step.count) * self._seconds >= self._gap:
            self._state.starved = True
            since = datetime.fromtimestamp((step.first - step.before) * self._seconds, UTC)
            produced.notes.append(note(step.at, "starvation", f"starved: no sample since {since:%Y-%m-%dT%H:%M:%SZ}"))

    def _feed(self, step: Closed, produced: Produced) -> None:
        state = self._state
        if state.starved and state.last_closed is not None:
            state.starved = False
            length = timedelta(seconds=round(max(step.window - state.last_closed - 1, 0) * self._seconds))
            produced.notes.append(note(step.at, "starvation_over", f"samples are back, after a gap of {length}"))
