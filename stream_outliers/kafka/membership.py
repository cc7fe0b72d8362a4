"""The worker's seat in its consumer group, on a thread so that a rebalance and scoring never wait on each other."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress

from stream_outliers.errors import UserError
from stream_outliers.kafka.drivers.base import BrokerError, Driver, Member, Partition

logger = logging.getLogger(__name__)

# A worker that has shown no life for this long is stuck, and leaves its partitions to others.
STUCK_SECONDS = 300.0


class Membership:
    def __init__(self, driver: Driver, topics: Sequence[str]) -> None:
        self._assigned: frozenset[Partition] | None = None
        self._failure: Exception | None = None
        self._alive = time.monotonic()
        self._positions: dict[Partition, int] = {}
        self._closing = threading.Event()
        member = driver.member(topics, self._on_assignment)
        self._thread = threading.Thread(target=self._keep_seat, args=(member,), name="membership", daemon=True)
        self._thread.start()

    def assigned(self) -> frozenset[Partition] | None:
        """None until the group has been joined."""
        if self._failure:
            raise self._failure
        return self._assigned

    def show_life(self) -> None:
        self._alive = time.monotonic()

    def commit(self, partition: Partition, position: int) -> None:
        """For lag tools only: a worker resumes from its snapshot."""
        self._positions[partition] = position

    def close(self) -> None:
        self._closing.set()
        self._thread.join(5)

    def _on_assignment(self, partitions: frozenset[Partition]) -> None:
        self._assigned = partitions

    def _keep_seat(self, member: Member) -> None:
        try:
            with closing(member):
                while not self._closing.is_set():
                    if time.monotonic() - self._alive > STUCK_SECONDS:
                        raise BrokerError("the worker was stuck, and left its group")
                    self._poll(member)
                    self._commit(member)
                self._commit(member)
        except Exception as error:
            self._failure = error

    def _poll(self, member: Member) -> None:
        try:
            member.poll(0.25)
        except BrokerError as error:
            if "session" in str(error).lower() and "invalid" in str(error).lower():
                raise UserError("kafka.session_seconds is outside the range that the broker allows") from None
            logger.warning("%s", error)
            self._closing.wait(1)

    def _commit(self, member: Member) -> None:
        positions = {partition: self._positions.pop(partition) for partition in list(self._positions)}
        if positions:
            with suppress(BrokerError):  # refused during a rebalance; the next checkpoint brings another
                member.commit(positions)
