"""All that belongs to one key: its features stage, its model and its episodes."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import msgspec

from stream_outliers.errors import UserError
from stream_outliers.features.records import Produced, Records
from stream_outliers.pipeline.announcer import Announcer, AnnouncerState
from stream_outliers.pipeline.model import Judged
from stream_outliers.pipeline.output import ModelStatus
from stream_outliers.pipeline.report import Report, finite, place, stamp
from stream_outliers.pipeline.settings import PipelineSettings
from stream_outliers.pipeline.stages import make_model, make_stage
from stream_outliers.storage import seal, unseal

_REFIT_COUNTS = ("refits", "refit_failures", "refit_seconds")


@dataclass(frozen=True)
class Surroundings:
    """What the monitors of a log share. `budget` is each one's bytes; a `finite` input will come to an end."""

    settings: PipelineSettings
    budget: int
    executor: Executor | None = None
    every_row: bool = False
    finite: bool = False


class MonitorState(msgspec.Struct):
    key: str
    stage: bytes | None = None
    model: bytes | None = None
    announcer: AnnouncerState = msgspec.field(default_factory=AnnouncerState)
    age: int = 0  # the log's clock at the last record
    idled: int = 0  # milliseconds of silence since then that the stage has been told of


class Monitor:
    def __init__(self, state: MonitorState, around: Surroundings) -> None:
        self.key, self.age, self._idled = state.key, state.age, state.idled
        self.stage = make_stage(around.settings, state.stage)
        self.model = make_model(around.settings, around.budget, state.model, around.executor)
        self.announcer = Announcer(state.key, around.settings, state.announcer, every_row=around.every_row)
        self.changed = True
        self._around = around
        self._refit_offsets: dict[str, float] = {}
        # An input that may end during the warm-up is held back until it is clear that it will not.
        self._held: list[Records] | None = [] if around.finite and state.model is None else None

    @classmethod
    def from_bytes(cls, data: bytes, around: Surroundings) -> "Monitor":
        return cls(unseal(data, MonitorState, kind=b"MONI", version=1), around)

    def to_bytes(self) -> bytes:
        return seal(self._state(), kind=b"MONI", version=1)

    def moved(self, around: Surroundings) -> "Monitor":
        """The same monitor under other settings or another budget; UserError if its state does not fit them."""
        monitor = Monitor(self._state(), around)
        monitor._held = self._held
        monitor.succeed(self)
        return monitor

    def succeed(self, old: "Monitor | None") -> None:
        """The counts of refits go on from the key's last model. Those of an imported one were made elsewhere."""
        before, own = old.status().status if old else None, self.model.status()
        self._refit_offsets = {name: getattr(before, name, 0) - getattr(own, name) for name in _REFIT_COUNTS}

    def process(self, records: Records, report: Report) -> None:
        assert records.ages is not None
        self.age, self._idled = int(records.ages[-1]), 0
        self._score(self.stage.process(records), records, report)

    def wakes_at(self) -> float:
        """The reading of the log's clock at which the stage must next hear of its silence."""
        return self.age + self._idled + self.stage.patience * 1000

    def sleep_on(self, milliseconds: int) -> None:
        self._idled, self.changed = self._idled + milliseconds, True

    def idle(self, age: int, at: Records, report: Report) -> None:
        if age >= self.wakes_at():
            self._idled = age - self.age
            self._score(self.stage.idle(self._idled / 1000, at), at, report)

    def close_if_silent(self, age: int, report: Report) -> None:
        self.changed |= self.announcer.close_if_silent(age, report)

    def end(self, reason: str, at: Records, report: Report) -> None:
        """Score whatever is waiting, and close the episodes."""
        self._score(self.stage.idle(math.inf, at), at, report)
        if self._held:
            self._release(report, ended=True)
        self.announcer.close(reason, stamp(at, 0), place(at, 0), report)

    def status(self) -> ModelStatus:
        state = self.announcer.state
        episodes = tuple(state.open.values())
        first, others = episodes[0] if episodes else None, episodes[1:]
        status = self.model.status()
        counts = {name: getattr(status, name) + offset for name, offset in self._refit_offsets.items()}
        status = msgspec.structs.replace(status, **counts)
        return ModelStatus(self.key, status, first, finite(state.time), state.step / 1000, others)

    def _score(self, produced: Produced, records: Records, report: Report) -> None:
        self.changed = True
        report.tally(produced)
        for note in produced.notes:
            report.note(note, records, self.key)
        for vectors in produced.runs:
            if vectors.derived:
                vectors = replace(vectors, stamps=vectors.times)
            if self._held is None:
                self._announce(self._judged([vectors], report), report)
                continue
            self._held.append(vectors)
            if sum(map(len, self._held)) >= 2 * self._around.settings.detector.warmup:
                self._release(report, ended=False)

    def _release(self, report: Report, *, ended: bool) -> None:
        runs, self._held = self._held or [], None
        judged = self._judged(runs, report)
        if ended and judged and all(batch.verdicts.warming.all() for batch in judged):
            count = sum(map(len, runs))
            try:
                judged = [self.model.judge(runs)]
                kind, message = "judged_as_batch", f"the {count} rows ended within the warm-up: judged as one batch"
            except UserError as error:
                kind, message = "too_short", f"nothing was judged: {error}"
            report.notice(runs[0], 0, self.key, kind, message, tag=self.key)
        self._announce(judged, report)

    def _judged(self, runs: list[Records], report: Report) -> list[Judged]:
        judged = []
        for vectors in runs:
            try:
                judged.append(self.model.process(vectors))
            except UserError as error:  # such as a width that `detector.scale` does not fit; it must not stop the log
                report.output.rejects += vectors.refuse("wrong_width", str(error))
        return judged

    def _announce(self, judged: list[Judged], report: Report) -> None:
        for batch in judged:
            report.output.counts.update(batch.counts or {})
            self.announcer.announce(batch, self.stage, report)

    def _state(self) -> MonitorState:
        stage, model = self.stage.to_bytes(), self.model.to_bytes()
        return MonitorState(self.key, stage, model, self.announcer.state, self.age, self._idled)
