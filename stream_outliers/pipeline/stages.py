"""Chooses the format, the features stage and the model that the settings ask for."""

from concurrent.futures import Executor

import msgspec

from stream_outliers.errors import UserError
from stream_outliers.features.flows import FlowVectors
from stream_outliers.features.plain import PlainVectors
from stream_outliers.features.series import SeriesVectors
from stream_outliers.features.series_settings import SERIES_FORMATS
from stream_outliers.features.stage import Stage
from stream_outliers.pipeline.model import Model, SubspaceModel
from stream_outliers.pipeline.settings import PipelineSettings


def make_stage(settings: PipelineSettings, state: bytes | None = None) -> Stage:
    """A stage given a `state` that its settings no longer fit raises UserError, saying what to do."""
    if settings.input.format == "flows":
        return FlowVectors(settings.flows, settings.windows, state)
    if settings.input.format in SERIES_FORMATS:
        return SeriesVectors(settings.input.series, settings.windows, settings.limits.features, state)
    if settings.input.format == "ratings":
        from stream_outliers.pipeline.raters import RatingStage  # scipy is slow to import

        return RatingStage(settings.ratings, state)
    if settings.input.changes:
        from stream_outliers.features.changes import Changes

        return Changes(settings.input.dimensions, settings.limits.features, state)
    return PlainVectors(settings.input.dimensions, state)


def make_model(settings: PipelineSettings, budget: int, state: bytes | None, executor: Executor | None) -> Model:
    """`budget` is this model's share of the log's bytes."""
    if settings.input.format == "ratings":
        from stream_outliers.pipeline.raters import RaterModel

        return RaterModel(settings.ratings, settings.detector, budget, state)
    options = msgspec.structs.replace(settings.detector, memory_bytes=min(settings.detector.memory_bytes, budget))
    return SubspaceModel(options, state, executor)


def check_change(old: PipelineSettings, new: PipelineSettings) -> None:
    """Refuse what would make the stored models meaningless. Stages and models refuse the rest as they load."""
    if old.input.changes != new.input.changes:
        raise UserError("the stored models learned under another input.changes; set it back, or use a new kafka.group")
    if (old.input.group_by, old.input.group_by_message_key) != (new.input.group_by, new.input.group_by_message_key):
        raise UserError(
            "input.group_by or input.group_by_message_key changed, so the stored models belong to other keys; "
            "change it back, or start afresh under a new kafka.group"
        )
