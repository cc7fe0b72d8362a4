"""A pipeline's stored form: a head, and one part for each model, which is rewritten only when it changes."""

import hashlib
import zlib
from collections.abc import Mapping

import msgspec

from stream_outliers.errors import SnapshotError
from stream_outliers.pipeline.clock import Clock
from stream_outliers.pipeline.commands import Command
from stream_outliers.pipeline.settings import PipelineSettings
from stream_outliers.storage import seal, unseal

HEAD = "head"


class Head(msgspec.Struct):
    settings: PipelineSettings
    topic: str
    partition: int
    budget: int
    position: int = 0
    clock: Clock = msgspec.field(default_factory=Clock)
    decoder: bytes = b""
    marks: dict[int, int] = {}
    queue: list[Command] = []
    sequence: int = 0  # of the next command
    command_ids: list[str] = []
    checksums: dict[str, int] = {}  # of the models' parts, in order of admission

    def to_bytes(self) -> bytes:
        return seal(self, kind=b"HEAD", version=1)


def part_name(key: str) -> str:
    return f"model-{hashlib.blake2b(key.encode(), digest_size=12).hexdigest()}"


def read_parts(parts: Mapping[str, bytes]) -> tuple[Head, list[bytes]]:
    """The head and its models' parts. A part that is whole, but from another snapshot, is damage too."""
    if HEAD not in parts:
        raise SnapshotError("the snapshot is damaged: its head is missing")
    head = unseal(parts[HEAD], Head, kind=b"HEAD", version=1)
    for name, checksum in head.checksums.items():
        if name not in parts or zlib.crc32(parts[name]) != checksum:
            raise SnapshotError(f"the snapshot is damaged: its part {name} is missing or does not match")
    return head, [parts[name] for name in head.checksums]
