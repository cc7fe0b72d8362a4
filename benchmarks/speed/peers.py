"""What the daemon is timed against. They use the clients directly, and of the product only its tuning."""

import json
import struct
import time
from contextlib import closing
from itertools import starmap

import confluent_kafka
import kafka as kafka_python
import msgspec
import numpy as np
import simdjson
from river.anomaly import HalfSpaceTrees

from benchmarks.speed.loads import FAST, field_names
from stream_outliers.kafka.worker import tuned_process


def batches(kafka, driver, start=0, wait=0.05):
    """Lists of values, without end. The first is empty, and comes once the client is set up."""
    if driver == FAST:
        options = {"group.id": "peer", "enable.auto.commit": False, "fetch.queue.backoff.ms": 10, "check.crcs": True}
        with closing(confluent_kafka.Consumer({"bootstrap.servers": kafka.brokers, **options})) as consumer:
            yield []
            consumer.assign([confluent_kafka.TopicPartition(kafka.topic, 0, start)])
            while True:
                yield list(map(confluent_kafka.Message.value, consumer.consume(1000, wait)))
    with closing(kafka_python.KafkaConsumer(bootstrap_servers=kafka.brokers, max_poll_records=1000)) as consumer:
        yield []
        consumer.assign([log := kafka_python.TopicPartition(kafka.topic, 0)])
        consumer.seek(log, start)
        while True:
            yield [record.value for record in consumer.poll(wait * 1000).get(log, ())]


def _rate(source, handle, rows):
    """`handle` returns the rows in a batch."""
    with tuned_process(), closing(source):
        next(source)
        began, done = time.process_time(), 0
        while done < rows:
            if values := next(source):
                done += handle(values)
        return done / (time.process_time() - began)


def usual_script(kafka, features, rows):
    """kafka-python, json and HalfSpaceTrees with its defaults. It sends no alert and saves nothing."""
    model = HalfSpaceTrees(limits=dict.fromkeys(range(features), (-10, 10)), seed=0)
    model.learn_one(dict.fromkeys(range(features), 0.0))  # builds the trees

    def handle(values):
        for value in values:
            row = dict(enumerate(json.loads(value)))
            model.score_one(row)
            model.learn_one(row)
        return len(values)

    return _rate(batches(kafka, "kafka-python"), handle, rows)


def decode_only(kafka, driver, name, features, rows):
    """From the topic to a matrix, with the quickest decoder that the product's libraries offer, and no checks."""
    pack = struct.Struct(f"{features}d").pack
    parse = simdjson.Parser().parse
    record = msgspec.json.Decoder(
        msgspec.defstruct("Row", [(n, float) for n in field_names(features)], gc=False)
    ).decode
    decode = {
        "arrays": lambda values: np.frombuffer(b"".join([parse(each).as_buffer(of_type="d") for each in values])),
        "objects": lambda values: np.frombuffer(
            b"".join(starmap(pack, map(msgspec.structs.astuple, map(record, values))))
        ),
    }.get(name, lambda values: np.frombuffer(b"".join(values), "<f4"))

    def handle(values):
        if name == "blocks":  # each is a matrix already
            return sum(len(np.frombuffer(value, "<f4").reshape(-1, features)) for value in values)
        return len(decode(values).reshape(-1, features))

    return _rate(batches(kafka, driver), handle, rows)
