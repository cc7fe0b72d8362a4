"""What the pipeline promises to a stage that holds records back, shown on the smallest one."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from stream_outliers.features.records import Produced
from stream_outliers.features.stage import Explanation, Stage
from stream_outliers.pipeline.commands import Command
from tests.pipeline.logs import objects, random_cuts, run, settings, vectors


class OneBehind(Stage):
    """Gives each vector when the next one comes, or after a minute."""

    patience = 60

    def __init__(self, _, state=None):
        self.waiting = msgspec.json.decode(state) if state else []

    def process(self, records):
        rows = [*self.waiting, *np.column_stack([records.times, records.values]).tolist()]
        self.waiting = rows[-1:]
        return self.give(rows[:-1], records.take(slice(len(records) - len(rows) + 1, None)))

    def idle(self, seconds, at):
        rows, self.waiting = self.waiting, []
        return self.give(rows, at)

    def give(self, rows, closing):
        rows, closing = np.array(rows), replace(closing, names=tuple(f"f{column}" for column in range(6)))
        return Produced([replace(closing, times=rows[:, 0], values=rows[:, 1:], derived=True)] if len(rows) else [])

    def explain(self, vectors, index, features):
        renamed = [msgspec.structs.replace(part, feature=f"column {part.feature}") for part in features]
        return Explanation(renamed, {"largest": round(vectors.values[index].max())})

    def to_bytes(self):
        return msgspec.json.encode(self.waiting)


@pytest.fixture(autouse=True)
def one_behind(monkeypatch):
    monkeypatch.setattr("stream_outliers.pipeline.stages.PlainVectors", OneBehind)


def test_a_quiet_key_is_woken_at_the_same_record_whatever_the_batches():
    config = settings(input={"group_by": "host"})
    log = objects(vectors(600), step=7, host=lambda row: "rare" if row % 50 == 0 else "busy")
    whole = run(config, log, every_row=True)
    assert next(event["id"] for event in whole.events("vector") if event["key"] == "rare") == "t/0/9/0/rare/0"
    assert len(whole.scores("rare")) == 12
    assert run(config, log, random_cuts(600, 60, 0), every_row=True).outline() == whole.outline()
    assert run(config, log, random_cuts(600, 9, 1), restart=True).outline() == run(config, log).outline()


def test_a_tick_releases_what_waits_and_the_stage_explains_it():
    X = vectors(500, spikes=range(495, 500))
    result = run(settings(), objects(X, step=1))
    assert result.pipeline.wants_tick(60) and not result.pipeline.wants_tick(59)
    result.pipeline.pin(Command(action="tick", seconds=60))
    last = result.add(result.pipeline.settle()).events("vector")[-1]
    assert (last["row"], last["time"], last["features"][0]["feature"][:8]) == (499, "2023-11-14T22:21:39Z", "column f")
    assert not result.pipeline.wants_tick(61)
    opened = result.events("episode")[0]
    assert opened["details"] == {"largest": round(X[opened["peak_row"]].max())}
