"""The `[ratings]` table of the settings."""

import csv
from pathlib import Path
from typing import Annotated, Any

import msgspec

from stream_outliers.errors import UserError
from stream_outliers.features.settings import Seconds, Table

_TRUSTED_BYTES = 800_000  # the settings are saved in one Kafka record


class RaterSettings(Table, frozen=True, kw_only=True):
    trusted: tuple[str | int, ...] = ()
    trusted_file: str | None = (
        None  # read into `trusted` as the settings load, so that they hold all that decides events
    )
    ring_evidence: Annotated[float, msgspec.Meta(ge=0, le=1000)] = 7.0
    review_ratings: Annotated[int, msgspec.Meta(ge=100, le=1_000_000)] = 200_000
    review_quiet_seconds: Seconds = 10.0

    def __post_init__(self) -> None:
        if (size := len(msgspec.json.encode(self.trusted))) > _TRUSTED_BYTES:
            raise UserError(
                f"the trusted users' ids take {size:,} bytes, over {_TRUSTED_BYTES:,}; give a sample of them"
            )

    def with_file_read(self) -> "RaterSettings":
        if self.trusted_file is None:
            return self
        try:
            rows = list(csv.reader(Path(self.trusted_file).read_text("utf-8-sig").splitlines()))
        except (UnicodeError, csv.Error) as error:
            raise UserError(f"{self.trusted_file} is not a list of user ids in UTF-8: {error}") from None
        ids = [row[0].strip() for row in rows if row and row[0].strip()]
        if not ids or any(cell.strip() for row in rows for cell in row[1:]):
            raise UserError(f"{self.trusted_file} must hold one trusted user's id on each line, and nothing else")
        changes: dict[str, Any] = {"trusted": (*self.trusted, *ids), "trusted_file": None}
        return RaterSettings(**msgspec.structs.asdict(self) | changes)
