"""The truth column of `scan --label`."""

import math
from contextlib import suppress

from stream_outliers.formats.decoder import Refusal, quoted

_WORDS = {
    **dict.fromkeys(["true", "t", "yes", "y", "anomaly", "anomalous", "abnormal", "outlier", "attack"], 1.0),
    **dict.fromkeys(["false", "f", "no", "n", "normal", "inlier", "benign"], 0.0),
    **dict.fromkeys(["", "none", "null", "nan", "na", "n/a"], math.nan),
}


def read_label(value: object) -> float:
    """1 for anomalous, 0 for normal, NaN for unknown. -1 is refused: it means either, by different conventions."""
    text = str(value).strip().lower()
    if text in _WORDS:
        return _WORDS[text]
    with suppress(ValueError):
        if (number := float(text.replace(",", "."))) >= 0:
            return float(number > 0)
    raise Refusal("not_numeric", f"the label {quoted(value)} is unclear; write 0 for normal and 1 for anomalous")
