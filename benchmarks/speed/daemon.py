"""The daemon on a real broker, beside the usual script and beside a loop that only consumes and decodes.

python -m benchmarks.speed.daemon [DATA] [--features 100] [--only arrays,objects,float32,blocks,real,keyed] [--scale 1]
"""

import argparse
import functools
import time
import uuid
from pathlib import Path

import msgspec

from benchmarks.quality.data import files
from benchmarks.rig import Probe, Watched, worker
from benchmarks.speed import peers
from benchmarks.speed.loads import FAST, FORMATS, PURE, field_names, fill, new_producer, new_topic, pool_rows
from benchmarks.speed.rows import Row, print_table
from deploy.kafka.broker import Broker
from stream_outliers import Detector
from stream_outliers.kafka import topics
from stream_outliers.kafka.control import GroupControl
from stream_outliers.kafka.drivers.base import Partition
from stream_outliers.kafka.entries import Begin, Release
from stream_outliers.kafka.journal import Journal
from stream_outliers.kafka.store import SnapshotStore
from stream_outliers.kafka.worker import tuned_process
from stream_outliers.pipeline.commands import Command
from stream_outliers.pipeline.pipeline import Pipeline
from stream_outliers.pipeline.settings import PipelineSettings

# At 100 features; fewer in proportion above that.
STEADY_AFTER = 3_000_000
TIMED_ROWS = 1_000_000  # more than lie between two refits of a model of that age
SCRIPT_ROWS = 10_000
OVER_SCRIPT = {("arrays", FAST): 10, ("arrays", PURE): 3, ("float32", FAST): 20, ("blocks", FAST): 75}
KEYS, ROWS_AN_OLD_KEY, ROWS_A_COLD_KEY = 1000, 3000, 1000
BY_KEY = {"group_by_message_key": True}
REAL = "smd-2-7"


class _Timed(Watched):
    """CPU time of all threads, from when the worker is ready until its last checkpoint is saved."""

    began = ended = None

    def beat(self, *, ready):
        if ready and self.began is None:
            self.began = time.process_time()
        super().beat(ready=ready)

    def forget(self, log):
        self.ended = time.process_time()


