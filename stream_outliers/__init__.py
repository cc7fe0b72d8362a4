"""Streaming anomaly detection by robust subspace tracking."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stream_outliers.detector.detector import Detector

__all__ = ["Detector"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `--help` does not pay for numpy and scipy.
    if name == "Detector":
        from stream_outliers.detector.detector import Detector

        return Detector
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
