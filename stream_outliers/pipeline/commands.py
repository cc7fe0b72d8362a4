"""Whatever acts on a pipeline from outside its log. Each is pinned to an offset, so a replay repeats it exactly."""

from typing import Literal

import msgspec

from stream_outliers.pipeline.settings import PipelineSettings

Action = Literal["freeze", "thaw", "accept", "rollback", "reset", "import", "tick", "configure"]


class Command(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """It acts before the first message at or past `offset`, on the model of `key`, or on all if that is None."""

    action: Action
    key: str | None = None
    id: str = ""
    seconds: float = 0.0  # tick: how long the log has been silent
    model: bytes = b""  # import
    settings: PipelineSettings | None = None  # configure
    offset: int = -1
    sequence: int = -1
