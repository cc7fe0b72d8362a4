"""What a worker tells whoever watches it."""

from typing import Protocol

from stream_outliers.pipeline.output import ModelStatus, Output

WORKER_COUNTERS = {
    "checkpoints": "Checkpoints saved.",
    "checkpoint_bytes": "Bytes of state written.",
    "damaged_snapshots": "Snapshots that could not be used, and were passed over for an earlier one.",
    "expired_records": "Offsets that retention removed before they were read.",
    "added_partitions": "Partitions that the input topic gained.",
    "rekeyed_messages": "Messages copied to the re-key topic.",
    "reconnects": "Times the worker lost the cluster and went back to its last checkpoints.",
}


class Observer(Protocol):
    """A log is named as topic/partition. Every call comes from the worker's own thread."""

    def record(self, log: str, output: Output) -> None: ...

    def report(self, log: str, models: list[ModelStatus], lag: int = 0) -> None:
        """About once a second for each log that is held, and first before any output."""

    def forget(self, log: str) -> None: ...

    def count(self, name: str, amount: float = 1) -> None: ...

    def beat(self, *, ready: bool) -> None: ...
