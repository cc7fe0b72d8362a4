"""The `[web]` table of the settings."""

from typing import Annotated

import msgspec

Seconds = Annotated[float, msgspec.Meta(gt=0, le=1e10)]


class WebSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    listen: str = "127.0.0.1:9464"
    # Models and episodes past these many share one series, which bounds the labels.
    labelled_models: Annotated[int, msgspec.Meta(ge=0, le=10_000)] = 100
    labelled_episodes: Annotated[int, msgspec.Meta(ge=0, le=10_000)] = 100
    # Long enough for a scrape, a rule evaluation and Alertmanager's group_wait, at their defaults.
    episode_hold_seconds: Seconds = 180.0
    historical_seconds: Seconds = 900.0
