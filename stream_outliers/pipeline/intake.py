"""From messages to records: drops what must not be decoded, decodes, and adds what the messages themselves know."""

from collections import Counter

import numpy as np
import pyarrow as pa

from stream_outliers.features.records import Ints, Produced, Records, Reject
from stream_outliers.formats.choice import make_decoder
from stream_outliers.formats.messages import Messages
from stream_outliers.pipeline.settings import PipelineSettings

_LAST_MILLISECOND = 1e14  # a producer can set any timestamp; one past the year 5138 counts as none


class Intake:
    def __init__(self, settings: PipelineSettings, state: bytes = b"", marks: dict[int, int] | None = None) -> None:
        self.decoder = make_decoder(settings.input, settings.limits, state)
        self.marks = marks or {}  # the last position seen from each source of a re-key topic
        self._settings = settings

    def read(self, messages: Messages) -> Produced:
        counts = Counter(messages=len(messages))
        if messages.sources is not None and messages.source_positions is not None:
            fresh = self._fresh(messages.sources, messages.source_positions)
            counts["duplicates"] = len(messages) - len(fresh)
            messages = messages.take(fresh)
        if messages.sizes.min(initial=0) < 0:
            present = np.flatnonzero(messages.sizes >= 0)
            counts["tombstones"] = len(messages) - len(present)
            messages = messages.take(present)
        rejects = self._refusals(messages)
        if rejects:
            messages = messages.take(np.flatnonzero(~np.isin(messages.offsets, list(rejects))))
        produced = self.decoder.decode(messages) if len(messages) else Produced()
        produced.rejects += rejects.values()
        produced.counts = counts + (produced.counts or Counter())
        keyed = self._settings.input.group_by_message_key or (self._settings.grouped and messages.sources is not None)
        keys = _text(messages.keys) if keyed and produced.runs else None
        produced.runs = [run for whole in produced.runs if len(run := _complete(whole, messages, keys))]
        return produced

    def _fresh(self, sources: Ints, positions: Ints) -> Ints:
        fresh = np.zeros(len(sources), bool)
        for source in np.unique(sources).tolist():
            own = sources == source
            highest = np.maximum.accumulate(np.concatenate([[self.marks.get(source, -1)], positions[own]]))
            fresh[own] = positions[own] > highest[:-1]
            self.marks[source] = int(highest[-1])
        return np.flatnonzero(fresh)

    def _refusals(self, messages: Messages) -> dict[int, Reject]:
        limits, offsets = self._settings.limits, messages.offsets
        found = {}
        if self._settings.input.group_by_message_key:
            sizes = np.array([len(key or b"") for key in messages.keys or [None] * len(messages)])
            for offset in offsets[sizes == 0].tolist():
                found[offset] = Reject(
                    offset, "no_key", "the message has no key, and input.group_by_message_key is set"
                )
            for offset in offsets[sizes > limits.name_length].tolist():
                detail = f"the key is longer than limits.name_length = {limits.name_length}"
                found[offset] = Reject(offset, "too_large", detail)
        large = messages.sizes > limits.message_bytes
        for offset, size in zip(offsets[large].tolist(), messages.sizes[large].tolist(), strict=True):
            detail = f"{size} bytes, over limits.message_bytes = {limits.message_bytes}"
            found[offset] = Reject(offset, "too_large", detail)
        if messages.refused:
            found |= {offset: messages.refused[offset] for offset in offsets.tolist() if offset in messages.refused}
        return found


def _text(keys: list[bytes | None]) -> pa.Array:
    try:
        return pa.array(keys, pa.binary()).fill_null(b"").cast(pa.string())
    except pa.ArrowInvalid:
        return pa.array([(key or b"").decode(errors="backslashreplace") for key in keys])


def _complete(records: Records, messages: Messages, keys: pa.Array | None) -> Records:
    one_each = np.array_equal(records.offsets, messages.offsets)
    rows = np.arange(len(records)) if one_each else np.searchsorted(messages.offsets, records.offsets)
    sent = messages.timestamps[rows]
    sent = np.where((sent >= 0) & (sent < _LAST_MILLISECOND), sent / 1000, np.nan)
    records.stamps = np.where(np.isnan(records.times), sent, records.times)
    if messages.sources is not None:
        records.sources = messages.sources[rows]
    if keys is not None and records.keys is None:
        records.keys = keys.take(rows)
    elif keys is not None:
        # A message with several keys was re-keyed once for each. This copy stands for one of them.
        return records.take(np.flatnonzero(np.asarray(records.keys) == np.asarray(keys.take(rows))))
    return records
