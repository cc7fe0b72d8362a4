"""The `[web]` table of the settings."""

from typing import Annotated

import msgspec


class WebSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    listen: str = "127.0.0.1:9464"
    # Models past this many count only in the totals, which bounds the labels.
    labelled_models: Annotated[int, msgspec.Meta(ge=0, le=10_000)] = 100
