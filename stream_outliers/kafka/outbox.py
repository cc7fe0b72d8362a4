"""Records on their way out, within a bound: when the broker falls behind, the sender waits."""

from collections import deque
from collections.abc import Sequence

from stream_outliers.formats.events import encode_event
from stream_outliers.formats.messages import Messages, Reject
from stream_outliers.kafka.cluster import Cluster, pieces
from stream_outliers.kafka.drivers.base import Receipt, Record
from stream_outliers.pipeline.output import Output

MAX_UNCONFIRMED_BYTES = 16 << 20
# Fits a topic with Kafka's default limit. The whole message is still in the input, at the offset in the headers.
MAX_DEAD_LETTER_BYTES = 900_000


class Outbox:
    def __init__(self, cluster: Cluster) -> None:
        self._settings = cluster.settings
        self._timeout = cluster.timeout
        self._producer = cluster.new_producer()
        self._unconfirmed: deque[tuple[Receipt, int]] = deque()
        self._bytes = 0

    def send(self, topic: str, records: Sequence[Record]) -> None:
        for piece, size in pieces(records):
            self._unconfirmed.append((self._producer.send(topic, piece), size))
            self._bytes += size
            self._confirm(MAX_UNCONFIRMED_BYTES)

    def publish(self, output: Output, log: str, messages: Messages | None = None) -> None:
        # The key keeps one model's events in order.
        alerts = [Record((event.key or log).encode(), encode_event(event)) for event in output.events]
        self.send(self._settings.alerts, alerts)
        if messages is not None:
            self.send(self._settings.dead_letters, [_dead_letter(reject, messages) for reject in output.rejects])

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


def _dead_letter(reject: Reject, messages: Messages) -> Record:
    index = int(messages.offsets.searchsorted(reject.offset))
    value = messages.values[index] or b""
    source = f"{messages.topic}/{messages.partition}/{reject.offset}"
    headers = {"reason": reject.reason, "detail": reject.detail[:1000], "source": source, "bytes": str(len(value))}
    encoded = [(name, text.encode(errors="replace")) for name, text in headers.items()]
    return Record(source.encode(), value[:MAX_DEAD_LETTER_BYTES], headers=encoded)
