"""Which models an operator means, wherever their state is kept."""

from collections.abc import Iterator
from typing import IO, NamedTuple, Protocol

from stream_outliers.errors import UserError
from stream_outliers.pipeline.commands import Command
from stream_outliers.pipeline.output import ModelStatus
from stream_outliers.pipeline.pipeline import Pipeline
from stream_outliers.pipeline.settings import PipelineSettings


class Outcome(NamedTuple):
    done: bool
    message: str


class Control(Protocol):
    """The logs of one deployment, by number."""

    settings: PipelineSettings

    def partitions(self) -> list[int]: ...

    def pipeline(self, partition: int) -> Pipeline | None:
        """A copy, as of the last checkpoint."""

    def home_of(self, key: str) -> int | None:
        """The partition that a key's records reach, where that is known before the first of them."""

    def submit(self, command: Command, partitions: list[int], wait: float) -> dict[int, Outcome]: ...

    def dump(self, partition: int, file: IO[bytes]) -> None: ...


class Selection:
    def __init__(self, control: Control, key: str | None, partition: int | None) -> None:
        self._control = control
        self._key = key
        self._partitions = control.partitions()
        if not self._partitions:
            raise UserError("there is no such input topic: check --topic and --config")
        if partition is not None:
            if partition not in self._partitions:
                raise UserError(f"there is no partition {partition}; the last is {self._partitions[-1]}")
            self._partitions = [partition]

    def models(self) -> Iterator[tuple[int, Pipeline, ModelStatus]]:
        found = False
        for match in self._matches():
            found = True
            yield match
        if not found:
            raise UserError("no model is saved yet" if self._key is None else f"no model has the key {self._key!r}")

    def export(self) -> bytes:
        models = self.models()
        _, pipeline, model = next(models)
        if next(models, None):
            raise UserError("there are several models: choose one with --key or --partition (`model show` lists them)")
        return pipeline.export(model.key)

    def dump(self, file: IO[bytes]) -> None:
        partitions = self._partitions if self._key is None else [number for number, _, _ in self.models()]
        if len(partitions) > 1:
            raise UserError("a dump holds one log: choose it with --partition")
        self._control.dump(partitions[0], file)

    def submit(self, command: Command, wait: float) -> dict[int, Outcome]:
        if command.action == "import":
            partitions = self._import_targets(command)
        else:
            partitions = self._partitions if self._key is None else [number for number, _, _ in self.models()]
        return self._control.submit(command, partitions, wait)

    def _matches(self) -> Iterator[tuple[int, Pipeline, ModelStatus]]:
        for number in self._partitions:
            if pipeline := self._control.pipeline(number):
                yield from ((number, pipeline, each) for each in pipeline.statuses() if self._key in (None, each.key))

    def _import_targets(self, command: Command) -> list[int]:
        # The worker checks it too, but there may be none to tell the operator.
        Pipeline(self._control.settings, "").pin(command)
        if self._key is None or len(self._partitions) == 1:
            return self._partitions
        if (home := self._control.home_of(self._key)) is not None:
            return [home]
        if holders := [number for number, _, _ in self._matches()]:
            return holders
        raise UserError(f"no record of key {self._key!r} has come yet: say with --partition where they will arrive")
