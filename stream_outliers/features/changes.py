"""Vectors as sudden changes: each value's gap to its running average, over the running size of such gaps.

That size is a plain root mean square, bursts included. So a feature that often bursts, as a flow of a traffic matrix
does, must burst far more to be news, and cannot hide the small spikes of the calm ones.
"""

from dataclasses import replace

import msgspec
import numpy as np
import pyarrow as pa
from scipy.signal import lfilter

from stream_outliers.detector.inputs import positions
from stream_outliers.detector.rows import storable, widened
from stream_outliers.detector.verdicts import Contribution
from stream_outliers.features.plain import PlainVectors
from stream_outliers.features.records import Floats, Produced, Records
from stream_outliers.features.stage import Explanation, Stage
from stream_outliers.storage import seal, unseal

_LEVEL_KEPT, _SIZE_KEPT = 0.7, 1 - 1 / 288  # from one row to the next
_FEWEST_GAPS = 8
_FORGOTTEN = 1e-12


class _State(msgspec.Struct):
    shape: bytes | None = None
    names: list[str] = []
    # For each feature, two fading sums of the values and two of the squared gaps: the weighted sum, and the weight.
    sums: np.ndarray = msgspec.field(default_factory=lambda: np.zeros((2, 2, 0)))


class Changes(Stage):
    def __init__(self, dimensions: int | None, most_features: int, state: bytes | None = None) -> None:
        self._state = _State() if state is None else unseal(state, _State, kind=b"CHAN", version=1)
        self._plain, self._most = PlainVectors(dimensions, self._state.shape), most_features

    def process(self, records: Records) -> Produced:
        produced = self._plain.process(records)
        produced.runs = [self._changes(run) for run in produced.runs]
        return produced

    def to_bytes(self) -> bytes:
        return seal(msgspec.structs.replace(self._state, shape=self._plain.to_bytes()), kind=b"CHAN", version=1)

    def explain(self, vectors: Records, index: int, features: list[Contribution]) -> Explanation:
        assert vectors.table is not None
        observed, expected = (column[index].values for column in vectors.table.columns)
        places = [self._state.names.index(part.feature) for part in features]
        pairs = zip(features, observed.take(places).to_pylist(), expected.take(places).to_pylist(), strict=True)
        return Explanation([Contribution(part.feature, seen, usual, part.share) for part, seen, usual in pairs])

    def _changes(self, run: Records) -> Records:
        values, sums = self._arranged(run), self._state.sums
        level, _ = _mean_before(values, sums[0], _LEVEL_KEPT)
        gaps = values - level
        gaps[np.abs(gaps) <= 1e-12 * np.abs(level)] = 0  # the average's own rounding
        square, weight = _mean_before(gaps**2, sums[1], _SIZE_KEPT)
        changes = np.where(weight >= _FEWEST_GAPS, gaps / (np.sqrt(square) + 1e-6 * np.abs(level) + 1e-30), np.nan)
        edges = np.arange(len(values) + 1) * values.shape[1]
        table = pa.table(
            [pa.LargeListArray.from_arrays(edges, own.ravel()) for own in (values, level)], ["seen", "usual"]
        )
        if run.names is None:
            assert run.values is not None
            places = {name: place for place, name in enumerate(self._state.names)}
            return replace(
                run, values=changes[:, [places[name] for name in positions(run.values.shape[1])]], table=table
            )
        return replace(run, values=changes, names=tuple(self._state.names), table=table)

    def _arranged(self, run: Records) -> Floats:
        """With a column for every feature that is remembered, so that the absent ones fade too."""
        assert run.values is not None
        state, names = self._state, run.names or positions(run.values.shape[1])
        if list(names) == state.names:
            return storable(run.values)
        given, weights = set(names), state.sums[:, 1].max(axis=0)
        kept = [place for place, name in enumerate(state.names) if name in given or weights[place] > _FORGOTTEN]
        known = list(dict.fromkeys([*(state.names[place] for place in kept), *names]))
        state.names = known if run.names is None else known[: self._most]
        state.sums = widened(state.sums[..., kept], len(state.names), 0)[..., : len(state.names)]
        places = {name: place for place, name in enumerate(names)}
        padded = np.pad(storable(run.values), ((0, 0), (0, 1)), constant_values=np.nan)
        return padded[:, [places.get(name, -1) for name in state.names]]


def _mean_before(values: Floats, sums: Floats, kept: float) -> tuple[Floats, Floats]:
    """For each row, the fading mean of those before it, and its weight. `sums` is brought up to date."""
    seen = ~np.isnan(values)
    terms = np.stack([np.where(seen, values, 0), seen], axis=1)
    after = lfilter([1], [1, -kept], terms, axis=0, zi=kept * sums[None])[0]
    total, weight = np.concatenate([sums[None], after[:-1]]).transpose(1, 0, 2)
    sums[:] = after[-1]
    return np.divide(total, weight, out=np.full_like(total, np.nan), where=weight > _FORGOTTEN), weight
