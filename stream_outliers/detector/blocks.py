"""The detector learns only where blocks end, at rows that the stream fixes."""

import numpy as np

from stream_outliers.detector.jumps import BEFORE
from stream_outliers.detector.learner import Learner, News
from stream_outliers.detector.limits import OWN
from stream_outliers.detector.renewal import rebaseline, refit_if_due
from stream_outliers.detector.rows import Rows
from stream_outliers.detector.threshold import levels_of


def close_block(learner: Learner) -> News:
    news: News = []
    picked = learner.memory.picked_rows()
    learner.columns.note_seen(picked.values, learner.rows)
    levels, scores, calm = review(learner)
    if not learner.frozen:
        calm_levels = _learn(learner, levels, scores, calm, picked)
        if (trouble := learner.incidents.trouble) >= learner.schedule.patience(learner.options):
            return rebaseline(learner, f"{trouble} rows of lasting change are taken as the new normal")
        news += refit_if_due(learner, calm_levels)
    learner.open_block()
    return news


def review(learner: Learner) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The levels and scores of the open block, and which of its rows are outside incidents."""
    model, (energies, evidences) = learner.lineage.model, zip(*learner.block, strict=True)
    energy, evidence = np.concatenate(energies), None if evidences[0] is None else np.concatenate(evidences)
    levels = levels_of(energy)[None] if evidence is None else np.array([levels_of(energy), evidence])
    scores = learner.limits.scores(energy, evidence)
    return levels, scores, ~learner.incidents.lasting(scores, spiky=model is not None and model.tails == "spiky")


def _learn(learner: Learner, levels: np.ndarray, scores: np.ndarray, calm: np.ndarray, picked: Rows) -> np.ndarray:
    """Returns the own levels of the calm rows."""
    schedule, model = learner.schedule, learner.lineage.model
    schedule.age += len(calm)
    usable = calm[learner.memory.picks[: len(picked)] - learner.block_start] & ~np.isnan(picked.values).all(axis=1)
    learner.memory.buffer = learner.memory.buffer.admit(picked[usable], learner.capacity.buffer, learner.rng(3))
    calm &= ~np.isnan(scores)
    own, span = levels[OWN].compress(calm), schedule.span(learner.options)
    if model is not None:
        learner.limits.learn(levels.compress(calm & ~learner.incidents.repeats(scores, levels[-1]), axis=1), span)
        learner.limits.move(learner.options, model, schedule.pace(len(own), model, learner.options))
        if model.remembers:
            learner.evidence.learn(own, span)
        if model.cue == "jump":
            latest = learner.memory.latest(learner.rows, len(calm) + BEFORE).values
            learner.evidence.jumps.learn(latest, calm[BEFORE - len(latest) :], min(len(calm) / span, 1))
        if model.tails != "spiky":
            learner.memory.usual = None
        elif not learner.incidents.trouble:
            learner.memory.note_usual(learner.rows)
    return np.asarray(own)
