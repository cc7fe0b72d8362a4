"""Times as people write them, to epoch seconds. A time with no zone is UTC."""

import math
from datetime import UTC, datetime

import numpy as np

from stream_outliers.features.records import Floats
from stream_outliers.formats.decoder import Refusal, quoted

# In order of preference. Under the first two any number is a time; under the rest it may be a duration.
TIME_NAMES = ("timestamp", "@timestamp", "time", "ts", "datetime", "date")
CERTAIN_TIME_NAMES = TIME_NAMES[:2]
EARLIEST_EPOCH = 1e8  # 1973: a smaller number does not look like an epoch time

_FIRST, _LAST = -6e10, 1e11  # the years 68 and 5138
_UNITS = np.array([1, 1e3, 1e6, 1e9])


def from_epoch(numbers: Floats) -> Floats:
    """Seconds, milliseconds, microseconds or nanoseconds, told apart by size."""
    seconds: Floats = numbers / _UNITS[np.searchsorted(_LAST * _UNITS[:-1], numbers, side="right")]
    return seconds


def is_epoch(number: float | Floats) -> bool | np.ndarray:
    return (number > _FIRST) & (number < _LAST * 1e9)


def read_time(value: object, pattern: str | None = None) -> float:
    """A number in any unit that `from_epoch` takes, from a number or from text."""
    if value is None or value == "":
        return math.nan
    try:
        number = _from_text(value, pattern) if isinstance(value, str) else value
        if (type(number) is float or type(number) is int) and is_epoch(number):
            return float(number)
    except (ValueError, OverflowError):
        pass
    wanted = f"of the form {pattern}" if pattern else "in ISO 8601 or an epoch number; input.time_format reads others"
    raise Refusal("bad_time", f"{quoted(value)} is not a time {wanted}")


def _from_text(text: str, pattern: str | None) -> float:
    text = text.strip()
    if pattern is None and text.replace(".", "", 1).isdigit():
        return float(text)
    moment = datetime.strptime(text, pattern) if pattern else datetime.fromisoformat(text.removesuffix(" UTC"))
    seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return seconds if seconds < _LAST else math.inf
