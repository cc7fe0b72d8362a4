"""Kill, freeze, add and remove workers on a real broker, then compare their alerts with `scan`'s.

python -m benchmarks.faults [--kills 50] [--rekey] [--brokers 1] [--seed 0]
"""

import argparse
import itertools
import json
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import msgspec
from kafka import KafkaAdminClient

from benchmarks.rig import COMMAND, Probe, Stream, WorkerProcess, compare, wait_until
from deploy.kafka.broker import brokers
from stream_outliers.kafka import topics
from stream_outliers.kafka.cluster import Cluster
from stream_outliers.kafka.control import GroupControl
from stream_outliers.kafka.settings import KafkaSettings
from stream_outliers.pipeline.commands import Command
from stream_outliers.pipeline.settings import PipelineSettings

WORKERS, PARTITIONS = 3, 6
HOSTS = [f"host-{number}" for number in range(8)]
# The least that Kafka allows, so that the state topic is compacted many times during the run.
EAGER_COMPACTION = {"segment.bytes": str(1 << 20), "min.cleanable.dirty.ratio": "0.01", "delete.retention.ms": "30000"}
EAGER_COMPACTION["segment.ms"] = "5000"  # the journal fills no segment
EAGER_SUMMARIES = [*COMMAND[:-1], f"from stream_outliers.kafka import task; task.LEAST_GROWTH = 3; {COMMAND[-1]}"]


