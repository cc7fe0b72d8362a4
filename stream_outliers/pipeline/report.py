"""Collects what the models of one log say, and puts it in an order that does not depend on the batches."""

import math
from dataclasses import dataclass, field

import numpy as np

from stream_outliers.detector.verdicts import Contribution
from stream_outliers.features.records import Note, Produced, Records
from stream_outliers.formats.events import Culprit, Event, NoticeEvent, event_time
from stream_outliers.pipeline.output import Output

# The log's clock, offset and index in the message; then whatever orders the events of one record.
Place = tuple[int, int, int]
Rank = tuple[Place, str, int, int]


@dataclass
class Report:
    log: str  # "topic/partition"
    output: Output = field(default_factory=Output)
    _ranked: list[tuple[Rank, Event]] = field(default_factory=list)

    def add(self, event: Event, place: Place, row: int = -1, step: int = 0) -> None:
        self._ranked.append(((place, event.key, row, step), event))

    def notice(self, at: Records, index: int, key: str, kind: str, message: str, row: int = 0, tag: str = "") -> None:
        name = "/".join(filter(None, [self.name(at, index), kind, tag]))
        self.add(NoticeEvent(name, event_time(stamp(at, index)), key, kind, row, message), place(at, index))

    def note(self, note: Note, records: Records, key: str, row: int = 0) -> bool:
        """Report the note if its record is among these."""
        found = np.flatnonzero((records.offsets == note.offset) & (records.indexes == note.index))
        if len(found):
            self.notice(records, int(found[0]), key, note.kind, note.message, row, key)
        return bool(len(found))

    def tally(self, produced: Produced) -> None:
        self.output.rejects += produced.rejects
        if produced.counts:
            self.output.counts += produced.counts

    def name(self, records: Records, index: int) -> str:
        return f"{self.log}/{records.offsets[index]}/{records.indexes[index]}"

    def flush(self) -> None:
        """Whatever is added from now on comes after all that was added so far."""
        self.output.events += [event for _, event in sorted(self._ranked, key=lambda ranked: ranked[0])]
        self._ranked.clear()

    def finish(self) -> Output:
        self.flush()
        # A message whose records were refused for several reasons is reported for one, always the same.
        rejects = sorted(self.output.rejects, key=lambda reject: (reject.offset, reject.reason, reject.detail))
        self.output.rejects = list({reject.offset: reject for reject in rejects}.values())
        self.output.counts = +self.output.counts
        return self.output


def place(records: Records, index: int) -> Place:
    assert records.ages is not None
    return int(records.ages[index]), int(records.offsets[index]), int(records.indexes[index])


def stamp(records: Records, index: int) -> float:
    assert records.stamps is not None
    return float(records.stamps[index])


def culprits(features: list[Contribution]) -> list[Culprit]:
    return [Culprit(part.feature, finite(part.observed), finite(part.expected), float(part.share)) for part in features]


def finite(number: float) -> float | None:
    return float(number) if math.isfinite(number) else None
