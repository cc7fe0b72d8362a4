"""The `[promql]` table of the settings."""

import re
from typing import Annotated

import msgspec

from stream_outliers.features.settings import Table

Duration = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


class PromqlSettings(Table, frozen=True, kw_only=True):
    url: str = "http://127.0.0.1:9090"
    queries: dict[str, str] = msgspec.field(default_factory=dict)
    state: str = "stream-outliers.state"
    backfill_seconds: Duration = 3 * 86_400.0
    delay_seconds: Duration = 30.0
    timeout_seconds: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 30.0

    # The password, the token or a header's value may be "${env:NAME}" or "${file:PATH}".
    username: str | None = None
    password: str | None = None
    token: str | None = None
    headers: dict[str, str] = msgspec.field(default_factory=dict)
    ca_file: str | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"https?://[^\s@?#/]+(/[^\s?#]*)?", self.url) or not self.url.isascii():
            raise ValueError("url must be like http://HOST:9090; a login goes in username and password")

    def __repr__(self) -> str:
        return f"PromqlSettings(url={self.url!r}, ...)"  # the rest may be secret
