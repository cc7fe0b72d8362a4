"""Does a worker's memory stay flat? One worker for each driver reads the same endless stream from a real broker.

python -m benchmarks.soak [--minutes 20] [--rate 1000]
"""

import argparse
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack

import msgspec

from benchmarks.rig import Probe, Stream, WorkerProcess, wait_until
from deploy.kafka.broker import Broker
from stream_outliers.kafka.settings import KafkaSettings

DRIVERS = ("kafka-python", "confluent-kafka")
FEATURES = 30
STEADY_HOSTS = 4
ALLOWED_GROWTH = 1.05
COUNTERS = ("vectors", "outliers", "rejects", "evicted_keys", "refits", "checkpoints", "reconnects")


def one_second(streams, second, rate):
    """Steady hosts, a host that lives for ten seconds, and a broken message."""
    hosts = [*(f"host-{number}" for number in range(STEADY_HOSTS)), f"pod-{second // 10}"]
    share = rate // len(hosts)
    return [
        b"{broken",
        *(v for stream, host in zip(streams, hosts, strict=True) for v in stream.values(share, host=host)),
    ]


def soak(minutes, rate):
    """For each driver: resident megabytes every ten seconds, and the counters at the end."""
    with ExitStack() as stack:
        kafka = KafkaSettings(brokers=stack.enter_context(Broker()).address)
        probe = stack.enter_context(Probe(kafka)).create_input()
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        tables = {"input": {"group_by": "host"}, "limits": {"idle_key_seconds": 60}}
        workers = {
            name: stack.enter_context(
                WorkerProcess(folder, kafka=msgspec.structs.replace(kafka, driver=name, group=name), **tables)
            )
            for name in DRIVERS
        }
        wait_until(lambda: all(worker.get("/readyz") for worker in workers.values()), "the workers")
        streams = [Stream(FEATURES, seed) for seed in range(STEADY_HOSTS + 1)]
        memory, began = {name: [] for name in DRIVERS}, time.monotonic()
        for second in range(int(minutes * 60)):
            probe.produce(one_second(streams, second, rate))
            if second % 10 == 9:
                for name, worker in workers.items():
                    memory[name].append(worker.metric("process_resident_memory_bytes") / 1e6)
            time.sleep(max(0, began + second + 1 - time.monotonic()))
        return {
            name: (memory[name], {each: int(worker.metric(f"stream_outliers_{each}_total")) for each in COUNTERS})
            for name, worker in workers.items()
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rate", type=int, default=1000, help="messages a second")
    options = parser.parse_args()
    flat = True
    for name, (memory, counters) in soak(options.minutes, options.rate).items():
        size = len(memory) // 4
        quarters = [statistics.median(memory[start : start + size]) for start in range(0, 4 * size, size)]
        flat &= quarters[3] <= ALLOWED_GROWTH * quarters[1]  # the first quarter fills the buffers
        print(
            f"{name}: median MB by quarter {[round(each, 1) for each in quarters]}, peak {max(memory):.1f}; {counters}"
        )
    sys.exit(0 if flat else "memory grew")


if __name__ == "__main__":
    main()
