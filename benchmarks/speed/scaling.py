"""Two workers against one on the same backlog, and from that the cores for ten million vectors a second.

python -m benchmarks.speed.scaling [--scale 1]
"""

import argparse
import math
import tempfile
import time
from contextlib import ExitStack
from typing import NamedTuple

from benchmarks.rig import WorkerProcess, wait_until
from benchmarks.speed.daemon import aged_model, with_model
from benchmarks.speed.loads import FORMATS, fill, new_producer, new_topic
from benchmarks.speed.rows import Row, print_table
from deploy.kafka.broker import Broker

FEATURES, PARTITIONS = 100, 2
ROWS = {"arrays": 1_000_000, "float32": 3_000_000, "blocks": 6_000_000}
WANTED_RATE = 10_000_000
HEADROOM = 0.6  # the share of a core that is planned for, so that a worker can catch up after a restart
SIZING_HEADINGS = ("Format", "Vectors a CPU-second", "Workers, extrapolated", "Input, GB a second")


class Drained(NamedTuple):
    by_clock: float
    by_cpu: float


class Sizing(NamedTuple):
    title: str
    rate: float
    row_bytes: float

    def cells(self):
        workers = math.ceil(WANTED_RATE / (self.rate * HEADROOM))
        return self.title, f"{self.rate:,.0f}", str(workers), f"{WANTED_RATE * self.row_bytes / 1e9:.1f}"


def drain(broker, form, pool, rows, count):
    """The backlog is one transaction, so it appears all at once, after the workers have shared the partitions."""
    kafka = with_model(new_topic(broker, PARTITIONS), aged_model(FEATURES))
    producer = new_producer(kafka, **{"transactional.id": kafka.topic, "transaction.timeout.ms": 600_000})
    producer.init_transactions(60)
    producer.begin_transaction()
    for partition in range(PARTITIONS):
        fill(producer, kafka.topic, pool, rows // PARTITIONS // form.rows_a_message(FEATURES), partition=partition)
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        tables = {"kafka": kafka, "input": form.settings(FEATURES)}
        workers = [stack.enter_context(WorkerProcess(folder, **tables)) for _ in range(count)]

        def total(name):
            return sum(each.metric(name) for each in workers)

        def settled():
            return all(each.metric("stream_outliers_models") == PARTITIONS // count for each in workers)

        wait_until(settled, "an even split", pause=0.5)
        cpu, began = total("process_cpu_seconds_total"), time.time()
        producer.commit_transaction(60)
        wait_until(lambda: total("stream_outliers_vectors_total") >= rows, "the backlog", 3600, pause=1)
        ended = max(each.metric("stream_outliers_last_vector_timestamp_seconds") for each in workers)
        return Drained(rows / (ended - began), rows / (total("process_cpu_seconds_total") - cpu))


def scaling_rows(broker, scale=1.0):
    """The rows of the comparison, and those of the sizing table."""
    compared, sizing = [], []
    for name, rows in ROWS.items():
        form, rows = FORMATS[name], max(1, int(rows * scale) // 10_000) * 10_000
        pool = form.pool(FEATURES)
        one, two = (drain(broker, form, pool, rows, count) for count in (1, 2))
        compared.append(Row(f"Two workers, {form.title}, by the clock", "one worker", two.by_clock, one.by_clock))
        compared.append(Row(f"Two workers, {form.title}, by CPU time", "one worker", two.by_cpu, one.by_cpu))
        sizing.append(Sizing(form.title, two.by_cpu, sum(map(len, pool)) / len(pool) / form.rows_a_message(FEATURES)))
    return compared, sizing


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1.0, help="of the backlog")
    options = parser.parse_args()
    with Broker() as broker:
        compared, sizing = scaling_rows(broker, options.scale)
    print_table(compared)
    print()
    print_table(sizing, SIZING_HEADINGS)


if __name__ == "__main__":
    main()
