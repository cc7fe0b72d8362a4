"""The series of one model: turns the samples of closed windows into one value for each feature and window."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_outliers.features.records import Floats, Ints
from stream_outliers.features.selectors import name_of, spell
from stream_outliers.features.series_kinds import contradicts, declared_counter, named_as_counter
from stream_outliers.features.series_settings import SeriesSettings

Bools = NDArray[np.bool_]

SAMPLE = np.dtype([("series", np.int64), ("window", np.int64), ("time", np.float64), ("value", np.float64)])
REFUSED = -1
_ONE_UNSTEADY_IN = 50  # a sum of this many rates can bear one that is starting, restarting or ending


class BookState(msgspec.Struct):
    series: list[str] = []  # their labels, as JSON
    # Of each one's last sample in a closed window, and whether that window was the last to close.
    times: np.ndarray = msgspec.field(default_factory=lambda: np.empty(0))
    values: np.ndarray = msgspec.field(default_factory=lambda: np.empty(0))
    present: np.ndarray = msgspec.field(default_factory=lambda: np.empty(0, bool))
    tallies: np.ndarray = msgspec.field(default_factory=lambda: np.empty((0, 3), np.int64))  # steps, rises, falls
    misnamed: set[str] = set()  # metrics that are not of the kind that their name suggests


class _Entry(NamedTuple):
    metric: str
    feature: str
    declared_counter: bool | None


@dataclass(slots=True)
class _Layout:
    """`order` sorts the series by feature, and `starts` are where each feature's begin in that order."""

    names: list[str]
    order: Ints
    starts: Ints
    counters: Bools


