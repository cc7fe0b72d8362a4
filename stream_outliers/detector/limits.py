"""Where levels become flags: a limit for a row's own level, and one for the evidence of the rows up to it."""

import math

import msgspec
import numpy as np

from stream_outliers.detector.model import Model
from stream_outliers.detector.options import Options
from stream_outliers.detector.threshold import Threshold

OWN = 0  # the first line of a table of levels; the evidence, if there is any, is the second
# Shares of the false alarms, for the two limits. Breadth and level flag many of the same rows.
SHARES_OVER_TIME, SHARES_BY_BREADTH = (0.15, 0.85), (0.75, 0.5)
FEWEST_FOR_EVIDENCE = 128
FEWEST_IN_TAIL = 50
STEEPEST = 0.5  # a tail that still has a variance
HIGHEST_RUN = 0.35  # of false flags on a young stream, as a level above the limit
FALLING = 2  # times the pace: on heavy tails, the first estimates and those after an incident are too high


class Limits(msgspec.Struct):
    own: float = math.nan
    evidence: float = math.nan
    own_levels: Threshold = msgspec.field(default_factory=Threshold)
    evidence_levels: Threshold = msgspec.field(default_factory=Threshold)
    rows_in_month: float = math.inf  # where there are times

    def scores(self, energy: np.ndarray, evidence: np.ndarray | None) -> np.ndarray:
        own: np.ndarray = np.sqrt(energy) / math.exp(self.own)
        if evidence is None or math.isnan(self.evidence):
            return own
        # Under its limit the row's own score falls off quickly, so that the evidence ranks unflagged rows.
        scores: np.ndarray = np.fmax(own * np.minimum(own, 1) ** 3, np.exp(evidence - self.evidence))
        return scores

    def weights(self, scores: np.ndarray, rows: np.ndarray, rate: float) -> np.ndarray:
        """On dependent rows, false flags come in runs that stay near the limit. One more of those is hardly news.

        On heavy tails the highest run rises with the log of the rows seen, of which a month's count at most. A lower
        run must then be longer.
        """
        unit = self.own if math.isnan(self.evidence) else self.evidence

        def weight(highest: np.ndarray | float) -> np.ndarray:
            clear = np.minimum(1.2 * max(unit, 0.01), highest)
            return np.asarray(np.clip((np.log(scores) / clear - 0.6) / 0.4, 0.005, 1))

        growth = np.log(np.maximum(rate * np.minimum(rows, self.rows_in_month) / 40, 1))
        return np.asarray(np.maximum(weight(HIGHEST_RUN + growth / 2), weight(HIGHEST_RUN) / 10))

    def learn(self, levels: np.ndarray, span: float) -> None:
        for threshold, some in zip((self.own_levels, self.evidence_levels), levels, strict=False):
            threshold.add(some)
            threshold.fade_to(span)

    def move(self, options: Options, model: Model, pace: float = 1.0) -> None:
        """Goes a share `pace` of the way to what the levels seen ask for.

        A far quantile jumps with each incident. A limit that followed it at once would hide the rest of the incident.
        """
        if options.threshold is not None:
            self.own, self.evidence = math.log(options.threshold), math.nan
            return

        light = model.tails == "light"

        def towards(limit: float, levels: Threshold, share: float) -> float:
            goal = levels.level(share * options.false_alarm_rate, FEWEST_IN_TAIL, light=light, steepest=STEEPEST)
            step = min(pace * (FALLING if goal < limit and not light else 1), 1)
            return goal if math.isnan(limit) else limit + step * (goal - limit)

        own_share, evidence_share = SHARES_OVER_TIME if model.remembers else SHARES_BY_BREADTH
        self.own = towards(self.own, self.own_levels, own_share if model.gathers_evidence else 1)
        if model.gathers_evidence and self.evidence_levels.counts.sum() >= FEWEST_FOR_EVIDENCE:
            self.evidence = towards(self.evidence, self.evidence_levels, evidence_share)
