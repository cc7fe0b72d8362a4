"""The `[windows]` table of the settings."""

from typing import Annotated

import msgspec

from stream_outliers.features.settings import Seconds, Table

# Windows. No record further than this from the present is kept, which bounds how many can be open.
REACH = 240


class WindowSettings(Table, frozen=True, kw_only=True):
    seconds: Seconds = 60.0
    lateness_seconds: Annotated[float, msgspec.Meta(ge=0)] = 60.0
    idle_seconds: Seconds = 300.0

    def __post_init__(self) -> None:
        if self.lateness_seconds > self.seconds * REACH / 2:
            raise ValueError(f"lateness_seconds may be at most {REACH // 2} times seconds")
