"""The detector's options. Each range is declared here, once, for the library and the config file."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from stream_outliers.errors import UserError

Positive = Annotated[float, Meta(gt=0, le=1e300)]
Count = Annotated[int, Meta(ge=1, le=1 << 62)]
Addition = Literal["in_subspace", "evidence", "breadth", "jumps", "spikes", "season"]


class Options(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """docs/detector.md describes each. `None` means that the value comes from the data."""

    false_alarm_rate: Annotated[float, Meta(ge=1e-7, le=0.2)] = 1e-3
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    warmup: Annotated[int, Meta(ge=64, le=1 << 20)] = 256
    memory_bytes: Annotated[int, Meta(ge=1 << 16, le=1 << 62)] = 64 << 20
    max_features: Count = 65_536
    rebaseline_after: Literal["auto", "never"] | Count = "auto"
    score: Literal["full", "residual"] = "full"
    without: tuple[Addition, ...] = ()

    scale: Positive | tuple[Positive, ...] | None = None
    lam: Positive | None = None
    noise: Positive | None = None
    rank: Annotated[int, Meta(ge=0, le=1 << 20)] | None = None
    threshold: Positive | None = None
    sketch_size: Annotated[int, Meta(ge=2, le=1 << 20)] = 64
    residual_sketch_size: Count | None = None

    def uses(self, addition: Addition) -> bool:
        return self.score == "full" and addition not in self.without


def checked(options: dict[str, Any]) -> Options:
    plain = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in options.items()}
    try:
        return msgspec.convert(plain, Options)
    except msgspec.ValidationError as error:
        raise UserError(f"detector options: {error}") from None
