"""What an operator can ask of a detector, at any row."""

from stream_outliers.detector.blocks import review
from stream_outliers.detector.evidence import Trail
from stream_outliers.detector.incidents import Incidents
from stream_outliers.detector.learner import Learner, News
from stream_outliers.detector.options import Options
from stream_outliers.detector.renewal import rebaseline
from stream_outliers.detector.rows import widened
from stream_outliers.detector.threshold import levels_of
from stream_outliers.errors import UserError


def accept(learner: Learner) -> News:
    if learner.lineage.model is None:
        return []
    if learner.block:
        review(learner)
    return rebaseline(learner, "the latest rows were accepted as the new normal")


def rollback(learner: Learner) -> None:
    lineage, last = learner.lineage, learner.lineage.model
    lineage.take_pending()
    if lineage.previous is not None and last is not None:
        model, learner.limits.own, learner.limits.evidence = lineage.previous
        learner.memory.change_season(last, model)
        lineage.adopt(model, learner.limits, learner.rows, rebaseline=False)
        buffer = learner.memory.buffer  # what it holds of the undone change would come back at the next refit
        energy = model.measure(widened(buffer.values, model.width))[0]
        learner.memory.buffer = buffer[levels_of(energy) <= learner.limits.own]
        lineage.previous, learner.incidents, learner.evidence.trail = None, Incidents(), Trail()
    learner.frozen = True
    learner.open_block()


def reconfigure(learner: Learner, options: Options) -> None:
    if isinstance(options.scale, tuple) and learner.rows and len(options.scale) != len(learner.columns.names):
        raise UserError(f"scale has {len(options.scale)} values for the stored {len(learner.columns.names)} features")
    last, learner.options, model = learner.options, options, learner.lineage.model
    if model and (options.false_alarm_rate, options.threshold) != (last.false_alarm_rate, last.threshold):
        learner.limits.move(options, model)
    learner.memory.fit_to(learner.capacity, learner.rows, learner.rng(4))
