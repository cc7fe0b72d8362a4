"""Flow records to one vector a window, and a flagged window back to the addresses and ports behind it."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import msgspec
import numpy as np
import pyarrow as pa

from stream_outliers.detector.verdicts import Contribution
from stream_outliers.errors import UserError
from stream_outliers.features.addresses import Words, masked
from stream_outliers.features.flow_settings import FlowSettings
from stream_outliers.features.flow_suspects import Habits, Suspect
from stream_outliers.features.flow_tally import Tally
from stream_outliers.features.flow_vector import BUCKET, Gauge, feature_names, vector
from stream_outliers.features.records import Floats, Ints, Produced, Records
from stream_outliers.features.stage import Explanation, Stage
from stream_outliers.features.window_settings import REACH, WindowSettings
from stream_outliers.features.windows import Closed, Empty, Rows, Step, Windows, WindowState, note
from stream_outliers.storage import seal, unseal

# Empty windows in a row that are scored. More would teach the model that silence is normal.
EMPTY_SCORED = 15
_NEIGHBOURS = 16
_NEARLY_WHOLE = 0.25  # the part of the first window that may pass before any flow has ended
_REVERSED = [2, 3, 0, 1, 6, 7, 4, 5, 8]


class _State(msgspec.Struct):
    settings: FlowSettings
    windows: WindowState | None = None
    tallies: dict[int, Tally] = {}
    starts: np.ndarray = msgspec.field(default_factory=lambda: np.full(_NEIGHBOURS - 1, np.nan))
    first_whole: int = 2**62  # earlier windows began before the capture, and hold only some of their flows
    gauge: Gauge = msgspec.field(default_factory=Gauge)
    habits: Habits = msgspec.field(default_factory=Habits)


class FlowVectors(Stage):
    """Reads the table that `formats.flow_table` makes. A record's time is the end of its flow."""

    def __init__(self, settings: FlowSettings, windows: WindowSettings, state: bytes | None = None) -> None:
        self._state = _State(settings) if state is None else unseal(state, _State, kind=b"FLOW", version=1)
        if self._state.settings != settings:
            raise UserError(
                "the [flows] settings were others when the stored models learned; "
                "change them back, or start afresh under a new kafka.group"
            )
        self._windows, self._seconds = Windows(windows, self._state.windows), windows.seconds
        self._names = feature_names(settings.buckets)
        self.patience = windows.seconds

    def process(self, records: Records) -> Produced:
        produced = Produced(counts=Counter(flows=len(records)))
        return self._follow(self._windows.push(self._placed(records), produced), produced)

    def idle(self, seconds: float, at: Records) -> Produced:
        produced = Produced(counts=Counter())
        return self._follow(self._windows.idle(seconds, at, produced), produced)

    def to_bytes(self) -> bytes:
        return seal(msgspec.structs.replace(self._state, windows=self._windows.state()), kind=b"FLOW", version=1)

    def explain(self, vectors: Records, index: int, features: list[Contribution]) -> Explanation:
        assert vectors.table is not None
        settings = self._state.settings
        window = vectors.table.slice(index, 1).to_pylist()[0]
        suspects = msgspec.msgpack.decode(window["suspects"], type=list[Suspect])
        values = list(dict.fromkeys(suspect.value(settings) for suspect in suspects))
        counted = dict(zip(self._names, zip(window["features"], window["units"], strict=True), strict=True))
        signals = [_as_counted(part, *counted[part.feature]) for part in features if BUCKET not in part.feature]
        details: dict[str, object] = {
            "addresses": [value for value in values if isinstance(value, str)],
            "ports": [value for value in values if isinstance(value, int)],
            "signals": msgspec.to_builtins(signals),
        }
        subjects = tuple(dict.fromkeys(str(each.value(settings)) for each in suspects if each.observed > each.usual))
        return Explanation([suspect.contribution(settings) for suspect in suspects] or signals, details, subjects)

    def _placed(self, records: Records) -> Records:
        """Each record at the moment of its flow that is nearest to the latest start among the records just before it.

        Exporters send flows as they end, and tables are often sorted by their start. Either way a long flow is then
        neither late, nor so far ahead that it closes the windows of the others.
        """
        assert records.stamps is not None and records.table is not None
        starts = np.concatenate([self._state.starts, records.stamps - records.table["seconds"].to_numpy()])
        self._state.starts = starts[1 - _NEIGHBOURS :].copy()
        latest = np.fmax.reduce([starts[shift : shift + len(records)] for shift in range(_NEIGHBOURS)])
        table = records.table.append_column("end", [records.stamps])
        return replace(records, stamps=np.minimum(latest, records.stamps), table=table)

    def _follow(self, steps: Iterator[Step], produced: Produced) -> Produced:
        assert produced.counts is not None
        state, places, values, rows = self._state, [], [], []
        for step in steps:
            if isinstance(step, Rows):
                produced.counts["late_flow_bytes"] += self._spread(step)
                continue
            for window, tally in self._over(step, produced):
                tally.settle(state.habits.ledger.hashes)
                places.append(replace(step.at, times=np.array([window * self._seconds])))
                suspects, surges = state.habits.compare(tally, state.gauge.totals)
                features, units = state.gauge.measure(tally, surges, state.settings.buckets)
                values.append(vector(features, units, window))
                rows.append({"suspects": msgspec.msgpack.encode(suspects), "features": features, "units": units})
        if places:
            closing, table = Records.concatenate(places), pa.Table.from_pylist(rows)
            vectors = replace(closing, values=np.array(values), names=self._names, table=table, derived=True)
            produced.runs.append(vectors)
        return produced

    def _over(self, step: Closed | Empty, produced: Produced) -> list[tuple[int, Tally]]:
        """The windows to score. One that got no record may still hold parts of long flows."""
        assert produced.counts is not None
        tallies = self._state.tallies
        first, stop = (
            (step.window, step.window + 1) if isinstance(step, Closed) else (step.first, step.first + step.count)
        )
        over = {window: tallies.pop(window) for window in sorted(tallies) if not 0 <= window - stop < 4 * REACH}
        if (first := max(first, self._state.first_whole)) >= stop:
            return []
        over = {window: tally for window, tally in over.items() if first <= window < stop}
        if isinstance(step, Closed):
            return list(over.items()) if step.whole else []
        produced.counts["empty_windows"] += stop - first - len(over)
        scored = range(first, min(stop, first + EMPTY_SCORED - step.before))
        if step.before <= EMPTY_SCORED < step.before + stop - first:
            message = f"no flow for over {EMPTY_SCORED * self._seconds:g} seconds; scoring goes on with the next one"
            produced.notes.append(note(step.at, "starved", message))
        return sorted(({window: Tally() for window in scored} | over).items())

    def _spread(self, rows: Rows) -> int:
        """Gives each open window its part of each flow. Returns the bytes of the parts that came too late."""
        words, amounts, origins = _one_way(rows.table, self._state.settings)
        ends, own_window = rows.table["end"].to_numpy()[origins] / self._seconds, rows.windows[origins]
        last = np.minimum(np.floor(ends).astype(np.int64), own_window + REACH)
        self._state.first_whole = min(self._state.first_whole, math.ceil(ends.min() - _NEARLY_WHOLE))
        lengths = rows.table["seconds"].to_numpy()[origins] / self._seconds
        starts = ends - lengths
        lengths = ends - starts  # as rounded, so that the parts add up
        first = np.maximum(np.floor(starts).astype(np.int64), np.maximum(rows.first_open, own_window - REACH))
        for window in range(first.min(), last.max() + 1):
            own = np.flatnonzero((first <= window) & (window <= last))
            if len(own):
                inside = np.minimum(ends[own], window + 1) - np.maximum(starts[own], window)
                parts = np.divide(inside, lengths[own], out=np.ones(len(own)), where=lengths[own] > 0)
                tally = self._state.tallies.get(window) or self._state.tallies.setdefault(window, Tally())
                tally.add(words[own], amounts[own] * parts[:, None], self._state.habits.ledger.hashes)
        cut = starts < first
        return int(np.rint(amounts[cut, 0] * (first - starts)[cut] / lengths[cut]).sum())


