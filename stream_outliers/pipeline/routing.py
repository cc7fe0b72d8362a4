"""Re-keying: gives each message the key of its model, so that one partition gets all of a model's records."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from stream_outliers.formats.decoder import Refusal
from stream_outliers.formats.json_fields import read_key
from stream_outliers.formats.json_vectors import parse
from stream_outliers.formats.messages import Messages
from stream_outliers.pipeline.intake import Intake
from stream_outliers.pipeline.settings import PipelineSettings

_COPY_BITS = 20  # a position is the offset, then the number of the copy


class Router:
    def __init__(self, settings: PipelineSettings) -> None:
        self._settings = settings

    def route(self, messages: Messages) -> Messages:
        """What to produce to the re-key topic. The same message always gives the same keys and positions."""
        keys = self._keys(messages)
        counts = np.array([len(own) for own in keys], np.int64)
        rows = np.repeat(np.arange(len(messages)), counts)
        copies = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
        return replace(
            messages.take(rows),
            keys=[key for own in keys for key in own],
            sources=np.full(len(rows), messages.partition),
            source_positions=(messages.offsets[rows] << _COPY_BITS) + copies,
        )

    def _keys(self, messages: Messages) -> list[list[bytes]]:
        if self._settings.input.group_by_message_key:
            return [[key or b""] for key in messages.keys]
        if self._settings.input.group_by is None:
            return [[b""]] * len(messages)
        found: dict[int, dict[bytes, None]] = {}
        for run in Intake(self._settings).read(messages).runs:
            assert run.keys is not None
            for offset, key in zip(run.offsets.tolist(), run.keys.to_pylist(), strict=True):
                found.setdefault(offset, {})[key.encode()] = None
        pairs = zip(messages.offsets.tolist(), messages.values, strict=True)
        return [list(found.get(offset) or self._keys_of_refused(value)) for offset, value in pairs]

    def _keys_of_refused(self, value: bytes | None) -> list[bytes]:
        """JSON that is refused here may be sound to its model's decoder, which knows the fields from the whole log."""
        name, limits = self._settings.input.group_by, self._settings.limits
        if name and self._settings.input.format == "json" and value and len(value) <= limits.message_bytes:
            with suppress(Refusal, UnicodeError):
                parsed = parse(value, limits)
                items = parsed if isinstance(parsed, list) else [parsed]
                if items and all(isinstance(item, dict) for item in items):
                    return list(dict.fromkeys(read_key(item.get(name), name, limits).encode() for item in items))
        return [b""]