def _aged(pool, names):
    detector = Detector()
    with tuned_process():
        for _ in range(int(STEADY_AFTER * min(1, 100 / pool.shape[1])) // len(pool) + 1):
            detector.process(pool, names=names)
    return detector.to_bytes()


@functools.cache
def aged_model(features, *, named=False):
    return _aged(pool_rows(features), field_names(features) if named else None)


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


def _best_in_turns(*measures):
    """They alternate, because a machine's speed wanders within minutes."""
    return map(max, zip(*([measure() for measure in measures] for _ in range(2)), strict=True))


def daemon_rate(kafka, rows, model=None, driver=FAST, **tables):
    return _timed_rate(with_model(kafka, model, driver=driver), rows, warm=bool(model), **tables)


def _timed_rate(kafka, rows, *, warm, **tables):
    with tuned_process(), worker(kafka, _Timed(), **tables) as monitor:
        monitor.reaches(seconds=3600, vectors=rows)
    if monitor.counts["unscored_vectors"] or monitor.rejects or (warm and monitor.counts["warming_vectors"]):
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
    usual = functools.partial(peers.usual_script, kafka, features, script_rows)
    for name in names:
        form, model = FORMATS[name], aged_model(features, named=name == "objects")
        count = rows * (4 if form.many else 1)  # or the run would be over before a checkpoint is due
        kafka, table = loaded_topic(broker, form, features, count), form.settings(features)
        for driver in drivers:
            title = f"Daemon, {form.title}, {driver}" + f", {features:,} features" * (features != 100)
            ours = functools.partial(daemon_rate, kafka, count, driver=driver, input=table)
            loop = functools.partial(peers.decode_only, kafka, driver, name, features, count)
            script, rate, bare = _best_in_turns(usual, functools.partial(ours, model), loop)
            yield Row(
                title, "the usual script", rate, script, OVER_SCRIPT.get((name, driver)) if features == 100 else None
            )
            yield Row(title, "consume and decode", rate, bare, 0.7 if features == 100 else None)
            if (name, driver) == ("arrays", FAST):
                cold, script = _best_in_turns(ours, usual)
                yield Row(f"{title}, from a cold start", "the usual script", cold, script)


def real_rows(broker, folder, scale=1.0, drivers=(FAST, PURE)):
    """One pass from a cold start, and then the steady state, for which the file is repeated."""
    form, (frame, _) = FORMATS["objects"], next(each for each in files(folder) if REAL in each.path.name).read()
    rows, features, count = frame.to_numpy(), frame.shape[1], int(TIMED_ROWS * scale)
    once, repeated, arrays = (new_topic(broker) for _ in range(3))
    for kafka, pool, messages in (
        (once, form.encode(rows), len(rows)),
        (repeated, form.encode(rows), count),
        (arrays, FORMATS["arrays"].encode(rows), SCRIPT_ROWS),
    ):
        fill(new_producer(kafka), kafka.topic, pool, messages)
    model = _aged(rows, field_names(features))
    for driver in drivers:
        cold, script, rate, bare = _best_in_turns(
            functools.partial(daemon_rate, once, len(rows), None, driver),
            functools.partial(peers.usual_script, arrays, features, SCRIPT_ROWS),
            functools.partial(daemon_rate, repeated, count, model, driver),
            functools.partial(peers.decode_only, repeated, driver, "objects", features, count),
        )
        title = f"Daemon, {REAL} as JSON objects, {driver}"
        yield Row(title, "the usual script", rate, script)
        yield Row(title, "consume and decode", rate, bare)
        yield Row(f"{title}, one pass from a cold start", "the usual script", cold, script)


def _with_keyed_models(kafka, keys, model):
    """The state of a group in which each key has this model. As many imports would save it as many times."""
    settings, log = msgspec.convert({"input": BY_KEY}, PipelineSettings), Partition(kafka.topic, 0)
    pipeline = Pipeline(settings, *log)
    for key in keys:  # empty at first, so that each gets its final share of the budget
        pipeline.pin(Command(action="import", key=key.decode(), model=Detector().to_bytes()))
    for key in keys:
        pipeline.pin(Command(action="import", key=key.decode(), model=model))
        pipeline.settle()
    snapshot = pipeline.snapshot(everything=True)
    with Probe(kafka) as probe:
        topics.provide(probe, topics.state_need(kafka))
        journal = Journal(probe)
        epoch = journal.claim([log])[log]
        SnapshotStore(probe, log, epoch).save(0, snapshot.parts, snapshot.names)
        journal.append(Begin(log, epoch, 0, settings), Release(log, epoch, 0))
    return kafka


def keyed_rows(broker, features=100, keys=KEYS):
    """The keys take turns, message by message. Beside many old models is one that reads as many rows as all of them."""
    form = FORMATS["arrays"]

    def rate(count, rows, model=None):
        names = [b"key-%d" % number for number in range(count)]
        kafka = loaded_topic(broker, form, features, rows, names)
        kafka = _with_keyed_models(kafka, names, model) if model else kafka
        return _timed_rate(kafka, rows, warm=bool(model), input=BY_KEY)

    rows, model = keys * ROWS_AN_OLD_KEY, aged_model(features)
    alone = _best(rate, 1, rows, model)
    for count, target in ((keys // 10, None), (keys, 0.5)):
        yield Row(f"Daemon, {count:,} old keyed models", "itself with one", rate(count, rows, model), alone, target)
    title = f"Daemon, {keys // 10:,} cold keyed models, {ROWS_A_COLD_KEY:,} rows each"
    yield Row(title, "itself with one", rate(keys // 10, keys // 10 * ROWS_A_COLD_KEY), _best(rate, 1, ROWS_A_COLD_KEY))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, nargs="?", help="the folder of the data sets, for the rows on real data")
    parser.add_argument("--features", type=int, default=100)
    parser.add_argument("--only", default=",".join([*FORMATS, "real", "keyed"]))
    parser.add_argument("--drivers", default=f"{FAST},{PURE}")
    parser.add_argument("--scale", type=float, default=1.0, help="of the rows that are timed, and of the keys")
    options = parser.parse_args()
    chosen, drivers = options.only.split(","), options.drivers.split(",")

    def rows(broker):
        if names := [name for name in chosen if name in FORMATS]:
            yield from format_rows(broker, options.features, names, options.scale, drivers)
        if "real" in chosen and options.data:
            yield from real_rows(broker, options.data, options.scale, drivers)
        if "keyed" in chosen:
            yield from keyed_rows(broker, options.features, int(KEYS * options.scale))

    with Broker() as broker:
        print_table(rows(broker))


if __name__ == "__main__":
    main()
