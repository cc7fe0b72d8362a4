"""How polls are joined, and what the refit thread tells the worker."""

import threading

import numpy as np
import pytest

from stream_outliers.formats.messages import Messages
from stream_outliers.kafka.batching import gather
from stream_outliers.kafka.refits import Refits


class Backlog:
    """Two partitions in turn, without end."""

    def __init__(self, records, value):
        self.records, self.value, self.timeouts = records, value, []

    def poll(self, timeout):
        turn, partition = divmod(len(self.timeouts), 2)
        self.timeouts.append(timeout)
        offsets = turn * self.records + np.arange(self.records)
        keys = [b"%d" % offset for offset in offsets]
        return [Messages("vectors", partition, offsets, offsets + 7, keys, [self.value] * self.records)]


@pytest.mark.parametrize(
    ("records", "value", "models", "total"),
    [
        (3, b"a trickle is not kept waiting", 1000, 3),
        (1024, None, 1, 16_384),
        (1024, b"many models", 160, 20_480),
        (1024, b"no more than the bound", 10**6, 1 << 17),
        (1024, bytes(1 << 20), 1000, 1024),
    ],
    ids=range(5),
)
def test_polls_are_joined_in_order_and_within_bounds(records, value, models, total):
    reader = Backlog(records, value)
    batches = gather(reader, 0.05, models, backlog=2000)
    assert sum(map(len, batches.values())) == total
    assert all(reader.timeouts[:2]) and not any(reader.timeouts[2:])
    for log, messages in batches.items():
        assert messages.partition == log.number
        assert list(map(int, messages.keys)) == messages.offsets.tolist() == list(range(len(messages)))
        assert (messages.timestamps == messages.offsets + 7).all()


def test_each_refit_is_a_sign_of_life_and_keeps_the_thread_busy():
    signs, finish = [], threading.Event()
    with Refits() as refits:
        refits.on_submit = lambda: signs.append(threading.current_thread())
        refits.submit(finish.wait, 30)
        assert refits.busy and signs == [threading.current_thread()]
        finish.set()
    assert not refits.busy
