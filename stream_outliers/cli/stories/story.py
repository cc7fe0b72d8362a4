"""What the demo needs of a story."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

# Generated stories take a step a second, and begin with this many, dated in the past, so that the model is warm.
PAST = 840
BRISK = {"windows.seconds": 1, "windows.lateness_seconds": 1, "episodes.quiet_rows": 15, "episodes.quiet_seconds": 15}

_FIRST_INCIDENT, _BETWEEN, _INCIDENT_STEPS = PAST - 232, 120, 10


class Step(NamedTuple):
    values: list[bytes]
    injected: str | None = None


@dataclass(frozen=True)
class Story:
    caption: str
    steps: Callable[[float], Iterator[Step]]  # without end, from the time of the first
    rate: int = 1
    past: int = PAST
    connector: str | None = None
    settings: Mapping[str, object] = field(default_factory=dict)
    truth: Sequence[bool] = ()  # for each message of real, labelled data


def incident_at(
    step: int, incidents: Sequence[str], first: int = _FIRST_INCIDENT, between: int = _BETWEEN
) -> str | None:
    """They take turns. By default two lie in the past, and the next comes eight seconds in."""
    turn, into = divmod(step - first, between)
    return incidents[turn % len(incidents)] if turn >= 0 and into < _INCIDENT_STEPS else None
