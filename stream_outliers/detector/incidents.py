"""Which rows are an incident, and so must be kept from the model and the threshold.

A lone flag is learned, as far as the robust fit lets it be: streams have their everyday spikes. A lasting run is not,
or it would hide its own repeat.
"""

import msgspec
import numpy as np

LONGEST_PAUSE = 4
SHORTEST_INCIDENT = 64
SHORTEST_UNBROKEN = 8  # in a stream without everyday spikes, so few flags in a row are an incident too
CLEAR_SCORE = 1.25  # a run that stays under this is what a false alarm looks like on dependent rows
HIGH_LEVEL = 1.2  # no stream with light tails stays up here
CLEAR_ROWS_COUNTED, HIGH_ROWS_COUNTED = 4, 16


class Incidents(msgspec.Struct):
    open_flags: int = 0  # in the run that the last block ended in
    trouble: int = 0  # rows in incidents, less the calm rows since
    runs: tuple[int, int] = (0, 0)  # of clear scores and of high levels, as the last block ended

    def lasting(self, scores: np.ndarray, *, spiky: bool) -> np.ndarray:
        """For each row of a block, whether it belongs to an incident, or to a run that may yet become one."""
        marked = np.zeros(len(scores), bool)
        flags = np.flatnonzero(scores > 1)
        carried, self.open_flags = self.open_flags, 0
        if len(flags):
            firsts = np.flatnonzero(np.diff(flags, prepend=-2 * LONGEST_PAUSE) > LONGEST_PAUSE)
            counts = np.diff(firsts, append=len(flags))
            starts, stops = flags[firsts], flags[firsts + counts - 1] + 1
            clear = np.add.reduceat(scores[flags] > CLEAR_SCORE, firsts, dtype=np.intp) * 2 > counts
            counts[0] += carried * (starts[0] < LONGEST_PAUSE)
            lasting = counts >= np.where((counts >= stops - starts) & (not spiky), SHORTEST_UNBROKEN, SHORTEST_INCIDENT)
            if stops[-1] > len(scores) - LONGEST_PAUSE:
                self.open_flags = int(counts[-1])
                lasting[-1] |= counts[-1] > 2
            for start, stop in zip(starts[lasting & clear], stops[lasting & clear], strict=True):
                marked[start:stop] = True
        count = int(np.count_nonzero(marked))
        calm_before = int(marked.argmax()) if count else 0
        calm = np.count_nonzero(~np.isnan(scores)) - count - calm_before
        self.trouble = max(max(self.trouble - calm_before, 0) + count - max(int(calm), 0), 0)
        return marked

    def repeats(self, scores: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Rows deep in a run. A run is one event, and would lift the threshold if it counted as many."""
        repeats = np.zeros(len(scores), bool)
        runs = []
        tests = (scores > CLEAR_SCORE, CLEAR_ROWS_COUNTED), (levels > HIGH_LEVEL, HIGH_ROWS_COUNTED)
        for (raised, counted), carried in zip(tests, self.runs, strict=True):
            rows = np.flatnonzero(raised)
            starts = np.where(np.diff(rows, prepend=-1) > 1, rows, -carried)
            lengths = rows + 1 - np.maximum.accumulate(starts)
            repeats[rows[lengths > counted]] = True
            runs.append(int(lengths[-1]) if raised[-1] else 0)
        self.runs = runs[0], runs[1]
        return repeats
