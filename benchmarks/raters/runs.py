"""Puts a table of ratings through the pipeline, as `scan --connector ratings --all` does."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
from threadpoolctl import threadpool_limits

from stream_outliers.features.records import Produced, Records
from stream_outliers.formats.events import EpisodeEvent, VectorEvent
from stream_outliers.pipeline.pipeline import Pipeline
from stream_outliers.pipeline.settings import PipelineSettings


@dataclass
class Result:
    """For each user, `live` is the highest score before the input ended, and `final` the score at its end."""

    users: pd.DataFrame
    opened: list[EpisodeEvent]
    standing: list[EpisodeEvent]  # the strongest first


def load(data, name):
    table = pd.read_csv(Path(data) / "ratings" / f"{name}.csv.gz", dtype=str)
    table.columns = ["user", "item", "rating", "time"][: table.shape[1]]
    table = table.astype(dict.fromkeys(table.columns[2:], float))
    return table.sort_values("time", kind="stable") if "time" in table else table


def run(feed, rate=1e-3, **ratings):
    tables = {"input": {"format": "ratings"}, "detector": {"false_alarm_rate": rate}, "ratings": ratings}
    pipeline = Pipeline(msgspec.convert(tables, PipelineSettings), "feed", every_row=True, finite=True)
    table = pa.table({name: pa.array(feed[name].to_numpy()) for name in ("user", "item", "rating")})
    rows = np.arange(len(feed))
    records = Records(rows, rows * 0, np.full(len(feed), np.nan), table=table)
    with threadpool_limits(1):
        live, last = pipeline.feed_records(Produced([records])).events, pipeline.finish().events
    users = pd.DataFrame({"live": _highest(live), "final": _highest(last), "ratings": feed.groupby("user").size()})
    users = users.fillna(0).assign(flagged=lambda scores: (scores.live > 1) | (scores.final > 1))
    episodes = [event for event in (*live, *last) if isinstance(event, EpisodeEvent)]
    standing = sorted((event for event in episodes if event.reason == "end_of_input"), key=lambda ring: -ring.peak)
    return Result(users, [event for event in episodes if event.state == "open"], standing)


def _highest(events):
    looks = [(event.key, event.score) for event in events if isinstance(event, VectorEvent)]
    return pd.DataFrame(looks, columns=["user", "score"]).groupby("user").score.max()


def show(table):
    """As Markdown."""
    table = table.reset_index()
    cells = [
        [f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row] for row in table.to_numpy(object)
    ]
    print("\n".join(f"| {' | '.join(row)} |" for row in [list(table.columns), ["---"] * table.shape[1], *cells]), "\n")
