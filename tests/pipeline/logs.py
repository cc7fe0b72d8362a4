"""Generated logs, and a way to run one in any batches."""

import json
from dataclasses import dataclass, field
from itertools import pairwise

import msgspec
import numpy as np

from stream_outliers.formats.events import encode_event
from stream_outliers.formats.messages import Messages
from stream_outliers.pipeline.output import Output
from stream_outliers.pipeline.pipeline import Pipeline
from stream_outliers.pipeline.settings import PipelineSettings

START = 1_700_000_000


def settings(**tables):
    return msgspec.convert(tables, PipelineSettings)


def vectors(rows, width=6, seed=0, spikes=()):
    """Rank 2 with a little noise. Each spike adds 30 to feature 1."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 2)) @ np.random.default_rng(0).normal(size=(2, width))
    X += 0.1 * random.normal(size=X.shape)
    X[list(spikes), 1] += 30
    return X


def objects(X, step=None, **fields):
    """Features f0, f1, ...; a timestamp every `step` seconds; other fields, each a function of the row number."""
    return [
        json.dumps(
            {f"f{column}": value for column, value in enumerate(row)}
            | ({} if step is None else {"timestamp": START + step * index})
            | {name: value(index) for name, value in fields.items()}
        ).encode()
        for index, row in enumerate(X.tolist())
    ]


def messages(values, keys=(), first=0, timestamps=None):
    stamps = np.full(len(values), -1) if timestamps is None else np.asarray(timestamps)
    return Messages("t", 0, first + np.arange(len(values)), stamps, list(keys), list(values))


@dataclass
class Result:
    pipeline: Pipeline
    output: Output = field(default_factory=Output)

    def add(self, output):
        self.output.events += output.events
        self.output.rejects += output.rejects
        self.output.counts += output.counts
        self.output.scored += output.scored
        return self

    def events(self, kind=None):
        events = [json.loads(encode_event(event)) for event in self.output.events]
        return [event for event in events if kind in (None, event["type"])]

    def outline(self):
        """All that must not depend on the batches, without the scores, which agree only to rounding."""
        exact = ("type", "id", "time", "key", "row", "start", "start_row", "end", "end_row", "count", "reason", "kind")
        events = [[event.get(name) for name in exact] for event in self.events()]
        return events, self.output.rejects, self.output.counts

    def scores(self, key=""):
        return np.concatenate([scored.score for scored in self.output.scored if scored.key == key])


def run(config, log, cuts=(), *, restart=False, commands=(), **options):
    """Feed `log` (values or Messages) cut at `cuts`. With `restart`, go through a snapshot at each cut."""
    log = log if isinstance(log, Messages) else messages(log)
    result, stored = Result(Pipeline(config, log.topic, log.partition, **options)), {}
    for command in commands:
        result.pipeline.schedule(command)
    for start, stop in pairwise([0, *sorted(cuts), len(log)]):
        result.add(result.pipeline.feed(log.slice(start, stop)))
        if restart:
            snapshot = result.pipeline.snapshot()
            stored = {name: (stored | snapshot.parts)[name] for name in snapshot.names}
            result.pipeline = Pipeline.restore(stored)
    return result


def random_cuts(length, count, seed):
    return np.random.default_rng(seed).integers(length, size=count).tolist()
