"""Raw little-endian float32: one vector a message, or many when `input.dimensions` says how wide they are."""

from itertools import pairwise
from typing import cast

import numpy as np

from stream_outliers.features.records import Produced, Records, Reject
from stream_outliers.formats.decoder import Decoder
from stream_outliers.formats.messages import Messages
from stream_outliers.formats.settings import InputSettings, Limits


class Float32Decoder(Decoder):
    def __init__(self, settings: InputSettings, limits: Limits) -> None:
        self._dimensions, self._most = settings.dimensions, limits.features

    def decode(self, messages: Messages) -> Produced:
        sizes = messages.sizes
        widths = sizes // 4 if self._dimensions is None else np.full(len(sizes), self._dimensions)
        good = (sizes > 0) & (sizes % np.maximum(4 * widths, 4) == 0) & (widths <= self._most)
        produced = Produced()
        if not good.all():
            refused = zip(messages.offsets[~good].tolist(), sizes[~good].tolist(), widths[~good].tolist(), strict=True)
            produced.rejects = [self._refusal(*message) for message in refused]
            messages, sizes, widths = messages.take(np.flatnonzero(good)), sizes[good], widths[good]
        for start, stop in pairwise([*np.flatnonzero(np.diff(widths, prepend=0)).tolist(), len(widths)]):
            joined = b"".join(cast(list[bytes], messages.values[start:stop]))
            values = np.frombuffer(joined, "<f4").reshape(-1, widths[start])
            offsets, indexes = messages.offsets[start:stop], np.zeros(stop - start, np.int64)
            if len(values) > len(offsets):
                counts = sizes[start:stop] // (4 * widths[start])
                indexes = np.arange(len(values)) - np.repeat(np.cumsum(counts) - counts, counts)
                offsets = np.repeat(offsets, counts)
            produced.runs.append(Records(offsets, indexes, np.full(len(values), np.nan), values))
        return produced

    def _refusal(self, offset: int, size: int, width: int) -> Reject:
        if size == 0 or size % 4:
            return Reject(offset, "malformed", f"{size} bytes are not a run of float32 numbers")
        if width > self._most:
            mend = "set input.dimensions if it holds several vectors"
            return Reject(offset, "too_many_features", f"{width} numbers, over limits.features = {self._most}; {mend}")
        return Reject(offset, "wrong_width", f"{size // 4} numbers are not a multiple of input.dimensions = {width}")
