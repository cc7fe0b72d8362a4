"""A dump of one log with its pinned commands, which replays to the same events and ids.

It is JSON Lines: a header, then a line for each message or command. Keys and values are in base64.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Literal

import msgspec
import numpy as np

from stream_outliers.errors import UserError
from stream_outliers.formats.messages import Messages, Reject
from stream_outliers.formats.source import open_source
from stream_outliers.pipeline.commands import Command
from stream_outliers.pipeline.output import Output
from stream_outliers.pipeline.pipeline import Pipeline
from stream_outliers.pipeline.settings import PipelineSettings

DUMP_START = b'{"stream_outliers_dump":'


class _Header(msgspec.Struct):
    stream_outliers_dump: Literal[1]
    topic: str
    partition: int
    settings: PipelineSettings


class _Message(msgspec.Struct, tag="message", omit_defaults=True):
    offset: int
    timestamp: int = -1
    key: bytes | None = None
    value: bytes | None = None
    source: tuple[int, int] | None = None
    refused: Reject | None = None


class _Pinned(msgspec.Struct, tag="command"):
    command: Command


class DumpWriter:
    """`settings` are those that the log started with. Write a command before any message at or past its offset."""

    def __init__(self, file: IO[bytes], topic: str, partition: int, settings: PipelineSettings) -> None:
        self._file = file
        self._write([_Header(1, topic, partition, settings)])

    def messages(self, messages: Messages) -> None:
        nothing = [None] * len(messages)
        sources: Iterable[tuple[int, int] | None] = nothing
        if messages.sources is not None and messages.source_positions is not None:
            sources = zip(messages.sources.tolist(), messages.source_positions.tolist(), strict=True)
        offsets = messages.offsets.tolist()
        columns = offsets, messages.timestamps.tolist(), messages.keys or nothing, messages.values, sources
        self._write(list(map(_Message, *columns, map(messages.refused.get, offsets))))

    def command(self, command: Command) -> None:
        self._write([_Pinned(command)])

    def _write(self, lines: list[object]) -> None:
        self._file.write(msgspec.json.Encoder().encode_lines(lines))


class Replay:
    """Iterate over it for the outputs. `blocks` hold whole lines."""

    def __init__(self, name: str, blocks: Iterator[bytes], *, every_row: bool = False) -> None:
        first, _, self._rest = next(blocks, b"").partition(b"\n")
        self._name, self._blocks = name, blocks
        try:
            self._header = header = msgspec.json.decode(first, type=_Header)
        except ValueError as error:
            raise UserError(f"{name} does not start as a dump does: {error}") from None
        self.pipeline = Pipeline(header.settings, header.topic, header.partition, every_row=every_row)

    def __iter__(self) -> Iterator[Output]:
        yield self._feed(self._rest)
        yield from map(self._feed, self._blocks)

    def _feed(self, block: bytes) -> Output:
        try:
            lines = msgspec.json.Decoder(_Message | _Pinned).decode_lines(block)
            messages = self._columns([line for line in lines if isinstance(line, _Message)])
        except (ValueError, OverflowError, RecursionError) as error:
            raise UserError(f"{self._name} is damaged after offset {self.pipeline.position}: {error}") from None
        for line in lines:
            if isinstance(line, _Pinned):
                self.pipeline.schedule(line.command)
        return self.pipeline.feed(messages)

    def _columns(self, lines: list[_Message]) -> Messages:
        offsets = np.array([line.offset for line in lines], np.int64)
        if (np.diff(offsets) <= 0).any():
            raise ValueError("its offsets do not ascend")
        sources = np.array([line.source for line in lines if line.source], np.int64)
        rekeyed = len(sources) == len(lines) > 0
        return Messages(
            self._header.topic,
            self._header.partition,
            offsets,
            np.array([line.timestamp for line in lines], np.int64),
            [line.key for line in lines],
            [line.value for line in lines],
            sources[:, 0] if rekeyed else None,
            sources[:, 1] if rekeyed else None,
            {line.offset: line.refused for line in lines if line.refused},
        )


def replay(path: str | Path) -> Iterator[Output]:
    with open_source(path) as source:
        yield from Replay(source.name, source.blocks())
