from types import SimpleNamespace

import numpy as np
import pytest

from stream_outliers.formats.messages import Messages
from stream_outliers.kafka.drivers.base import Partition
from stream_outliers.kafka.intake import Intake
from stream_outliers.kafka.pacing import PacedReader
from stream_outliers.kafka.settings import KafkaSettings
from tests.series.samples import adapter, connector, series

FAST, SLOW = Partition("vectors", 0), Partition("vectors", 1)
ENDS = {FAST: 100, SLOW: 100}


def paced(**changes):
    kafka = KafkaSettings(rekey=True, **changes)
    session = SimpleNamespace(
        settings=connector("prometheus"), cluster=SimpleNamespace(settings=kafka), intake=Intake(kafka)
    )
    reader = PacedReader(session, SimpleNamespace(seek=lambda _: None, position=lambda _: -1))
    reader.seek({FAST: 0, SLOW: 0})
    return reader


def minutes(log, start, stop, wild=None):
    """An offset is its sample's minute."""
    samples = [(labels, time + 10**8 * (value == wild), value) for labels, time, value in series("up", range(100))]
    return {log: Messages(*log, np.arange(100), np.full(100, -1), [], adapter(samples)).slice(start, stop)}


def released(reader, batches):
    return [offset for _, messages in reader.abreast(batches, ENDS) for offset in messages.offsets.tolist()]


@pytest.mark.parametrize("wild", [None, 0, 20, 99])
def test_a_partition_waits_for_a_slower_one_and_is_not_saved_past_what_it_gave(wild):
    reader = paced(timeout_seconds=3600)
    assert released(reader, minutes(FAST, 0, 100, wild)) == [] and reader.position(FAST) == 0
    order = released(reader, minutes(SLOW, 0, 50))
    assert 48 <= reader.position(FAST) <= 52
    order += released(reader, minutes(SLOW, 50, 100))
    assert sorted(order) == sorted([*range(100)] * 2) and (np.maximum.accumulate(order) - order).max() <= 3


def test_a_partition_that_delivers_nothing_is_not_waited_for_past_the_timeout():
    assert released(paced(timeout_seconds=1e-9), minutes(FAST, 0, 100)) == list(range(100))
