"""Time from produce to alert, beside a bare relay that reads the same messages at the same time.

python -m benchmarks.speed.latency [--seconds 25]
"""

import argparse
import itertools
import json
import multiprocessing
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime
from typing import NamedTuple

import confluent_kafka
import numpy as np

from benchmarks.rig import Probe, WorkerProcess, wait_until
from benchmarks.speed.daemon import aged_model, daemon_rate, loaded_topic, with_model
from benchmarks.speed.loads import FAST, FORMATS, PURE, fill, new_producer, new_topic
from benchmarks.speed.rows import print_table
from deploy.kafka.broker import Broker

FEATURES = 100
LEAD_IN = 1000  # rows that take a new model through its warm-up
ALERTS_A_SECOND = 10  # at the least; `false_alarm_rate` is raised to give them
ALLOWED_MS = 50
HEADINGS = ("Load", "Alerts", "Refits", "Checkpoints", "p50, ms", "p99", "Longest")
HEADINGS += ("Relay's p50", "Its p99", "Its longest", "Target for p99")


class Latency(NamedTuple):
    load: str
    ours: np.ndarray  # milliseconds
    relay: np.ndarray
    refits: int
    checkpoints: int
    allowed: float | None  # over the relay's p99

    def cells(self):
        ours, relay = np.percentile(self.ours, [50, 99, 100]), np.percentile(self.relay, [50, 99, 100])
        figures = (f"{each:,.0f}" for each in (len(self.ours), self.refits, self.checkpoints, *ours, *relay))
        if self.allowed is None:
            return self.load, *figures, ""
        return self.load, *figures, f"+{self.allowed:g}, {'met' if ours[1] <= relay[1] + self.allowed else 'missed'}"


def _relay(kafka, target, every, stop):
    """It decodes nothing, and passes on the time of one message in `every`."""
    options = {"group.id": "relay", "enable.auto.commit": False, "fetch.queue.backoff.ms": 10}
    producer = new_producer(kafka, **{"linger.ms": 0})
    with closing(confluent_kafka.Consumer({"bootstrap.servers": kafka.brokers, **options})) as consumer:
        consumer.assign([confluent_kafka.TopicPartition(kafka.topic, 0, 0)])
        while (message := consumer.poll(0.1)) is not None or not stop.is_set():
            if message is not None and message.offset() % every == 0:
                sent = datetime.fromtimestamp(message.timestamp()[1] / 1000, UTC)
                producer.produce(target, json.dumps({"type": "vector", "time": sent.isoformat()}))
    producer.flush(30)


def _delays(probe, topic, since):
    """An event holds its message's time, and the broker dates the event as it appends it."""
    delays = []
    for messages in probe.read(probe.partitions(topic)[0]):
        for appended, event in zip(messages.timestamps.tolist(), map(json.loads, messages.values), strict=True):
            if event["type"] == "vector" and (sent := datetime.fromisoformat(event["time"]).timestamp()) >= since:
                delays.append(appended - sent * 1000)
    return np.array(delays)


def _pace(producer, topic, values, rate, seconds):
    began, sent = time.monotonic(), 0
    while sent < rate * seconds:
        for value in itertools.islice(values, int((time.monotonic() - began) * rate) + 1 - sent):
            producer.produce(topic, value, None, 0)
            sent += 1
        producer.poll(0)
        time.sleep(0.001)
    producer.flush(30)
    return sent


def measure(broker, driver, rate, seconds, model=None, allowed=None):
    kafka, pool = with_model(new_topic(broker), model, driver=driver), FORMATS["arrays"].pool(FEATURES)
    relayed, detector = f"{kafka.topic}.relayed", {"false_alarm_rate": max(0.001, ALERTS_A_SECOND / rate)}
    spawn = multiprocessing.get_context("spawn")
    stop, producer = spawn.Event(), new_producer(kafka, **{"linger.ms": 1})
    relay = spawn.Process(target=_relay, args=(kafka, relayed, max(1, rate // 100), stop), daemon=True)
    with Probe(kafka) as probe, tempfile.TemporaryDirectory() as folder:
        for topic in (kafka.alerts, relayed):
            probe.admin.create(topic, 1, {"message.timestamp.type": "LogAppendTime"})
        fill(producer, kafka.topic, pool, LEAD_IN)
        relay.start()
        with WorkerProcess(folder, kafka=kafka, detector=detector) as daemon:

            def count(name):
                return daemon.metric(f"stream_outliers_{name}_total")

            wait_until(lambda: count("vectors") == LEAD_IN and probe.values(relayed), "the lead-in", pause=1)
            time.sleep(1)  # for the metrics of the models to be renewed
            before, since = (count("refits"), count("checkpoints")), time.time()
            sent = _pace(producer, kafka.topic, itertools.cycle(pool[LEAD_IN:]), rate, seconds)
            wait_until(lambda: count("vectors") == LEAD_IN + sent, "the last message", pause=0.5)
            during = count("refits") - before[0], count("checkpoints") - before[1]
            daemon.stop()
        stop.set()
        relay.join()
        delays = (_delays(probe, topic, since) for topic in (kafka.alerts, relayed))
        return Latency(f"{rate:,} messages a second, {driver}", *delays, *during, allowed)


def latency_rows(broker, seconds=25):
    """The slow stream has a young model, which refits every few seconds."""
    for driver in (FAST, PURE):
        yield measure(broker, driver, 100, seconds, allowed=ALLOWED_MS)
    model, rows = aged_model(FEATURES), 300_000
    top = daemon_rate(loaded_topic(broker, FORMATS["arrays"], FEATURES, rows), rows, model)
    yield measure(broker, FAST, int(round(top / 2, -3)), seconds / 2, model)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=25)
    options = parser.parse_args()
    with Broker() as broker:
        print_table(latency_rows(broker, options.seconds), HEADINGS)


if __name__ == "__main__":
    main()
