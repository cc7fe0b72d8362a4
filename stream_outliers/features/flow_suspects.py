"""Which addresses and ports are behind a window: not the busiest, but those furthest from their own habits."""

import msgspec
import numpy as np

from stream_outliers.detector.verdicts import Contribution
from stream_outliers.features.addresses import address_text
from stream_outliers.features.flow_settings import FlowSettings
from stream_outliers.features.flow_tally import HEAVIEST, MEASURES, ROLES, Ledger, Tally
from stream_outliers.features.records import Floats

_MEMORY = 32  # windows
_NAMED = 8
_SWINGS = 2.0  # a change counts once it passes this many of the key's usual swings
_LEAST = 0.02  # of a usual window's total
_MINOR = 0.15  # of the largest change
_LEEWAY, _LEEWAY_FLOWS = 0.1, 2  # any key may rise by this part of a usual window, and by so many average flows
_WEIGHTS = np.array([1, 1, 0.5, 0.5])  # an address is what one acts on, so it goes before a port with the same change


class Suspect(msgspec.Struct, array_like=True):
    role: int
    high: int
    low: int
    measure: int
    observed: float
    usual: float
    share: float

    def value(self, settings: FlowSettings) -> str | int:
        return address_text(self.high, self.low, settings) if ROLES[self.role].endswith("addr") else self.low

    def contribution(self, settings: FlowSettings) -> Contribution:
        name = f"{ROLES[self.role]}={self.value(settings)} {MEASURES[self.measure]}"
        return Contribution(name, self.observed, self.usual, self.share)


class Habits(msgspec.Struct):
    """For the keys that are often heavy, a fading mean of each measure and then of its swing about that mean."""

    ledger: Ledger = msgspec.field(default_factory=lambda: Ledger.empty(2 * len(MEASURES)))
    windows: int = 0

    def compare(self, tally: Tally, totals: Floats) -> tuple[list[Suspect], Floats]:
        """A window's suspects, most changed first, and its surges. It is then learned, unless it is empty.

        A surge is, for one role and measure, the largest rise of any key, in multiples of what that key may rise by.
        `totals` are those of a usual window.
        """
        width, known = len(MEASURES), self.ledger
        both = _widened(known, 0, width) + _widened(tally.heavy, 2 * width, 0)
        usual, swing, observed = np.split(both.amounts, 3, axis=1)
        change = observed - usual
        surges = np.zeros((len(ROLES), width))
        if self.windows:
            leeway = usual + swing + totals * (_LEEWAY + _LEEWAY_FLOWS / totals[-1])
            np.maximum.at(surges, both.keys[:, 0], change / leeway)
        # A busy host that stops is within two swings of nothing, so a fall is also judged by how little is left.
        allowed = np.minimum(_SWINGS * swing, np.where(change < 0, 0.8 * usual, np.inf))
        excess = (np.abs(change) - allowed) / totals
        weights = excess.max(axis=1) * _WEIGHTS[both.keys[:, 0]]
        rows = np.argsort(-weights, kind="stable")[:_NAMED]
        rows = rows[weights[rows] >= max(_LEAST, _MINOR * weights.max(initial=0))]
        shares = (weights[rows] / weights[rows].sum()).tolist()
        suspects = []
        for row, measure, share in zip(rows, excess[rows].argmax(axis=1).tolist(), shares, strict=True):
            role, high, low = both.keys[row].tolist()
            seen, mean = float(observed[row, measure]), float(usual[row, measure])
            suspects.append(Suspect(role, high, low, measure, seen, mean, share))
        if tally.protocols.any():
            self._learn(both, change, totals)
        return suspects, surges

    def _learn(self, both: Ledger, change: Floats, totals: Floats) -> None:
        self.windows += 1
        rate = 1 / min(self.windows, _MEMORY)
        # A flood teaches no more than an ordinary window can, or its victim would seem to fall for hours afterwards.
        bound = totals if self.windows > _MEMORY else np.inf
        usual, swing, _ = np.split(both.amounts, 3, axis=1)
        step = np.minimum(change, bound)
        amounts = np.hstack([usual + rate * step, swing + rate * (np.abs(step) - swing)])
        ledger = Ledger(both.keys, both.hashes, amounts)
        self.ledger = ledger[ledger.heaviest(HEAVIEST)]


def _widened(ledger: Ledger, before: int, after: int) -> Ledger:
    rows = len(ledger.keys)
    amounts = np.hstack([np.zeros((rows, before)), ledger.amounts, np.zeros((rows, after))])
    return Ledger(ledger.keys, ledger.hashes, amounts)
