"""One model's scores for a chart, in a fixed number of buckets however many rows there are."""

import math

import numpy as np

from stream_outliers.pipeline.output import Scored

BUCKETS = 600
LARGEST_SCORE = 1e6  # one absurd value must not drown a sum, or flatten a chart

# What a bucket holds, and how two of them merge. NaN is "nothing yet" for the first two.
_MERGE = {
    "top": np.fmax,
    "time": np.fmin,
    "total": np.add,
    "scored": np.add,
    "flags": np.add,
    "labelled": np.add,
    "episode": np.add,
}
_EMPTY = np.array([(math.nan, math.nan, 0, 0, 0, 0, 0)], [(name, np.float64) for name in _MERGE])


class Trace:
    """When it is full, buckets double in width until they cover `span` seconds; after that the oldest fall out."""

    def __init__(self, span: float = math.inf) -> None:
        self.width = 1  # rows in a bucket
        self._buckets = _EMPTY.repeat(BUCKETS)
        self._span = span
        self._rows = 0  # that the buckets hold
        self._next_row = 0  # as the model counts

    @property
    def buckets(self) -> np.ndarray:
        return self._buckets[: -(-self._rows // self.width)]

    @property
    def first_row(self) -> int:
        return self._next_row - self._rows

    def add(self, scored: Scored) -> None:
        done, count = 0, len(scored.score)
        while done < count:
            if self._rows == BUCKETS * self.width:
                self._make_room()
            part = slice(done, min(count, done + BUCKETS * self.width - self._rows))
            self._fold(scored, part)
            done = part.stop
        self._next_row = scored.first_row + count

    def mark_episode(self, start_row: int, end_row: int | None) -> float:
        """With no end, it runs to the latest flag. Returns the highest score there."""
        first, buckets = max(0, (start_row - self.first_row) // self.width), self.buckets
        flagged = buckets["flags"].nonzero()[0]
        last = int(flagged.max(initial=-1)) if end_row is None else (end_row - self.first_row) // self.width
        marked = buckets[first : max(0, last + 1)]
        marked["episode"] = 1
        return float(np.fmax.reduce(marked["top"], initial=0))

    def _fold(self, scored: Scored, part: slice) -> None:
        score = np.minimum(scored.score[part], LARGEST_SCORE)
        known = ~np.isnan(score)
        columns = {"top": score, "time": scored.times[part], "total": np.where(known, score, 0), "scored": known}
        columns["flags"] = scored.outlier[part]
        if scored.labels is not None:
            columns["labelled"] = scored.labels[part] > 0
        first, into = divmod(self._rows, self.width)
        starts = np.maximum(np.arange(-into, len(score), self.width), 0)
        for name, column in columns.items():
            held = self._buckets[name][first : first + len(starts)]
            _MERGE[name](held, _MERGE[name].reduceat(column, starts, dtype=np.float64), out=held)
        self._rows += len(score)

    def _make_room(self) -> None:
        old, self._buckets = self._buckets, _EMPTY.repeat(BUCKETS)
        # Quartiles, so that a wild timestamp does not pass for a long span.
        if 2 * (old["time"][BUCKETS * 3 // 4] - old["time"][BUCKETS // 4]) >= self._span:
            dropped = BUCKETS // 10
            self._buckets[:-dropped] = old[dropped:]
            self._rows -= dropped * self.width
        else:
            for name, merge in _MERGE.items():
                self._buckets[name][: BUCKETS // 2] = merge(old[name][::2], old[name][1::2])
            self.width *= 2


class Traces(dict[str, Trace]):
    """By key. Keys past the first thousand get no chart, which bounds the memory at 34 MB."""

    def __init__(self, span: float = math.inf) -> None:
        self._span = span

    def add(self, scored: Scored) -> None:
        if scored.key not in self and len(self) < 1000:
            self[scored.key] = Trace(self._span)
        if scored.key in self:
            self[scored.key].add(scored)