def _as_counted(part: Contribution, observed: float, unit: float) -> Contribution:
    return Contribution(part.feature, observed, max(observed + (part.expected - part.observed) * unit, 0.0), part.share)


def _one_way(table: pa.Table, settings: FlowSettings) -> tuple[Words, Floats, Ints]:
    """The flows as a `Tally` takes them, and the record of each. A record with a reply gives two."""

    def columns(*names: str) -> np.ndarray:
        return np.column_stack([table[name].to_numpy() for name in names])

    words = np.empty((len(table), 9), np.uint64)
    words[:, 0:2], words[:, 2:4] = (masked(columns(f"{end}_high", f"{end}_low"), settings) for end in ("src", "dst"))
    ports = columns("src_port", "dst_port")
    words[:, [4, 6]], words[:, [5, 7]], words[:, 8] = ports >= 0, np.maximum(ports, 0), table["protocol"].to_numpy()
    amounts, replies = columns("bytes", "packets", "flows"), columns("reply_bytes", "reply_packets", "flows")
    origins = np.repeat(np.arange(len(table)), 1 + replies[:, :2].any(axis=1))
    if len(origins) > len(table):
        words, amounts, back = words[origins], amounts[origins], np.diff(origins, prepend=-1) == 0
        words[back], amounts[back] = words[back][:, _REVERSED], replies[origins[back]]
    return words, amounts, origins
