"""The state file, and beside it the lock of the process that writes it and the queue of operators' commands."""

import fcntl
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from stream_outliers.errors import SnapshotError, UserError
from stream_outliers.formats.events import NoticeEvent
from stream_outliers.kafka.steering import Outcome
from stream_outliers.pipeline.commands import Command
from stream_outliers.pipeline.pipeline import Pipeline
from stream_outliers.pipeline.settings import PipelineSettings
from stream_outliers.storage import seal, unseal

LOG = "promql"


class _Saved(msgspec.Struct):
    parts: dict[str, bytes] = {}
    cursor: int | None = None  # the time of the next step to ask for, in milliseconds
    outcomes: dict[str, Outcome] = {}


class Store:
    def __init__(self, path: str | Path, settings: PipelineSettings) -> None:
        self.path = Path(path).expanduser().resolve()
        self._queue = self._beside("commands")
        # An answer is whole, so nothing is waited for.
        windows = msgspec.structs.replace(settings.windows, lateness_seconds=0.0, idle_seconds=1e-3)
        self.settings = msgspec.structs.replace(settings, windows=windows)
        self.saved = _Saved()

    @contextmanager
    def locked(self) -> Iterator[bool]:
        """Whether this process is the one that may write. The lock ends with the process, however that ends."""
        self.path.parent.stat()
        self._queue.mkdir(exist_ok=True)  # by `run` first, so that it may empty it whoever queues a command
        with self._beside("lock").open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                mine = True
            except BlockingIOError:
                mine = False
            yield mine

    def load(self) -> Pipeline:
        if not self.path.exists():
            return Pipeline(self.settings, LOG)
        try:
            self.saved = unseal(self.path.read_bytes(), _Saved, kind=b"PROM", version=1)
            parts, self.saved.parts = self.saved.parts, {}
            return Pipeline.restore(parts)
        except SnapshotError as error:
            raise UserError(f"{self.path}: {error}; move it away to learn again from Prometheus's history") from None

    def save(self, pipeline: Pipeline) -> int:
        whole = msgspec.structs.replace(self.saved, parts=pipeline.snapshot(everything=True).parts)
        data = seal(whole, kind=b"PROM", version=1)
        _replace(self.path, data)
        return len(data)

    def request(self, command: Command) -> Path:
        """Queue a command. The file's name is its id, and the file goes once the outcome is in the state."""
        self._queue.mkdir(exist_ok=True)
        command = msgspec.structs.replace(command, id=f"{time.time_ns():020}-{uuid.uuid4().hex}")
        path = self._queue / f"{command.id}.command"
        _replace(path, seal(command, kind=b"COMM", version=1))
        return path

    def pin_requests(self, pipeline: Pipeline) -> bool:
        """Pin the queued commands, and save them before they act: `pipeline.settle()` is left to the caller."""
        paths = sorted(self._queue.glob("*.command"))
        for path in paths:
            if path.stem not in pipeline.command_ids:  # a crash can leave the file of a pinned one
                outcomes = self.saved.outcomes | {path.stem: _pin(pipeline, path)}
                self.saved.outcomes = dict(list(outcomes.items())[-64:])
        if paths:
            self.save(pipeline)
        for path in paths:
            path.unlink()
        return bool(paths)

    def _beside(self, ending: str) -> Path:
        return self.path.with_name(f"{self.path.name}.{ending}")


def _pin(pipeline: Pipeline, path: Path) -> Outcome:
    """The command is tried on a copy first, so that its outcome is saved with it."""
    trial = Pipeline.restore(pipeline.snapshot(everything=True).parts)
    trial.settle()
    try:
        command = unseal(path.read_bytes(), Command, kind=b"COMM", version=1)
        trial.pin(command)
        pipeline.pin(command)
    except UserError as error:
        return Outcome(False, str(error))
    notices = [event for event in trial.settle().events if isinstance(event, NoticeEvent)]
    failures = [notice for notice in notices if notice.kind == "command_failed"]
    return Outcome(not failures, (failures or notices)[0].message if notices else "there is no model yet")


def _replace(path: Path, data: bytes) -> None:
    """After a crash or a power cut at any point, the file is the old one or the new one."""
    draft = path.with_name(f"{path.name}.new")
    with draft.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
