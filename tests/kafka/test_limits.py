"""Topics whose max.message.bytes is small."""

import json

import pytest

from benchmarks.rig import Stream
from stream_outliers.formats.events import Culprit, EpisodeEvent, NoticeEvent, encode_event
from stream_outliers.kafka import records, topics
from stream_outliers.kafka.outbox import Outbox
from stream_outliers.kafka.sending import send_values
from stream_outliers.pipeline.output import Output
from stream_outliers.pipeline.settings import PipelineSettings
from tests.kafka.harness import assert_alerts_equal_scan, changed, work

LIMIT = 4096


def make_small(probe, *names):
    for name in names:
        topics.provide(probe, topics.Need(name, "small", (), 1, {"max.message.bytes": str(LIMIT)}))


@pytest.mark.parametrize(("driver", "rekey"), [("confluent-kafka", False), ("kafka-python", True)])
def test_batches_and_large_messages_stop_nothing(kafka, probe, driver, rekey):
    kafka = probe.settings = changed(kafka, driver=driver, rekey=rekey)
    make_small(probe, kafka.alerts, kafka.dead_letters, *[kafka.log] * rekey)
    good, bad = Stream().values(1000), [b"{" * size for size in (10, 3000, 4000, 4096, 500_000)] * 4
    probe.create_input().produce(good + bad)
    assert work(kafka, 1020, detector={"false_alarm_rate": 0.2}).counts["vectors"] == 1000
    letters = probe.values(kafka.dead_letters)
    assert len(letters) == 20 and sorted(map(len, letters))[:8] == [10] * 4 + [3000] * 4
    assert_alerts_equal_scan(probe, at_least=40)  # more than one batch holds


def test_send_keeps_its_batches_within_the_input_s_limit(kafka, probe, driver):
    make_small(probe, kafka.topic)
    values = Stream().values(1000)
    send_values(changed(kafka, driver=driver), PipelineSettings(), [values])
    assert probe.values(kafka.topic) == values


def test_a_long_event_is_shortened_and_one_that_cannot_be_becomes_a_dead_letter(kafka, probe):
    make_small(probe, kafka.alerts, kafka.dead_letters)
    features = [Culprit(letter * 1000, 1.0, 0.0, 0.1) for letter in "abcdefgh"]
    episode = EpisodeEvent("1", None, "", "e", "open", None, 0, None, 0, 2.0, 0, 1, features, details={"x": "y" * 9000})
    notice = NoticeEvent("2", None, "", "drift", 0, "é" * 9000)
    hopeless = NoticeEvent("3", None, "k" * 9000, "drift", 0, "")
    outbox = Outbox(probe, [kafka.alerts, kafka.dead_letters])
    outbox.publish(Output([episode, notice, hopeless]), "log/0")
    outbox.flush()
    first, second = probe.alerts()
    whole = json.loads(encode_event(episode))
    del whole["details"]
    assert first == whole | {"features": whole["features"][:2], "shortened": True}
    assert second["shortened"] and set(second["message"]) == {"é"}
    assert [letter[:25] for letter in probe.values(kafka.dead_letters)] == [encode_event(hopeless)[:25]]
    assert records.alert(episode, "log/0", 1 << 20).value == encode_event(episode)
