"""Judges an input that is too short to stream: each part is scored by a fit of the others."""

import numpy as np

from stream_outliers.detector.explain import Flagged
from stream_outliers.detector.options import Options
from stream_outliers.detector.refit import Refit
from stream_outliers.detector.rows import Rows, storable
from stream_outliers.detector.threshold import levels_of, threshold_from
from stream_outliers.errors import UserError

FEWEST_ROWS = 20
FOLDS = 5


def judge_whole(table: np.ndarray, names: list[str | None], options: Options) -> tuple[np.ndarray, list[Flagged]]:
    rows = Rows(storable(table), np.arange(len(table), dtype=float))
    usable = np.flatnonzero(~np.isnan(rows.values).all(axis=1))
    if len(usable) < FEWEST_ROWS:
        raise UserError(f"{len(usable)} rows are too few to judge; at least {FEWEST_ROWS} are needed")
    folds = [np.sort(fold) for fold in np.array_split(np.random.default_rng(options.seed).permutation(usable), FOLDS)]
    models = [Refit(options, 0, rows[np.setdiff1d(usable, fold)], Rows()).run() for fold in folds]
    levels = np.full(len(rows), np.nan)
    for fold, model in zip(folds, models, strict=True):
        levels[fold] = levels_of(model.measure(rows.values[fold])[0])
    if options.threshold is None:
        # Fits of so few rows differ by chance, which the margin allows for.
        limit = threshold_from(levels).level(options.false_alarm_rate) + 2 / len(usable) ** 0.5
    else:
        limit = np.log(options.threshold)
    score = np.exp(levels - limit)
    flags = [fold[score[fold] > 1] for fold in folds]
    return score, [
        Flagged(model.subspace, names, at, table[at], table[at]) for model, at in zip(models, flags, strict=True)
    ]
