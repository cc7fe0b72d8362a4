"""Keeps the input's partitions abreast in time while a backlog is re-keyed.

A fetch brings a megabyte of each partition, which can be hours of it. Copied like that, the first partition would
close the windows of all those hours, and the records of the others would be late.
"""

import math
import time
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from stream_outliers.features.records import Floats
from stream_outliers.formats.messages import Messages
from stream_outliers.kafka.drivers.base import Partition, Reader
from stream_outliers.kafka.session import Session
from stream_outliers.pipeline.intake import Intake

_HELD_BYTES, _LEAST_HELD_BYTES = 128 << 20, 2 << 20
_TIMES_READ, _MEDIAN_OF = 256, 5
_SLICES_A_TURN = 100


@dataclass(slots=True)
class _Held:
    messages: Messages
    times: Floats  # they ascend, from one batch to the next too
    size: int


@dataclass(slots=True)
class _Lane:
    next: int  # the offset to fetch
    held: deque[_Held] = field(default_factory=deque)
    reached: float = -math.inf
    heard: float = field(default_factory=time.monotonic)
    paused: bool = False


class PacedReader:
    """A `Reader` whose batches go through `abreast`, which holds back those that are ahead."""

    def __init__(self, session: Session, reader: Reader) -> None:
        self._session, self._reader, self._kafka = session, reader, session.cluster.settings
        windows = session.settings.windows
        self._slice = min(windows.seconds, windows.idle_seconds / 4)
        self._lanes: dict[Partition, _Lane] = {}
        self._paced: dict[Partition, _Lane] = {}

    def seek(self, positions: Mapping[Partition, int]) -> None:
        self._lanes = {log: _Lane(offset) for log, offset in positions.items()}
        inputs = {log: lane for log, lane in self._lanes.items() if log.topic != self._kafka.log}
        self._paced = inputs if len(inputs) > 1 and not self._session.settings.input.plain else {}
        self._reader.seek(positions)

    def poll(self, timeout: float) -> list[Messages]:
        return self._reader.poll(timeout)

    def position(self, partition: Partition) -> int:
        lane = self._lanes.get(partition)
        if lane and lane.held:
            return int(lane.held[0].messages.offsets[0])
        return lane.next if lane and lane.paused else self._reader.position(partition)

    def close(self) -> None:
        self._reader.close()

    def abreast(
        self, batches: Mapping[Partition, Messages], ends: Mapping[Partition, int]
    ) -> Iterator[tuple[Partition, Messages]]:
        for log, messages in batches.items():
            lane = self._lanes[log]
            lane.next, lane.heard = int(messages.offsets[-1]) + 1, time.monotonic()
            if log in self._paced:
                self._hold(lane, messages)
            else:
                yield log, messages
        if any(lane.held for lane in self._paced.values()):
            awaited = [lane.reached for log, lane in self._paced.items() if self._has_more(log, ends)]
            yield from self._release(min(awaited, default=math.inf) + self._slice)
            self._pause_the_full()

    def _hold(self, lane: _Lane, messages: Messages) -> None:
        times = np.maximum(self._times(messages), lane.reached if lane.held else -math.inf)
        lane.held.append(_Held(messages, times, int(messages.sizes.sum())))
        lane.reached = float(times[-1])

    def _times(self, messages: Messages) -> Floats:
        """Roughly, from a few records. The median keeps one wild time from holding up its partition."""
        every = np.arange(len(messages))
        evenly = every[:: len(messages) // _TIMES_READ + 1]
        some = messages.take(np.unique(np.concatenate([every[:_MEDIAN_OF], evenly, every[-_MEDIAN_OF:]])))
        runs = Intake(self._session.settings).read(self._session.intake.prepare(some)).runs
        offsets, times = some.offsets, some.timestamps / 1000
        if timed := [(run.offsets, run.stamps) for run in runs if run.stamps is not None]:
            offsets, times = map(np.concatenate, zip(*timed, strict=True))
        padded = np.pad(np.nan_to_num(times), _MEDIAN_OF // 2, "reflect")
        smooth = np.median(np.lib.stride_tricks.sliding_window_view(padded, _MEDIAN_OF), axis=1)
        return np.interp(messages.offsets, offsets, np.maximum.accumulate(smooth))

    def _has_more(self, log: Partition, ends: Mapping[Partition, int]) -> bool:
        """A partition that has a backlog but delivers none of it, as with no leader, is not waited for long."""
        lane = self._paced[log]
        if lane.paused:
            return lane.next < ends.get(log, math.inf)
        answers = time.monotonic() - lane.heard < self._kafka.timeout_seconds
        return answers and max(lane.next, self._reader.position(log)) < ends.get(log, math.inf)

    def _release(self, limit: float) -> Iterator[tuple[Partition, Messages]]:
        for _ in range(_SLICES_A_TURN):
            earliest = min((lane.held[0].times[0] for lane in self._paced.values() if lane.held), default=None)
            if earliest is None or earliest > limit:
                return
            until = min(earliest + self._slice, limit)
            for log, lane in self._paced.items():
                while lane.held and (count := int(np.searchsorted(lane.held[0].times, until, side="right"))):
                    head = lane.held.popleft()
                    if count < len(head.times):
                        rest = head.messages.slice(count, len(head.times))
                        lane.held.appendleft(_Held(rest, head.times[count:], head.size * len(rest) // len(head.times)))
                    yield log, head.messages.slice(0, count)

    def _pause_the_full(self) -> None:
        room, changed = max(_HELD_BYTES // len(self._paced), _LEAST_HELD_BYTES), False
        for lane in self._paced.values():
            full = sum(held.size for held in lane.held) > (room // 2 if lane.paused else room)
            changed, lane.paused = changed or full != lane.paused, full
        if changed:
            for lane in self._paced.values():
                lane.heard = time.monotonic()
            self._reader.seek({log: lane.next for log, lane in self._lanes.items() if not lane.paused})