class Book:
    """A series' number is its place in `state.series`. `gap` is the longest time over which a rate is taken."""

    def __init__(self, settings: SeriesSettings, state: BookState, most: int, gap: float) -> None:
        self.state, self._settings, self._most, self._gap = state, settings, most, gap
        self._entries = [self._entry(series) for series in state.series]
        self._numbers = {series: number for number, series in enumerate(state.series)}
        self._layout: _Layout | None = None

    @property
    def full(self) -> bool:
        return len(self._numbers) >= self._most

    def numbers(self, distinct: list[str]) -> Ints:
        """New series are admitted in the order given, while there is room."""
        state = self.state
        new = [series for series in distinct if series not in self._numbers]
        if new := new[: max(self._most - len(state.series), 0)]:
            self._numbers.update((series, number) for number, series in enumerate(new, len(state.series)))
            self._entries += map(self._entry, new)
            state.series += new
            state.times, state.values = (
                np.append(old, np.full(len(new), np.nan)) for old in (state.times, state.values)
            )
            state.tallies = np.pad(state.tallies, ((0, len(new)), (0, 0)))
            state.present, self._layout = np.append(state.present, np.zeros(len(new), bool)), None
        return np.array([self._numbers.get(series, REFUSED) for series in distinct], np.int64)

    def vectors(self, samples: np.ndarray, windows: Ints) -> tuple[Floats, list[str]]:
        """A row for each of the `windows`, which ascend and hold all the `samples`, and the columns' names."""
        state, layout = self.state, self._layout or self._lay_out()
        shape = len(windows), len(state.series)
        cells = np.searchsorted(windows, samples["window"]) * shape[1] + samples["series"]
        sound = np.isfinite(samples["value"])

        def total(chosen: Ints, weights: Floats | None = None) -> Floats:
            return np.bincount(chosen, weights, shape[0] * shape[1]).astype(np.float64).reshape(shape)

        marked, cells, samples = total(cells[~sound]) > 0, cells[sound], samples[sound]
        with np.errstate(all="ignore"):
            seconds, change = self._steps(samples)
            # What a counter did across a restart is unknown, so that step is left out and not guessed.
            rising = change >= 0
            rates = total(cells[rising], change[rising]) / total(cells[rising], seconds[rising])
            counts = total(cells)
            values = np.where(layout.counters, rates, total(cells, samples["value"]) / counts)
            present = np.vstack([state.present, counts > 0])
            state.present = present[-1].copy()
            if len(layout.names) < shape[1]:
                values = _combined(values, present, marked, layout)
            else:
                values = values[:, layout.order]
        return np.where(np.isfinite(values), values, np.nan), layout.names

    def review(self) -> dict[str, bool]:
        """Change the kind of each metric whose values contradict it. Returns those, with true for a counter."""
        state, members, changed = self.state, defaultdict(list), {}
        for number, entry in enumerate(self._entries):
            if entry.declared_counter is None:
                members[entry.metric].append(number)
        for metric in sorted(members):
            if contradicts(state.tallies[members[metric]], counter=self._guessed_counter(metric)):
                state.misnamed ^= {metric}
                changed[metric], self._layout = self._guessed_counter(metric), None
        if len(state.misnamed) > self._most:
            state.misnamed &= members.keys()
        return changed

    def retire(self, now: float, waiting: Ints) -> Ints:
        """Forget the series that have gone stale. Returns the new numbers of the `waiting` ones, which all stay."""
        state = self.state
        stays = np.abs(now - state.times) <= self._gap
        stays[waiting] = True
        if not stays.all():
            kept = np.flatnonzero(stays).tolist()
            state.series, self._entries = [state.series[at] for at in kept], [self._entries[at] for at in kept]
            state.times, state.values, state.present = state.times[stays], state.values[stays], state.present[stays]
            state.tallies = state.tallies[stays]
            self._numbers, self._layout = {series: number for number, series in enumerate(state.series)}, None
        numbers: Ints = (np.cumsum(stays) - 1)[waiting]
        return numbers

    def _steps(self, samples: np.ndarray) -> tuple[Floats, Floats]:
        """The time and the change since each sample's predecessor; the change is NaN if that one is too long ago."""
        state, series, times, values = self.state, samples["series"], samples["time"], samples["value"]
        first, last = np.diff(series, prepend=-1) != 0, np.diff(series, append=-1) != 0
        seconds = times - np.where(first, state.times[series], np.roll(times, 1))
        change = values - np.where(first, state.values[series], np.roll(values, 1))
        change[~((seconds > 0) & (seconds <= self._gap))] = np.nan
        state.times[series[last]], state.values[series[last]] = times[last], values[last]
        for column, chosen in enumerate((~np.isnan(change), change > 0, change < 0)):
            state.tallies[:, column] += np.bincount(series[chosen], minlength=len(state.series))
        return seconds, change

    def _entry(self, series: str) -> _Entry:
        labels = msgspec.json.decode(series, type=dict[str, str])
        feature = spell(labels, self._settings.drop_labels)
        return _Entry(name_of(labels), feature, declared_counter(labels, self._settings))

    def _guessed_counter(self, metric: str) -> bool:
        return named_as_counter(metric) != (metric in self.state.misnamed)

    def _lay_out(self) -> _Layout:
        entries = self._entries
        counters = [self._guessed_counter(metric) if declared is None else declared for metric, _, declared in entries]
        features = [
            f"rate({e.feature})" if counter else e.feature for e, counter in zip(entries, counters, strict=True)
        ]
        column_of = {name: column for column, name in enumerate(sorted(set(features)))}
        columns = np.array([column_of[feature] for feature in features], np.int64)
        order = np.argsort(columns, kind="stable")
        starts = np.searchsorted(columns[order], np.arange(len(column_of)))
        self._layout = _Layout(list(column_of), order, starts, np.array(counters, bool))
        return self._layout


def distinct_in_order(samples: np.ndarray) -> np.ndarray:
    """By series and time. Of the samples that share both, as an HA pair's do, the least that is a number stays."""
    values = samples["value"]
    samples = samples[np.lexsort((np.where(np.isfinite(values), values, np.inf), samples["time"], samples["series"]))]
    first: Bools = (np.diff(samples["series"], prepend=-1) != 0) | (np.diff(samples["time"], prepend=np.nan) != 0)
    return samples[first]


def _combined(values: Floats, present: Bools, marked: Bools, layout: _Layout) -> Floats:
    """Series that differ only in dropped labels: gauges are averaged, and rates add up.

    While one series hands over to another, each has a rate for part of the window and their sum means nothing.
    """

    def total(cells: np.ndarray) -> Floats:
        return np.add.reduceat(cells[:, layout.order], layout.starts, axis=1, dtype=np.float64)

    known = np.isfinite(values)
    sums, count = total(np.where(known, values, 0)), total(known)
    involved, steady = total(present[:-1] | present[1:]), total(known & present[:-1] & ~marked)
    sound = (count > 0) & ((involved == 1) | (involved - steady <= involved // _ONE_UNSTEADY_IN))
    return np.where(layout.counters[layout.order[layout.starts]], np.where(sound, sums, np.nan), sums / count)
