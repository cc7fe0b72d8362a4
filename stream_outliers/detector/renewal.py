"""Starts refits, and puts their models in force."""

import math

import numpy as np

from stream_outliers.detector.evidence import Trail
from stream_outliers.detector.history import DAY, usual_gap
from stream_outliers.detector.incidents import Incidents
from stream_outliers.detector.learner import Learner, News
from stream_outliers.detector.limits import Limits
from stream_outliers.detector.model import Model
from stream_outliers.detector.refit import Refit
from stream_outliers.detector.rows import Rows, widened
from stream_outliers.detector.schedule import SMALLEST_BLOCK, Schedule
from stream_outliers.detector.threshold import Threshold, threshold_from
from stream_outliers.detector.verdicts import listed


def refit_if_due(learner: Learner, levels: np.ndarray) -> News:
    lineage, model, warmup = learner.lineage, learner.lineage.model, learner.options.warmup
    if model is None:
        if learner.schedule.age >= warmup and 2 * len(learner.memory.buffer) >= min(warmup, learner.capacity.buffer):
            learner.columns.added_at = None
            _start_refit(learner, delay=0)
    elif lineage.due is None:
        delay = learner.schedule.refit_delay(
            model, learner.limits, levels, learner.rows, _time(learner), hurry=_welcome(learner)
        )
        if delay is not None:
            _start_refit(learner, delay)
    return _swap(learner) if lineage.due is not None and learner.rows >= lineage.due else []


def rebaseline(learner: Learner, reason: str) -> News:
    """Takes the latest rows as normal. Some old ones stay, so that going back is no incident either."""
    memory, model, rng = learner.memory, learner.lineage.model, learner.rng(2)
    latest = memory.latest(learner.rows)
    if learner.incidents.trouble:
        latest = latest[-max(learner.incidents.trouble, SMALLEST_BLOCK // 2) :]
    latest = latest.thinned(learner.capacity.buffer // 2, rng)
    old = len(latest) * (3 if model is not None and model.tails == "spiky" else 1)  # spikes take many rows to know
    memory.buffer = memory.buffer.thinned(min(old, learner.capacity.buffer - len(latest)), rng) + latest
    learner.schedule = Schedule(age=max(len(memory.buffer), learner.options.warmup))
    learner.incidents, learner.evidence.trail = Incidents(), Trail()
    _start_refit(learner, delay=0)
    news = _swap(learner, rebaseline=True)
    learner.open_block()
    return [("rebaseline", reason), *news]


def _welcome(learner: Learner) -> bool:
    """Whether new features have warmed up. An old buffer takes in few rows, so it is handed their first ones."""
    added_at, memory, warmup = learner.columns.added_at, learner.memory, learner.options.warmup
    if added_at is None or learner.rows < max(added_at + warmup, learner.schedule.soonest) or learner.incidents.trouble:
        return False
    learner.columns.added_at = None
    if learner.schedule.reach > 1.5 * learner.capacity.buffer:
        latest = memory.latest(learner.rows, warmup)
        memory.buffer = memory.buffer.admit(latest, learner.capacity.buffer, learner.rng(5))
    return True


def _start_refit(learner: Learner, delay: int) -> None:
    memory, width = learner.memory, len(learner.columns.names)
    memory.forget(_dead_columns(learner))
    latest = memory.latest(learner.rows)
    refit = Refit(
        learner.options,
        learner.rows,
        Rows(widened(memory.buffer.values, width).copy(), memory.buffer.stamps.copy()),
        latest,
        learner.lineage.model,
        None if memory.history is None else memory.history.series(latest.stamps, width),
        lasting=learner.evidence.weight > 0.1,
    )
    learner.schedule.fitted_at, learner.schedule.fitted_stamp = learner.rows, _time(learner)
    learner.lineage.start(refit, learner.rows + delay, learner.executor)


def _swap(learner: Learner, rebaseline: bool = False) -> News:
    lineage, last = learner.lineage, learner.lineage.model
    model = lineage.take_pending()
    if model is None:
        lineage.failures += 1
        return [("refit_failed", "a refit failed; the last model stays in force")]
    if not len(model.held_out):
        return []  # nothing observed lately is enough to fit
    learner.memory.change_season(last, model)
    lineage.adopt(model, learner.limits, learner.rows, rebaseline=rebaseline)
    # An unlucky first fit makes light tails look heavy, and its limit would take thousands of rows to come down.
    misjudged = last is not None and lineage.number == 2 and model.tails == "light" != last.tails
    if last is None or misjudged or (rebaseline and model.tails != "spiky"):
        learner.limits = Limits(own_levels=threshold_from(model.held_out))
        learner.limits.move(learner.options, model)
    elif model.remembers != last.remembers:  # an average and a single row's evidence spread differently
        learner.limits.evidence, learner.limits.evidence_levels = math.nan, Threshold()
    for levels in (learner.limits.own_levels, learner.limits.evidence_levels):
        levels.note_ties(model.held_out)
    if learner.timed and (gap := usual_gap(learner.memory.ring.stamps)) > 0:
        learner.limits.rows_in_month = 30 * DAY / gap
    seasonal = learner.options.uses("season") and (learner.timed or model.dependent or model.season is not None)
    learner.memory.keep_history(learner.capacity.history if seasonal else 0, model, learner.rows, learner.timed)
    news: News = []
    if lineage.measure_drift(model, learner.schedule.age):
        news.append(("drift", "the model now accepts rows that its long-lived reference would flag"))
    if not model.low_rank and (last is None or last.low_rank) and len(model.subspace.columns) > 1:
        news.append(("no_low_rank", "the data shows no low-rank structure; features are judged by their spread"))
    return news + _retire(learner, model)


def _dead_columns(learner: Learner) -> list[int]:
    return learner.columns.unseen_since(learner.rows - max(2048, learner.schedule.age // 4))


def _retire(learner: Learner, model: Model) -> News:
    in_use = {*model.subspace.columns.tolist(), *model.subspace.constant_columns.tolist()}
    dead = [column for column in _dead_columns(learner) if column not in in_use]
    if not dead:
        return []
    learner.memory.forget(dead)
    learner.evidence.jumps.forget(dead)
    learner.lineage.previous = learner.lineage.reference = None  # they would misread a column that is used again
    return [("feature_retired", f"no longer seen: {listed(learner.columns.retire(dead))}")]


def _time(learner: Learner) -> float:
    ring = learner.memory.ring
    return float(ring.stamps[(learner.rows - 1) % len(ring)]) if learner.timed else math.nan
