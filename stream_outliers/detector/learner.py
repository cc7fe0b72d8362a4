"""The detector's whole state, and how it scores the rows of a block."""

from concurrent.futures import Executor

import msgspec
import numpy as np

from stream_outliers.detector.columns import Columns
from stream_outliers.detector.evidence import Evidence, Trail
from stream_outliers.detector.incidents import Incidents
from stream_outliers.detector.limits import Limits
from stream_outliers.detector.lineage import Lineage
from stream_outliers.detector.memory import Capacity, Memory
from stream_outliers.detector.options import Options
from stream_outliers.detector.schedule import Schedule
from stream_outliers.detector.verdicts import NoticeKind

News = list[tuple[NoticeKind, str]]


class Learner(msgspec.Struct, dict=True):
    options: Options
    columns: Columns = msgspec.field(default_factory=Columns)
    memory: Memory = msgspec.field(default_factory=Memory)
    schedule: Schedule = msgspec.field(default_factory=Schedule)
    lineage: Lineage = msgspec.field(default_factory=Lineage)
    evidence: Evidence = msgspec.field(default_factory=Evidence)
    limits: Limits = msgspec.field(default_factory=Limits)
    incidents: Incidents = msgspec.field(default_factory=Incidents)
    rows: int = 0
    block_start: int = 0
    block_end: int = 0
    block: list[tuple[np.ndarray, np.ndarray | None]] = []  # the energies and evidence of its rows so far
    timed: bool = False
    frozen: bool = False
    unnamed_width: int | None = None

    def __post_init__(self) -> None:
        self.executor: Executor | None = None

    @property
    def capacity(self) -> Capacity:
        return Capacity.of(self.options.memory_bytes, len(self.columns.names))

    def look(
        self, rows: np.ndarray, stamps: np.ndarray | range, first_row: int | None, trail: Trail
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, Trail]:
        """The rows less their season, their energies, and the evidence and trail after them. Nothing changes."""
        model = self.lineage.model
        if model is None:
            return rows, np.full(len(rows), np.nan), None, trail
        if model.season is not None:
            rows = rows - model.season.at(np.asarray(stamps), rows.shape[1])
        measures = model.measure(rows, first_row)
        if not model.gathers_evidence:
            return rows, measures[0], None, trail
        return rows, measures[0], *self.evidence.after(model, rows, measures, 2 * self.limits.own, trail)

    def take(self, rows: np.ndarray, stamps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Scores rows that all lie in the open block, and keeps what learning will need of them."""
        memory = self.memory
        plain, energy, evidence, self.evidence.trail = self.look(rows, stamps, self.rows, self.evidence.trail)
        memory.record(self.rows, plain, stamps)
        if memory.history is not None:
            memory.history.add(rows, stamps)
        self.block.append((energy, evidence))
        self.rows += len(rows)
        return plain, self.limits.scores(energy, evidence)

    def open_block(self) -> None:
        size, rng = self.schedule.block(self.options), self.rng(0)
        self.block_start, self.block_end, self.block = self.rows, self.rows + size, []
        self.memory.fit_to(self.capacity, self.rows, rng)
        self.memory.plan(self.rows, size, self.schedule.reach, self.capacity, rng)

    def rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.options.seed, self.rows, purpose])
