"""Everything that a log's events depend on besides the log. It holds no secret, and is stored with the state."""

from typing import Annotated, Literal

import msgspec

from stream_outliers.detector.options import Options
from stream_outliers.features.flow_settings import FlowSettings
from stream_outliers.features.settings import Positive, Seconds, Size, Table
from stream_outliers.features.window_settings import WindowSettings
from stream_outliers.formats.settings import InputSettings, Limits
from stream_outliers.raters.settings import RaterSettings


class EpisodeSettings(Table, frozen=True, kw_only=True):
    evidence: Size = 5.0
    quiet_rows: Positive = 30
    longest_gap_rows: Positive | None = None
    quiet_seconds: Size = 60.0
    silence_seconds: Seconds = 900.0


class Rule(Table, frozen=True, kw_only=True):
    """Which changes are worth an alert, for the features whose names match a shell-style pattern."""

    match: str = "*"
    direction: Literal["both", "up", "down", "none"] = "both"
    min_change: Size = 0.0
    min_relative_change: Size = 0.0


class AlertSettings(Table, frozen=True, kw_only=True):
    max_vector_events: Annotated[int, msgspec.Meta(ge=0)] | None = None
    per_seconds: Seconds = 60.0
    rules: tuple[Rule, ...] = ()


class PipelineSettings(Table, frozen=True, kw_only=True):
    input: InputSettings = InputSettings()
    windows: WindowSettings = WindowSettings()
    flows: FlowSettings = FlowSettings()
    ratings: RaterSettings = RaterSettings()
    detector: Options = msgspec.field(default_factory=Options)
    episodes: EpisodeSettings = EpisodeSettings()
    alerts: AlertSettings = AlertSettings()
    limits: Limits = Limits()

    @property
    def grouped(self) -> bool:
        return self.input.group_by is not None or self.input.group_by_message_key
