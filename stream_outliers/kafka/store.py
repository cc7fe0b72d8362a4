"""Snapshots in a compacted topic: chunks under their digests, then a manifest that makes them count.

Every key holds its writer's epoch, and a writer removes only keys of its own epoch or an earlier one. So a worker
that was evicted, and writes late, cannot harm what its successor has saved.
"""

import hashlib
import logging
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Generic, NamedTuple, TypeVar

import msgspec

from stream_outliers.errors import SnapshotError
from stream_outliers.kafka.cluster import Cluster
from stream_outliers.kafka.drivers.base import Partition
from stream_outliers.kafka.topics import shelf
from stream_outliers.storage import seal, unseal

T = TypeVar("T")
logger = logging.getLogger(__name__)

CHUNK_BYTES = 256 << 10
_VERSION = 1
_KEY = re.compile(rb"/(?P<epoch>\d+)/(?:manifest-(?P<generation>\d+)|[0-9a-f]+)\Z")

Index = dict[str, list[bytes]]  # the keys of each part's chunks


class _Manifest(msgspec.Struct):
    position: int
    index: list[bytes]  # in chunks too: with many models it outgrows a record


def _digest(chunk: bytes | memoryview) -> bytes:
    return hashlib.sha256(chunk).hexdigest()[:32].encode()


def split(data: bytes, prefix: bytes, chunks: dict[bytes, memoryview]) -> list[bytes]:
    """Adds the chunks of `data` to `chunks`, and returns their keys in order."""
    keys = []
    for start in range(0, len(data), CHUNK_BYTES):
        chunk = memoryview(data)[start : start + CHUNK_BYTES]
        keys.append(prefix + _digest(chunk))
        chunks[keys[-1]] = chunk
    return keys


def join(keys: Iterable[bytes], chunks: Mapping[bytes, bytes]) -> bytes:
    pieces = []
    for key in keys:
        if key not in chunks:
            raise SnapshotError("a chunk is missing")
        if not key.endswith(_digest(chunks[key])):
            raise SnapshotError("a chunk does not match its checksum")
        pieces.append(chunks[key])
    return b"".join(pieces)


class Restored(NamedTuple, Generic[T]):
    state: T
    position: int
    passed_over: int  # newer snapshots that were damaged


class SnapshotStore:
    """The snapshots of one log, as they stood when this was made. It keeps the two newest."""

    def __init__(self, cluster: Cluster, log: Partition, epoch: int = -1) -> None:
        self._cluster = cluster
        self._log = log
        self._shelf = shelf(cluster.settings, log)
        self._prefix = f"{log}/{epoch}/".encode()
        self._found = cluster.read_latest(self._shelf, f"{log}/".encode())
        self._names = {key: name for key in self._found if (name := _KEY.search(key))}
        self._stored = {key for key, name in self._names.items() if int(name["epoch"]) <= epoch}
        self._newest: set[bytes] = set()
        self._index: Index = {}
        self._generation = 0
        self.last_position: int | None = None  # by the newest manifest that can be read, whatever its chunks

    def load(self, restore: Callable[[dict[str, bytes]], T], *, since_epoch: int = 0) -> Restored[T] | None:
        """The newest snapshot that `restore` accepts. None only if there is no snapshot at all."""
        found, self._found = self._found, {}
        manifests = sorted(
            (
                (int(name["epoch"]), int(name["generation"]), key)
                for key, name in self._names.items()
                if name["generation"] and int(name["epoch"]) >= since_epoch
            ),
            reverse=True,
        )
        faults: list[str] = []
        for _, _, key in manifests:
            try:
                manifest = unseal(found[key], _Manifest, kind=b"MANI", version=_VERSION)
                self.last_position = self.last_position or manifest.position
                index = unseal(join(manifest.index, found), Index, kind=b"INDX", version=_VERSION)
                state = restore({name: join(keys, found) for name, keys in index.items()})
            except SnapshotError as error:
                faults.append(str(error))
                logger.error("snapshot %s cannot be used, so the one before it is tried: %s", key.decode(), error)
                continue
            self._newest = {key, *manifest.index}.union(*index.values())
            return Restored(state, manifest.position, len(faults))
        if faults:
            raise SnapshotError(
                f"no snapshot of {self._log} in topic {self._shelf.topic} can be used ({faults[0]}); to give up its"
                f" models and go on, run `stream-outliers model reset --partition {self._log.number}`"
            )
        return None

    def save(self, position: int, changed: Mapping[str, bytes], names: Iterable[str]) -> int:
        """The first call must bring every part. Returns the bytes written."""
        chunks: dict[bytes, memoryview] = {}
        index = {
            name: split(changed[name], self._prefix, chunks) if name in changed else self._index[name] for name in names
        }
        manifest = _Manifest(position, split(seal(index, kind=b"INDX", version=_VERSION), self._prefix, chunks))
        fresh = {key: chunk for key, chunk in chunks.items() if key not in self._stored}
        self._cluster.write(self._shelf, fresh.items())

        self._generation += 1
        key = self._prefix + b"manifest-%d" % self._generation
        self._cluster.write(self._shelf, [(key, seal(manifest, kind=b"MANI", version=_VERSION))])

        newest = {key, *manifest.index}.union(*index.values())
        kept = newest | self._newest
        # Manifests go first, so that none is ever left without its chunks.
        stale = sorted(self._stored - kept, key=lambda key: b"/manifest-" not in key)
        self._cluster.write(self._shelf, [(key, None) for key in stale])
        self._index, self._newest, self._stored = index, newest, (self._stored & kept) | newest
        return sum(map(len, fresh.values()))
