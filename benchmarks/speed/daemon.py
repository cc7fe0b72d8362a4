"""The daemon on a real broker, beside the usual script and beside a loop that only consumes and decodes.

python -m benchmarks.speed.daemon [--features 100] [--only arrays,objects,float32,blocks,keyed] [--scale 1]
"""

import argparse
import functools
import time
import uuid

import msgspec

from benchmarks.rig import Probe, Watched, worker
from benchmarks.speed import peers
from benchmarks.speed.loads import FAST, FORMATS, PURE, field_names, fill, new_producer, new_topic, pool_rows
from benchmarks.speed.rows import Row, print_table
from deploy.kafka.broker import Broker
from stream_outliers import Detector
from stream_outliers.kafka.control import GroupControl
from stream_outliers.kafka.worker import tuned_process
from stream_outliers.pipeline.commands import Command
from stream_outliers.pipeline.settings import PipelineSettings

# At 100 features; fewer in proportion above that.
STEADY_AFTER = 3_000_000
TIMED_ROWS = 1_000_000  # more than lie between two refits of a model of that age
SCRIPT_ROWS = 10_000
OVER_SCRIPT = {("arrays", FAST): 10, ("arrays", PURE): 3, ("float32", FAST): 20, ("blocks", FAST): 75}
KEYS, ROWS_A_KEY = 1000, 1000


class _Timed(Watched):
    """CPU time of all threads, from when the worker is ready until its last checkpoint is saved."""

    began = ended = None

    def beat(self, *, ready):
        if ready and self.began is None:
            self.began = time.process_time()
        super().beat(ready=ready)

    def forget(self, log):
        self.ended = time.process_time()


@functools.cache
def aged_model(features, *, named=False):
    detector, pool = Detector(), pool_rows(features)
    with tuned_process():
        for _ in range(int(STEADY_AFTER * min(1, 100 / features)) // len(pool) + 1):
            detector.process(pool, names=field_names(features) if named else None)
    return detector.to_bytes()


def with_model(kafka, model, **changes):
    """A new group on the same topic, which starts from this model."""
    kafka = msgspec.structs.replace(kafka, group=uuid.uuid4().hex, **changes)
    if model:
        with Probe(kafka) as probe:
            control = GroupControl(probe, PipelineSettings(), create=True)
            control.submit(Command(action="import", model=model), control.partitions(), wait=0)
    return kafka


def _best(measure, *arguments, **options):
    """The first run pays for lazy imports and for fresh memory, on either side."""
    return max(measure(*arguments, **options) for _ in range(2))


def daemon_rate(kafka, rows, model=None, driver=FAST, **tables):
    kafka = with_model(kafka, model, driver=driver)
    with tuned_process(), worker(kafka, _Timed(), **tables) as monitor:
        monitor.reaches(seconds=3600, vectors=rows)
    if monitor.counts["unscored_vectors"] or monitor.rejects:
        raise RuntimeError(f"not every row was scored: {dict(monitor.counts)}, {dict(monitor.rejects)}")
    return monitor.counts["vectors"] / (monitor.ended - monitor.began)


def loaded_topic(broker, form, features, rows, keys=(None,)):
    kafka, size = new_topic(broker), form.rows_a_message(features)
    fill(new_producer(kafka), kafka.topic, form.pool(features), -(-rows // size), keys)
    return kafka


def format_rows(broker, features=100, names=tuple(FORMATS), scale=1.0, drivers=(FAST, PURE)):
    """The targets are for 100 features."""
    share = scale * min(1, 100 / features)
    rows, script_rows = int(TIMED_ROWS * share), int(SCRIPT_ROWS * min(1, 100 / features))
    kafka = loaded_topic(broker, FORMATS["arrays"], features, script_rows)
    script = _best(peers.usual_script, kafka, features, script_rows)
    for name in names:
        form, model = FORMATS[name], aged_model(features, named=name == "objects")
        count = rows * (4 if form.many else 1)  # or the run would be over before a checkpoint is due
        kafka, table = loaded_topic(broker, form, features, count), form.settings(features)
        for driver in drivers:
            title = f"Daemon, {form.title}, {driver}" + f", {features:,} features" * (features != 100)
            rate = _best(daemon_rate, kafka, count, model, driver, input=table)
            yield Row(
                title, "the usual script", rate, script, OVER_SCRIPT.get((name, driver)) if features == 100 else None
            )
            bare = _best(peers.decode_only, kafka, driver, name, features, count)
            yield Row(title, "consume and decode", rate, bare, 0.7 if features == 100 else None)
            if (name, driver) == ("arrays", FAST):
                cold = _best(daemon_rate, kafka, count, None, driver, input=table)
                yield Row(f"{title}, from a cold start", "the usual script", cold, script)


def keyed_rows(broker, features=100, keys=KEYS, rows_a_key=ROWS_A_KEY):
    """The keys take turns, message by message. Every model starts cold, and so does the one beside them."""
    form, table = FORMATS["arrays"], {"group_by_message_key": True}

    def loaded(count):
        return loaded_topic(broker, form, features, count * rows_a_key, [b"key-%d" % number for number in range(count)])

    alone = _best(daemon_rate, loaded(1), rows_a_key, input=table)
    for count, target in ((keys // 10, None), (keys, 0.5)):
        title = f"Daemon, {count:,} keyed models, {rows_a_key:,} rows each"
        yield Row(title, "itself with one", daemon_rate(loaded(count), count * rows_a_key, input=table), alone, target)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--features", type=int, default=100)
    parser.add_argument("--only", default=",".join([*FORMATS, "keyed"]))
    parser.add_argument("--drivers", default=f"{FAST},{PURE}")
    parser.add_argument("--scale", type=float, default=1.0, help="of the rows that are timed, and of the keys")
    options = parser.parse_args()
    chosen = options.only.split(",")

    def rows(broker):
        if names := [name for name in chosen if name != "keyed"]:
            yield from format_rows(broker, options.features, names, options.scale, options.drivers.split(","))
        if "keyed" in chosen:
            yield from keyed_rows(broker, options.features, int(KEYS * options.scale))

    with Broker() as broker:
        print_table(rows(broker))


if __name__ == "__main__":
    main()
