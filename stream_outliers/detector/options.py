"""The detector's options. Each range is declared here, once, for the library and the config file."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from stream_outliers.errors import UserError


class Options(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """See docs/detector.md. `None` means that the value comes from the data."""

    false_alarm_rate: Annotated[float, Meta(ge=1e-7, le=0.2)] = 1e-3
    seed: Annotated[int, Meta(ge=0)] = 0
    warmup: Annotated[int, Meta(ge=64, le=1 << 20)] = 256
    memory_bytes: Annotated[int, Meta(ge=1 << 16)] = 32 << 20


def checked(options: dict[str, Any]) -> Options:
    plain = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in options.items()}
    try:
        return msgspec.convert(plain, Options)
    except msgspec.ValidationError as error:
        raise UserError(f"detector options: {error}") from None
