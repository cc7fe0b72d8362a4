"""What a pipeline hands back: events, rejects, counts and scores; statuses; snapshots."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from stream_outliers.detector.verdicts import Status
from stream_outliers.features.records import Reject
from stream_outliers.formats.events import EpisodeEvent, Event

COUNTERS = {
    "messages": "Messages read.",
    "tombstones": "Messages with no value, which are skipped.",
    "duplicates": "Messages that were re-keyed twice, and dropped.",
    "late_records": "Records dropped because their window had closed.",
    "wild_records": "Records dropped because their time was far from the present.",
    "flows": "Flow records read.",
    "late_flow_bytes": "Bytes of long flows that belonged to windows which had closed.",
    "empty_windows": "Windows in which no flow was seen.",
    "samples": "Metric samples of the selected series.",
    "unselected_samples": "Metric samples that input.series.match or exclude left out.",
    "refused_samples": "Metric samples of new series, refused at limits.features.",
    "ratings": "Ratings read, likes and withdrawals among them.",
    "likes": "Ratings with no value.",
    "withdrawals": "Ratings that take an earlier one back.",
    "forgotten_users": "Raters whose profiles were dropped to keep within limits.state_bytes.",
    "vectors": "Vectors given to a model.",
    "outliers": "Vectors flagged.",
    "warming_vectors": "Vectors that came during a warm-up, and have no score.",
    "unscored_vectors": "Vectors with too little observed to be scored.",
    "muted_outliers": "Flagged vectors that the alert rules kept quiet.",
    "capped_events": "Vector events held back by the cap.",
    "episodes": "Episodes opened.",
    "rebaselines": "Lasting changes that a model took as the new normal.",
    "evicted_keys": "Models dropped because their key was idle.",
    "refused_key_records": "Records of new keys, refused at the cap on keys.",
}


@dataclass(frozen=True)
class Scored:
    """Consecutive vectors of one model. Times are epoch seconds, NaN for none."""

    key: str
    first_row: int
    offsets: NDArray[np.int64]
    times: NDArray[np.float64]
    score: NDArray[np.float64]
    outlier: NDArray[np.bool_]
    labels: NDArray[np.float64] | None = None


@dataclass
class Output:
    events: list[Event] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    scored: list[Scored] = field(default_factory=list)


@dataclass(frozen=True)
class ModelStatus:
    key: str
    status: Status
    episode: EpisodeEvent | None
    last_time: float | None
    step: float = 0.0  # seconds of stream time between the last two vectors
    later_episodes: tuple[EpisodeEvent, ...] = ()  # a model of raters can have several open


@dataclass(frozen=True)
class Snapshot:
    """`parts` holds those that changed since the last snapshot; `names` lists all that a restore needs."""

    position: int
    parts: dict[str, bytes]
    names: list[str]
