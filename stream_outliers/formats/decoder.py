"""The interface of a format, and how one refuses a message."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from stream_outliers.features.records import Ints, Produced, Reason
from stream_outliers.formats.messages import Messages
from stream_outliers.formats.source import BLOCK_BYTES, Source

# The most cells in one run of records, so that sparse input cannot blow up into one huge matrix.
RUN_CELLS = 2**22


class Refusal(Exception):
    def __init__(self, reason: Reason, detail: str) -> None:
        self.reason, self.detail = reason, detail


class Decoder(ABC):
    """Turns messages into records. What it yields must not depend on how the messages are cut into batches."""

    block_bytes = BLOCK_BYTES  # of a file, read at a time

    @abstractmethod
    def decode(self, messages: Messages) -> Produced:
        """Tombstones and oversized messages are gone already. A message gives records or one reject, never both."""

    def to_bytes(self) -> bytes:
        """What it has learned from the log, if anything."""
        return b""

    def decode_lines(self, block: bytes, offsets: Ints) -> Produced | None:
        """A quicker way to what `decode` gives for a block in which each line is a message. None if there is none."""
        return None

    def read_file(self, source: Source) -> Iterator[Produced] | None:
        """Records from a file of a layout of its own, offsets counting from 0. None if each line is a message."""
        return None

    def file_messages(self, source: Source) -> Iterator[list[bytes]]:
        """The file as messages that `decode` reads to the same records."""
        return (list(filter(None, map(bytes.strip, block.split(b"\n")))) for block in source.blocks())


def quoted(value: object) -> str:
    """Users' text, short and escaped, for a message."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
