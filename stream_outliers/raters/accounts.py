"""What is kept for each user, by column."""

from typing import Any

import msgspec
import numpy as np

from stream_outliers.features.records import Ints
from stream_outliers.raters.alarms import CLASSES

_NEW: dict[str, Any] = {
    "fold": np.int8(0),
    "trusted": False,
    "cleared": False,
    "clique": False,
    "flagged": False,
    "events": np.int64(0),
    "last_seen": np.int64(0),
    "level": np.float32(np.nan),
    "peaks": np.full(CLASSES, np.nan, np.float32),
    "ring": np.float32(0),
}


class Accounts(msgspec.Struct):
    """The columns may be longer than there are users."""

    fold: np.ndarray
    trusted: np.ndarray
    cleared: np.ndarray  # was in a ring that an operator accepted
    clique: np.ndarray
    flagged: np.ndarray  # on the user's own evidence, at any look
    events: np.ndarray
    last_seen: np.ndarray  # the count of all ratings, at the user's last
    level: np.ndarray  # of suspicion, as last measured
    peaks: np.ndarray  # the highest level of any look, in each class of lengths
    ring: np.ndarray  # the strength of the user's ring; 0 for none

    @classmethod
    def empty(cls) -> "Accounts":
        return cls(**{name: _filled(0, value) for name, value in _NEW.items()})

    def make_room(self, users: int) -> None:
        if users > len(self.fold):
            for name, value in _NEW.items():
                column = getattr(self, name)
                setattr(self, name, np.concatenate([column, _filled(users + users // 8 - len(column), value)]))

    def take(self, users: Ints | slice) -> "Accounts":
        """A slice gives a view, which writes through."""
        return Accounts(*(column[users] for column in msgspec.structs.astuple(self)))


def _filled(users: int, value: Any) -> np.ndarray:
    return np.full((users, *np.shape(value)), value)
