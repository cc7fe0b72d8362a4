"""A file or standard input, gzipped or not, read once from start to end in bounded memory."""

import gzip
import io
import os
import select
import shutil
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from stream_outliers.errors import UserError

BLOCK_BYTES = 2**21
LONGEST_LINE = 2**26
_PAUSE = 0.1  # seconds: a pipe that is quiet for this long gets its verdicts so far
_HEAD_BYTES = 32


class _Rewound(io.RawIOBase):
    """A stream with its first bytes read ahead, which `peek` cannot promise on a pipe."""

    def __init__(self, stream: Any) -> None:
        self.head = self._unread = stream.read(_HEAD_BYTES)
        self._stream, self._position = stream, 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._unread[: len(buffer)] or self._stream.read1(len(buffer))
        self._unread = self._unread[len(data) :]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class Source:
    """`head` is the first bytes of the content. `size` is that of the file, or None for a pipe."""

    def __init__(self, name: str, file: IO[bytes]) -> None:
        self.name, self._file = name, file
        status = os.fstat(file.fileno())
        self.size = status.st_size if stat.S_ISREG(status.st_mode) else None
        content = _Rewound(file)
        self._zipped = content.head.startswith(b"\x1f\x8b")
        if self._zipped:
            content = _Rewound(gzip.GzipFile(fileobj=io.BufferedReader(content)))
        self.head: bytes = content.head
        self.stream = io.BufferedReader(content)
        self.share_read: float | None = None  # set by a reader that jumps about

    def progress(self) -> float | None:
        """The share of the file that has been read."""
        if self.share_read is not None or not self.size:
            return self.share_read
        return self._file.tell() / self.size

    def blocks(self, size: int = BLOCK_BYTES) -> Iterator[bytes]:
        """Whole lines, about `size` bytes at a time, with no byte order mark and every line ending as a newline."""
        pending, first = bytearray(), True
        while chunk := self.stream.read1(size):
            pending += chunk
            if len(pending) < size and not self._paused():
                continue
            # A carriage return at the very end may be half of a pair.
            end = pending.rfind(b"\n") + 1
            if end := max(end, pending.rfind(b"\r", end, -1) + 1):
                yield _lines(bytes(memoryview(pending)[:end]), first)
                pending, first = pending[end:], False
            elif len(pending) > LONGEST_LINE:
                raise UserError(f"{self.name} has a line longer than {LONGEST_LINE >> 20} MiB; put each row on its own")
        if pending:
            yield _lines(bytes(pending), first)

    @contextmanager
    def rest(self) -> Iterator[IO[bytes]]:
        """What is still unread, in a file that can seek: a temporary copy, if it is gzipped or comes through a pipe."""
        if self.size is not None and not self._zipped:
            self._file.seek(self.stream.tell())
            yield self._file
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(self.stream, copy)
            copy.seek(0)
            yield copy

    def _paused(self) -> bool:
        return self.size is None and os.name == "posix" and not select.select([self._file], [], [], _PAUSE)[0]


def count_lines(block: bytes) -> int:
    """Several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8)[:-1] == ord("\n"))) + 1


def _lines(block: bytes, first: bool) -> bytes:
    if first:
        block = block.removeprefix(b"\xef\xbb\xbf")
    return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block


@contextmanager
def open_source(path: str | Path) -> Iterator[Source]:
    """`-` is standard input."""
    name = "stdin" if str(path) == "-" else str(path)
    with ExitStack() as stack:
        file = sys.stdin.buffer if str(path) == "-" else stack.enter_context(open(path, "rb"))
        try:
            yield Source(name, file)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise UserError(f"{name} is a damaged or incomplete gzip file: {error}") from None
