"""The `model` commands on a state file. A running poller takes them from a queue; with none, they are saved at once."""

import time
from typing import IO

from stream_outliers.errors import UserError
from stream_outliers.kafka.steering import Outcome
from stream_outliers.pipeline.commands import Command
from stream_outliers.pipeline.pipeline import Pipeline
from stream_outliers.pipeline.settings import PipelineSettings
from stream_outliers.promql.settings import PromqlSettings
from stream_outliers.promql.store import Store


class FileControl:
    def __init__(self, promql: PromqlSettings, settings: PipelineSettings, *, create: bool = False) -> None:
        """`create` is for an import before the first run."""
        self._store = Store(promql.state, settings)
        self.settings = self._store.settings
        if not create and not self._store.path.exists():
            raise UserError(f"there is no state in {self._store.path}: check promql.state, or start `run` first")

    def partitions(self) -> list[int]:
        return [0]

    def pipeline(self, partition: int) -> Pipeline:
        pipeline = self._store.load()
        pipeline.settle()
        return pipeline

    def home_of(self, key: str) -> int:
        return 0

    def submit(self, command: Command, partitions: list[int], wait: float) -> dict[int, Outcome]:
        store, deadline = self._store, time.monotonic() + wait
        request = store.request(command)
        while request.exists():
            with store.locked() as mine:
                if mine:
                    store.pin_requests(store.load())
                    break
            if time.monotonic() >= deadline:
                return {0: Outcome(False, f"`run` did not answer in {wait:g} s; it stays queued, and will act")}
            time.sleep(0.05)
        store.load()
        return {0: store.saved.outcomes[request.stem]}

    def dump(self, partition: int, file: IO[bytes]) -> None:
        raise UserError("promql has no log to dump; Prometheus keeps the history, which `run --once` reads again")
