"""Which window is the present one, by the records' own times, some of which are wrong.

A record near the present moves it on. One far from it is a stray, and moves nothing. A real jump in time, as after
an outage, also begins with strays: it is believed once they have gone on for long enough to close a window, with no
ordinary record among them.
"""

import math
from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_outliers.features.records import Floats, Ints
from stream_outliers.features.window_settings import REACH, WindowSettings

_FEWEST, _MOST = 5, 50_000  # strays in a row: fewer prove nothing, and more prove a jump whatever their times
_LOOK_AHEAD = 2048
_NEVER = -(2**62)


@dataclass(slots=True)
class Sifted:
    """The first `count` records are decided. The rest are strays that must be given again, ahead of the next ones."""

    count: int
    ordinary: NDArray[np.bool_]
    present: Ints  # before each record
    decided_at: Ints  # the record that settled each ordinary one
    restarts: dict[int, int]  # the records at which time went back, and the record that proved it


class Present(msgspec.Struct):
    window: int = _NEVER
    silence: float = 0.0  # seconds known to have passed with no record, so that a jump of that size needs no proof

    def sift(self, times: Floats, settings: WindowSettings, *, final: bool = False) -> Sifted:
        """`final` says that no more evidence is coming, so every record is decided."""
        size, windows = len(times), np.floor(times / settings.seconds).astype(np.int64)
        sifted = Sifted(0, np.zeros(size, bool), np.empty(size, np.int64), np.arange(size), {})
        look = _LOOK_AHEAD
        while (start := sifted.count) < size:
            ordinary = self._ordinary(windows[start : start + look], settings)
            stop, rows = start + len(ordinary), np.arange(len(ordinary))
            runs = np.maximum.accumulate(np.where(ordinary, rows + 1, 0))  # where each run of strays began
            lengths = rows + 1 - runs
            spans = np.abs(times[start:stop] - times[start + np.minimum(runs, rows)])
            proofs = (lengths >= _FEWEST) & (spans >= settings.seconds + settings.lateness_seconds) | (lengths >= _MOST)
            if last_word := final and stop == size:
                proofs[-1] |= lengths[-1] >= _FEWEST or self.window == _NEVER
            proof = int(proofs.argmax()) if proofs.any() else None
            decided = int(runs[proof]) if proof is not None else len(rows) if last_word else int(runs[-1])
            sifted.count = end = start + decided
            sifted.ordinary[start:end], sifted.present[start:end] = ordinary[:decided], self.window
            if proof is not None:
                self._jump(windows[end : start + proof + 1], sifted)
            elif ordinary[-1] and windows[stop - 1] > self.window:
                self.window, self.silence = int(windows[stop - 1]), 0.0
                look = 4 * len(ordinary) + 64  # the next window is likely to be as long as this one
            elif stop == size:
                break
            elif not decided:
                look *= 2
        return sifted

    def _ordinary(self, windows: Ints, settings: WindowSettings) -> NDArray[np.bool_]:
        """Which records are near the present, up to the first that moves it."""
        ahead = max(1, settings.lateness_seconds // settings.seconds) + math.ceil(self.silence / settings.seconds)
        ordinary = (windows >= self.window - REACH) & (windows <= self.window + int(ahead))
        moving = ordinary & (windows > self.window)
        return ordinary[: moving.argmax() + 1] if moving.any() else ordinary

    def _jump(self, strays: Ints, sifted: Sifted) -> None:
        middle, start = int(np.sort(strays)[(len(strays) - 1) // 2]), sifted.count
        settled = sifted.decided_at[start : start + len(strays)]
        settled[:] = settled[-1]
        if middle < self.window:
            sifted.restarts[start] = int(settled[-1])
        self.window, self.silence = middle, 0.0
