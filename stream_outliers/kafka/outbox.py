"""Records on their way out, within a bound: when the broker falls behind, the sender waits."""

from collections import deque
from collections.abc import Iterable, Sequence

from stream_outliers.formats.messages import Messages
from stream_outliers.kafka import records, topics
from stream_outliers.kafka.cluster import Cluster, pieces
from stream_outliers.kafka.drivers.base import BATCH_BYTES, Receipt, Record
from stream_outliers.pipeline.output import Output

MAX_UNCONFIRMED_BYTES = 16 << 20


class Outbox:
    """`room` is the bytes that a record may have on each of the topics that it writes."""

    def __init__(self, cluster: Cluster, written: Iterable[str]) -> None:
        self._settings = cluster.settings
        self._timeout = cluster.timeout
        self.room = {topic: topics.record_room(cluster, topic) for topic in written}
        # A topic's limit holds for a whole batch.
        self._producer = cluster.new_producer(min(BATCH_BYTES, *self.room.values()))
        self._unconfirmed: deque[tuple[Receipt, int]] = deque()
        self._bytes = 0

    def send(self, topic: str, records: Sequence[Record]) -> None:
        for piece, size in pieces(records):
            self._unconfirmed.append((self._producer.send(topic, piece), size))
            self._bytes += size
            self._confirm(MAX_UNCONFIRMED_BYTES)

    def publish(self, output: Output, log: str, messages: Messages | None = None) -> None:
        alerts, letters = self._settings.alerts, self._settings.dead_letters
        made = [records.alert(event, log, self.room[alerts]) for event in output.events]
        self.send(alerts, [record for record in made if records.size(record) <= self.room[alerts]])
        if misfits := [record for record in made if records.size(record) > self.room[alerts]]:
            self.send(letters, [records.undeliverable(record, log, self.room[letters]) for record in misfits])
        if messages is not None:
            self.send(letters, [records.rejected(reject, messages, self.room[letters]) for reject in output.rejects])

    def receipts(self) -> list[Receipt]:
        """Once these are good, all that was sent so far is delivered."""
        self._confirm(MAX_UNCONFIRMED_BYTES)
        return [receipt for receipt, _ in self._unconfirmed]

    def flush(self) -> None:
        self._confirm(0)

    def _confirm(self, allowed_bytes: int) -> None:
        while self._unconfirmed and (self._bytes > allowed_bytes or self._unconfirmed[0][0].settled.is_set()):
            self._unconfirmed[0][0].wait(self._timeout)
            self._bytes -= self._unconfirmed.popleft()[1]
