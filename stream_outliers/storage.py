"""Stored state: MessagePack with numpy arrays, behind a header that holds its kind, version and checksum."""

import struct
import zlib
from typing import Any, TypeVar

import msgspec
import numpy as np

from stream_outliers.errors import SnapshotError

T = TypeVar("T")

_MAGIC = b"SOUT"
_HEADER = struct.Struct("<4s4sHI")


class _Array(msgspec.Struct, array_like=True):
    dtype: str
    shape: tuple[int, ...]
    data: bytes


def _encode(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return _Array(value.dtype.str, value.shape, value.tobytes())
    if isinstance(value, np.generic):
        return value.item()
    raise NotImplementedError(f"cannot store a {type(value).__name__}")


def _decode(shape: Any, value: Any) -> Any:
    if shape is object:  # such as the details of an episode
        return value
    array = msgspec.convert(value, _Array)
    return np.frombuffer(array.data, array.dtype).reshape(array.shape).copy()


def seal(state: object, *, kind: bytes, version: int) -> bytes:
    """Serialise structs, dataclasses, builtins and arrays. `kind` is four bytes that say what this is."""
    body = msgspec.msgpack.encode(state, enc_hook=_encode)
    return _HEADER.pack(_MAGIC, kind, version, zlib.crc32(body)) + body


def unseal(data: bytes, shape: type[T], *, kind: bytes, version: int) -> T:
    """Read what `seal` wrote as a `shape`, or raise `SnapshotError`."""
    if len(data) < _HEADER.size or not data.startswith(_MAGIC):
        raise SnapshotError("this is not a stream-outliers snapshot")
    _, found_kind, found_version, checksum = _HEADER.unpack_from(data)
    body = memoryview(data)[_HEADER.size :]
    if zlib.crc32(body) != checksum:
        raise SnapshotError("the snapshot is damaged: its checksum does not match")
    if found_kind != kind:
        raise SnapshotError(f"the snapshot is of kind {found_kind!r}, not {kind!r}")
    if found_version != version:
        raise SnapshotError(f"the snapshot has format version {found_version}; this release reads version {version}")
    try:
        return msgspec.msgpack.decode(body, type=shape, dec_hook=_decode)
    except (msgspec.DecodeError, ValueError, TypeError, RecursionError) as error:
        raise SnapshotError(f"the snapshot is damaged: {error}") from error
