"""Precision, recall, average precision and ROC-AUC against a truth column, in memory that does not grow."""

import numpy as np

from stream_outliers.pipeline.output import Scored

# Scores are binned by the top bits of their float32 form: they tie only if they agree to about four digits.
_DROPPED_BITS = 10


class Grades:
    def __init__(self) -> None:
        self._rows = np.zeros((2, 2 ** (31 - _DROPPED_BITS)), np.int64)  # normal and anomalous, by score
        self._flagged = np.zeros(2, np.int64)
        self._unscored = np.zeros(2, np.int64)

    def add(self, scored: Scored) -> None:
        if scored.labels is None:
            return
        known = ~np.isnan(scored.labels)
        truth, score = scored.labels[known].astype(np.int64), scored.score[known]
        judged = ~np.isnan(score)
        bins = np.abs(score[judged].clip(0, 1e38)).astype(np.float32).view(np.int32) >> _DROPPED_BITS
        np.add.at(self._rows, (truth[judged], bins), 1)
        self._flagged += np.bincount(truth[scored.outlier[known]], minlength=2)
        self._unscored += np.bincount(truth[~judged], minlength=2)

    def figures(self) -> dict[str, float | None]:
        """Over the rows that have a score and a label. A figure that is undefined is None."""
        normal, anomalous = self._rows[:, np.flatnonzero(self._rows.any(axis=0))[::-1]].astype(float)
        hits, misses = np.cumsum(anomalous), np.cumsum(normal)
        return {
            "precision": _ratio(self._flagged[1], self._flagged.sum()),
            "recall": _ratio(self._flagged[1], anomalous.sum()),
            "average_precision": _ratio(anomalous @ (hits / (hits + misses)), anomalous.sum()),
            "roc_auc": _ratio(normal @ (hits - anomalous / 2), anomalous.sum() * normal.sum()),
        }

    def describe(self) -> str:
        names = ("precision", "recall", "average precision", "ROC-AUC")
        shown = ("undefined" if value is None else f"{value:.3f}" for value in self.figures().values())
        text = ", ".join(f"{name} {value}" for name, value in zip(names, shown, strict=True))
        text += f" over {self._rows.sum():,} scored rows, {self._rows[1].sum():,} of them labelled anomalous"
        return text + (f"; {self._unscored[1]:,} more had no score" if self._unscored[1] else "")


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
