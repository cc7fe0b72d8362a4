"""Records that are vectors already. All that is left to do is to hold a model to one shape."""

import msgspec

from stream_outliers.features.records import Produced, Records
from stream_outliers.features.stage import Stage
from stream_outliers.storage import seal, unseal

_NAMED = 0
# A stray first message must not fix the shape for ever: until this many vectors agree, a longer run outvotes them.
_SETTLED = 8


class _Shape(msgspec.Struct):
    width: int = _NAMED
    agreed: int = 0
    rival: int = _NAMED
    rival_vectors: int = 0


class PlainVectors(Stage):
    def __init__(self, dimensions: int | None, state: bytes | None = None) -> None:
        self._shape = _Shape() if state is None else unseal(state, _Shape, kind=b"PLAI", version=1)
        if dimensions is not None and self._shape.width not in (_NAMED, dimensions):
            self._shape = _Shape()

    def process(self, records: Records) -> Produced:
        assert records.values is not None
        shape = self._shape
        width = records.values.shape[1] if records.names is None else _NAMED
        produced = Produced()
        if shape.agreed and width != shape.width:
            seen = shape.rival_vectors if shape.rival == width else 0
            refused = len(records) if shape.agreed >= _SETTLED else min(len(records), _SETTLED - seen)
            detail = f"the model reads {_describe(shape.width)}, and this has {_describe(width)}"
            produced.rejects = records.take(slice(refused)).refuse("wrong_width", detail)
            shape.rival, shape.rival_vectors = width, min(seen + refused, _SETTLED)
            if refused == len(records):
                return produced
            records, shape.agreed = records.take(slice(refused, None)), 0
        self._shape = _Shape(width, min(shape.agreed + len(records), _SETTLED))
        produced.runs.append(records)
        return produced

    def to_bytes(self) -> bytes:
        return seal(self._shape, kind=b"PLAI", version=1)


def _describe(width: int) -> str:
    return "named fields" if width == _NAMED else f"{width} numbers"
