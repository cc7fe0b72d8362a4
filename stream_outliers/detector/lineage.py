"""The model in force, the one on its way, and those kept for a rollback and to measure drift against."""

import logging
import math
import time
from concurrent.futures import Executor, Future
from functools import cache

import msgspec
import numpy as np
from threadpoolctl import ThreadpoolController

from stream_outliers.detector.limits import Limits
from stream_outliers.detector.model import Model
from stream_outliers.detector.refit import Refit
from stream_outliers.detector.subspace import Subspace

log = logging.getLogger(__name__)
_blas = cache(ThreadpoolController)

REFERENCE_AGE = 2048  # a younger model is still finding its feet
REFITS_TO_REPORT_DRIFT = 4
REFITS_TO_UNDO_REBASELINE = 16


class Reference(msgspec.Struct):
    subspace: Subspace
    ceiling: float
    period: int | None
    refits_adrift: int = 0


class Lineage(msgspec.Struct, dict=True):
    model: Model | None = None
    number: int = 0
    adopted_at: int = 0
    due: int | None = None  # the row from which the pending refit takes effect
    pending: Model | None = None
    failures: int = 0
    previous: tuple[Model, float, float] | None = None  # with its limits
    previous_kept_until: int = 0
    reference: Reference | None = None
    drift: float = 0.0

    def __post_init__(self) -> None:
        self.seconds = 0.0
        self._running: Future[Model | None] | None = None

    def start(self, refit: Refit, due: int, executor: Executor | None) -> None:
        self.wait()
        self.due = due
        if executor is None:
            with _blas().limit(limits=1, user_api="blas"):  # more threads only slow such small matrices
                self.pending = self._timed(refit)
        else:
            self._running = executor.submit(self._timed, refit)

    def wait(self) -> None:
        if self._running is not None:
            self.pending, self._running = self._running.result(), None

    def take_pending(self) -> Model | None:
        self.wait()
        model, self.pending, self.due = self.pending, None, None
        return model

    def adopt(self, model: Model, limits: Limits, row: int, *, rebaseline: bool) -> None:
        if self.model is not None and (rebaseline or self.number >= self.previous_kept_until):
            self.previous = self.model, limits.own, limits.evidence
        self.model, self.number, self.adopted_at = model, self.number + 1, row
        if rebaseline:
            self.reference, self.previous_kept_until = None, self.number + REFITS_TO_UNDO_REBASELINE

    def measure_drift(self, model: Model, age: int) -> bool:
        """Whether the model has just begun to accept rows that the long-lived reference would flag."""
        reference = self.reference
        if (
            reference is None
            or age < REFERENCE_AGE
            or reference.period != model.period
            or reference.refits_adrift >= REFITS_TO_REPORT_DRIFT
        ):
            self.reference, self.drift = Reference(model.subspace, model.ceiling, model.period), 0.0
            return False
        energy = reference.subspace.energy(_edges(model, reference.subspace))
        self.drift = math.sqrt(np.nanmax(energy, initial=0)) / math.exp(reference.ceiling) / 1.5
        reference.refits_adrift += self.drift > 1
        return self.drift > 1 and reference.refits_adrift == 1

    def _timed(self, refit: Refit) -> Model | None:
        began = time.perf_counter()
        try:
            return refit.run()
        except (ArithmeticError, ValueError, MemoryError):  # LinAlgError is a ValueError
            log.exception("a refit failed; the last model stays in force")
            return None
        finally:
            self.seconds += time.perf_counter() - began


def _edges(model: Model, reference: Subspace) -> np.ndarray:
    """Rows that the model finds ordinary: its centre, and three deviations each way along each direction.

    The features whose noise has grown most since the reference count as directions too.
    """
    subspace = model.subspace
    axes = 3 * (subspace.basis * np.sqrt(subspace.variance)).T / subspace.weight
    _, here, there = np.intersect1d(subspace.columns, reference.columns, return_indices=True)
    noisier = here[np.argsort(np.abs(subspace.weight[here] / reference.weight[there]))[:4]]
    axes = np.concatenate([axes, 3 * (np.arange(len(subspace.columns)) == noisier[:, None]) / subspace.weight])
    rows = np.full((2 * len(axes) + 1, model.width), np.nan)
    rows[:, subspace.columns] = subspace.center + np.concatenate([axes, -axes, np.zeros((1, len(subspace.columns)))])
    return rows
