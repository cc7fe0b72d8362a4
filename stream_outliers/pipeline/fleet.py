"""The monitors of one log, one a key: admits keys up to a cap, shares the byte budget, and evicts idle keys."""

import math
from dataclasses import replace

import numpy as np

from stream_outliers.features.records import Ints, Records
from stream_outliers.pipeline.monitor import Monitor, MonitorState, Surroundings
from stream_outliers.pipeline.report import Report
from stream_outliers.pipeline.stages import make_stage

SMALLEST_BUDGET = 2**16


class Fleet:
    def __init__(self, around: Surroundings) -> None:
        self.around = around
        self.monitors: dict[str, Monitor] = {}
        limits = around.settings.limits
        self._cap = min(limits.keys, limits.state_bytes // SMALLEST_BUDGET)
        self._idle = limits.idle_key_seconds * 1000
        self._patience = make_stage(around.settings).patience * 1000
        self._due = -math.inf  # no key needs a sweep before the log's clock reads this

    def process(self, records: Records, report: Report, before: int) -> None:
        """`before` is the log's clock at the record before these."""
        assert records.ages is not None
        age = int(records.ages[-1])
        if records.keys is None:
            (self.monitors.get("") or self.add(MonitorState(""))).process(records, report)
        else:
            self._process_keyed(records, report, before)
        for monitor in self.monitors.values():
            if monitor.announcer.state.open:
                monitor.close_if_silent(age, report)

    def has_room(self) -> bool:
        return len(self.monitors) < self._cap

    def add(self, state: MonitorState) -> Monitor:
        if state.key not in self.monitors and self._crowded():
            self.share(self._budget(len(self.monitors) + 1))
        monitor = self.monitors[state.key] = Monitor(state, self.around)
        self._due = -math.inf
        return monitor

    def share(self, budget: int) -> None:
        self.around = replace(self.around, budget=budget)
        for key, monitor in self.monitors.items():
            self.monitors[key] = monitor.moved(self.around)

    def moved(self, around: Surroundings) -> "Fleet":
        """The same monitors under other settings; UserError if their state does not fit them."""
        fleet = Fleet(around)
        fleet.monitors = dict(self.monitors)
        fleet.share(fleet._budget(len(self.monitors)))
        return fleet

    def _budget(self, models: int) -> int:
        """Shares halve as the keys double, so that models are seldom resized."""
        return max(SMALLEST_BUDGET, self.around.settings.limits.state_bytes >> max(models - 1, 0).bit_length())

    def _crowded(self) -> bool:
        """Would one more model leave each with less than it may use now?"""
        usable = min(self.around.budget, self.around.settings.detector.memory_bytes)
        return self._budget(len(self.monitors) + 1) < usable

    def _process_keyed(self, records: Records, report: Report, before: int) -> None:
        """In stretches, cut wherever one key's fate depends on the others: at an eviction or a new budget."""
        assert records.keys is not None and records.ages is not None
        encoded = records.keys.dictionary_encode()
        codes, keys, ages = encoded.indices.to_numpy(), encoded.dictionary.to_pylist(), records.ages
        records, start = replace(records, keys=None), 0
        while start < len(records):
            if ages[start] >= self._due:
                leap = int(ages[start] - (ages[start - 1] if start else before))
                self._sweep(records.take(slice(start, start + 1)), leap, report)
            self._due = due = min(self._due, int(ages[start]) + min(self._idle, self._patience))
            stop = start + max(1, int(np.searchsorted(ages[start:], due)))
            if not start and stop < len(records) and self._all_stay_awake(codes, keys, ages):
                stop, due = len(records), -math.inf
            stop = start + self._admit(codes[start:stop], keys, int(ages[start]))
            self._due = due
            order = start + np.argsort(codes[start:stop], kind="stable")
            grouped, edges = records.take(order), np.flatnonzero(np.diff(codes[order], prepend=-1, append=-1)).tolist()
            for first, last, code in zip(edges, edges[1:], codes[order[edges[:-1]]].tolist(), strict=False):
                own = grouped.take(slice(first, last))
                if monitor := self.monitors.get(keys[code]):
                    monitor.process(own, report)
                else:
                    report.output.counts["refused_key_records"] += len(own)
                    detail = f"the log has {self._cap} models; raise limits.keys or limits.state_bytes"
                    report.output.rejects += own.refuse("too_many_keys", detail)
            start = stop

    def _all_stay_awake(self, codes: Ints, keys: list[str], ages: Ints) -> bool:
        """Does every key speak often enough that no sweep among these records would have work?"""
        order = np.argsort(codes, kind="stable")
        own, last = ages[order], np.diff(codes[order], append=-1) != 0
        if (np.where(last, ages[-1], np.roll(own, -1)) - own).max() >= min(self._idle, self._patience):
            return False
        firsts = dict(zip(keys, own[np.roll(last, 1)].tolist(), strict=True))
        return all(
            firsts.get(key, ages[-1]) < min(m.age + self._idle, m.wakes_at()) for key, m in self.monitors.items()
        )

    def _admit(self, codes: Ints, keys: list[str], age: int) -> int:
        """Add monitors for new keys, in order of arrival. Returns how many records may be processed now."""
        present, firsts = np.unique(codes, return_index=True)
        new = [(first, keys[code]) for code, first in zip(present.tolist(), firsts.tolist(), strict=True)]
        for first, key in sorted(pair for pair in new if pair[1] not in self.monitors):
            if not self.has_room():
                break
            if first and self._crowded():
                return int(first)
            self.add(MonitorState(key, age=age))
        return len(codes)

    def _sweep(self, at: Records, leap: int, report: Report) -> None:
        assert at.ages is not None
        age = int(at.ages[0])
        for key, monitor in list(self.monitors.items()):
            # A leap of the clock is one wild time or a gap in the whole log, and shows nothing about this key.
            if 2 * leap >= self._patience and age >= monitor.wakes_at():
                monitor.sleep_on(leap)
            monitor.idle(age, at, report)
            if age >= monitor.age + self._idle:
                monitor.close_if_silent(age, report)
                self._evict(key, at, report)
        self._due = min((min(m.age + self._idle, m.wakes_at()) for m in self.monitors.values()), default=math.inf)

    def _evict(self, key: str, at: Records, report: Report) -> None:
        monitor = self.monitors.pop(key)
        monitor.end("evicted", at, report)
        message = f"the model was dropped: no record came for limits.idle_key_seconds = {self._idle / 1000:g}"
        report.notice(at, 0, key, "evicted", message, monitor.announcer.state.rows, key)
        report.output.counts["evicted_keys"] += 1