def feed(kafka, rate, stop):
    """With `rekey`, each host's records go to all partitions in turn. Returns how many were sent."""
    sources = [{"host": host} for host in HOSTS] if kafka.rekey else [{}] * PARTITIONS
    streams = [Stream(seed=seed) for seed in range(len(sources))]
    sent, share = 0, max(1, rate // len(sources) // 5)
    with Probe(msgspec.structs.replace(kafka, timeout_seconds=60)) as probe:
        for turn in itertools.count():
            for number, (stream, fields) in enumerate(zip(streams, sources, strict=True)):
                probe.produce(stream.values(share, **fields), (number + turn * kafka.rekey) % PARTITIONS)
                sent += share
            if stop.wait(0.2):
                break
    return sent


class Mischief:
    """Each public method is one fault."""

    def __init__(self, nodes, kafka, stack, seed):
        self._nodes, self._kafka, self._stack = nodes, kafka, stack
        self._folder = stack.enter_context(tempfile.TemporaryDirectory())
        self._random = random.Random(seed)
        self._drivers = itertools.cycle(["kafka-python", "confluent-kafka"])
        self._commands = itertools.cycle(["freeze", "thaw", "reset", "accept"])
        self._led = itertools.cycle([kafka.state, kafka.log, kafka.alerts, "__consumer_offsets"])
        self.workers = [self._start() for _ in range(WORKERS)]

    def _start(self):
        # Workers differ in a setting, so a partition that moves is often reconfigured too.
        tables = {"episodes": {"quiet_rows": self._random.choice([30, 30, 40])}}
        tables["input"] = {"group_by": "host"} if self._kafka.rekey else {}
        kafka = msgspec.structs.replace(self._kafka, driver=next(self._drivers))
        return self._stack.enter_context(WorkerProcess(self._folder, EAGER_SUMMARIES, kafka=kafka, **tables))

    def _busy_worker(self):
        """One that has partitions, a random moment later."""
        busy = wait_until(lambda: [each for each in self.workers if each.metric("stream_outliers_models")], "work", 180)
        time.sleep(self._random.uniform(0, 2))
        return self._random.choice(busy)

    def _replace(self, worker):
        self.workers[self.workers.index(worker)] = self._start()

    def kill(self):
        worker = self._busy_worker()
        worker.stop(signal.SIGKILL)
        self._replace(worker)

    def leave_and_join(self):
        worker = self._busy_worker()
        if worker.stop():
            raise RuntimeError(f"a worker did not stop cleanly:\n{worker.log.read_text()}")
        self._replace(worker)

    def freeze(self):
        """For long enough that others take its partitions, and work on them, before it wakes."""
        worker = self._busy_worker()
        worker.process.send_signal(signal.SIGSTOP)
        time.sleep(self._kafka.session_seconds * self._random.uniform(1.5, 2.5))
        worker.process.send_signal(signal.SIGCONT)

    def command(self):
        self._busy_worker()
        with Cluster(self._kafka) as cluster:
            control = GroupControl(cluster, PipelineSettings())
            control.submit(Command(action=next(self._commands)), control.partitions()[:2], wait=0)

    def restart_broker(self):
        self.await_ready()  # a worker that finds no broker when it starts gives up, by design
        self._nodes[0].stop(signal.SIGKILL)
        self._nodes[0].start()

    def kill_leader(self):
        """It stays away until the workers have gone on without it, and a new one has joined them."""
        leader = self._leader()
        leader.stop(signal.SIGKILL)
        self._await_work()
        self.kill()
        self.await_ready()
        leader.start()

    def freeze_leader(self):
        """It wakes deposed, and does not know it."""
        leader = self._leader()
        leader.send_signal(signal.SIGSTOP)
        self._await_work()
        leader.send_signal(signal.SIGCONT)

    def await_ready(self):
        for worker in self.workers:
            wait_until(lambda worker=worker: worker.get("/readyz"), "a ready worker")

    def _await_work(self):
        """Twice, since a checkpoint may have been under way."""
        for worker in self.workers * 2:
            saved = partial(worker.metric, "stream_outliers_checkpoints_total")
            wait_until(lambda saved=saved, before=saved(): saved() > before, "a checkpoint", pause=0.5)  # noqa: B008

    def _leader(self):
        """Of the journal, a log, the alerts and the group in turn, once every replica is in sync."""
        self.await_ready()
        with KafkaAdminClient(bootstrap_servers=self._kafka.brokers.split(",")) as admin:

            def in_sync():
                partitions = [each for topic in admin.describe_topics() for each in topic["partitions"]]
                return all(len(each["isr_nodes"]) == len(self._nodes) for each in partitions)

            wait_until(in_sync, "the replicas", pause=1)
            partitions = admin.describe_topics([next(self._led)])[0]["partitions"]
        return self._nodes[min(partitions, key=lambda each: each["partition_index"])["leader_id"]]


def run_faults(nodes, kafka, faults, rate=600, seed=0):
    with Probe(kafka) as probe:
        probe.create_input(PARTITIONS, replicas=len(nodes))
        state = next(need for need in topics.needs(probe, grouped=True) if need.role == "state")
        topics.provide(probe, state._replace(settings={**state.settings, **EAGER_COMPACTION}))
    stop = threading.Event()
    with ExitStack() as stack:
        feeding = stack.enter_context(ThreadPoolExecutor(1)).submit(feed, kafka, rate, stop)
        stack.callback(stop.set)
        mischief = Mischief(nodes, kafka, stack, seed)
        for number, fault in enumerate(faults, 1):
            fault(mischief)
            print(f"{number}/{len(faults)} {fault.__name__}", file=sys.stderr, flush=True)
        probe = stack.enter_context(Probe(kafka))
        wait_until(lambda: _compacted(probe) > 0, "a compaction", 300, pause=2)
        wait_until(lambda: len({event["id"] for event in probe.alerts()}) > 10, "some alerts", 300, pause=2)
        stop.set()
        sent = feeding.result()
        mischief.await_ready()
        wait_until(probe.saved_everything, "the workers to catch up", 300, pause=0.5)
        for worker in mischief.workers:
            worker.process.terminate()
        codes = [worker.process.wait(180) for worker in mischief.workers]
        return _judge(probe) | {"messages": sent, "exit_codes": codes, "faults": Counter(f.__name__ for f in faults)}


def _compacted(probe):
    written = sum(probe.offsets(probe.partitions(probe.settings.state), "end").values())
    return written - len(probe.values(probe.settings.state))


def _judge(probe):
    alerts, (expected, counts) = probe.alerts(), probe.replayed()
    made = [need.topic for need in topics.needs(probe, grouped=True) if need.partitions]
    return compare(alerts, expected) | {
        "events": len(expected),
        "repeated_events": len(alerts) - len({event["id"] for event in alerts}),
        "vectors": counts["vectors"],
        "rekeyed_twice": counts["duplicates"],
        "compacted_records": _compacted(probe),
        "replicas": {topic: probe.existing(topic).replicas for topic in made},
        "least_in_sync": {topic: int(probe.admin.topic_settings(topic)["min.insync.replicas"]) for topic in made},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--rekey", action="store_true", help="spread each key over the partitions, and re-key")
    parser.add_argument("--brokers", type=int, choices=(1, 3), default=1, help="with 3, leaders are killed and frozen")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    others = [Mischief.freeze, Mischief.leave_and_join, Mischief.command] * (options.kills // 6)
    outages = [Mischief.kill_leader, Mischief.freeze_leader] if options.brokers > 1 else [Mischief.restart_broker]
    faults = [Mischief.kill] * options.kills + others + outages * 2
    random.Random(options.seed).shuffle(faults)
    with brokers(options.brokers) as nodes:
        addresses = ",".join(node.address for node in nodes)
        kafka = KafkaSettings(brokers=addresses, rekey=options.rekey, checkpoint_seconds=1.5, session_seconds=3)
        result = run_faults(nodes, kafka, faults, seed=options.seed)
    print(json.dumps(result, indent=2))
    sys.exit(bool(result["lost"] or result["invented"] or result["altered"] or result["vectors"] != result["messages"]))


if __name__ == "__main__":
    main()
