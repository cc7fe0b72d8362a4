"""Recall against the size of incidents injected into real traffic: python -m benchmarks.network.attacks DATA

The pipeline reads the capture under the goflow2 connector's settings. At each of several minutes a copy of it goes on
with one incident injected, so that no incident sees another. Caught means that an episode opens on the incident's first
or second window, and that one of the first three features it names is the incident's address.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import msgspec
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.network.traffic import iot23, luflow
from stream_outliers.cli.injected_flows import KINDS, Incident, inject, usual_minute
from stream_outliers.cli.settings import load_config
from stream_outliers.features.records import Produced
from stream_outliers.formats.events import EpisodeEvent
from stream_outliers.formats.flow_table import FlowTable
from stream_outliers.formats.settings import InputSettings
from stream_outliers.pipeline.pipeline import Pipeline

SIZES = (0.5, 1, 2, 5, 10, 30)
CAPTURES = {"luflow": luflow, "iot23": iot23}
MINUTES = 5
WARM_UP = 300


def between(traffic, start, stop):
    first, last = np.searchsorted(traffic["end"].to_numpy(), [start, stop])
    return traffic[first:last]


def opened(pipeline, table):
    if not len(table):
        return []
    columns = dict(zip(table.column_names, table.columns, strict=True))
    offsets = pipeline.position + np.arange(len(table))
    records = FlowTable(columns, len(table), InputSettings(), pipeline.settings.limits).records(offsets, offsets * 0)
    events = pipeline.feed_records(Produced([records])).events
    return [event for event in events if isinstance(event, EpisodeEvent) and event.state == "open"]


def incidents(traffic, start, usual, random):
    """The inside host is that of a random flow of the last hour, so busy hosts, which hide more, are picked more."""
    recent = between(traffic, start - 3600, start)
    inside = recent["dst_addr"][random.integers(len(recent))].as_py()
    for kind, measure in KINDS.items():
        for size in (None,) if kind == "outage" else SIZES:
            outside = f"203.0.113.{random.integers(1, 255)}"
            yield size, Incident(kind, start, MINUTES, (size or 0) * usual[measure], inside, outside)


def names_it(episode, incident):
    named = [part.feature.split()[0].partition("=")[2] for part in episode.features[:3]]
    return incident.kind == "outage" or incident.culprit in named


def measure(traffic, settings, trials, seed):
    random, usual, ends = np.random.default_rng(seed), usual_minute(traffic), traffic["end"].to_numpy()
    minutes = np.arange(ends[0] // 60 + WARM_UP, ends[-1] // 60 - 30)
    pipeline, done, uninjected = Pipeline(settings, "flows"), -np.inf, 0
    outcomes, busy = defaultdict(list), 0
    for start in 60 * np.sort(random.choice(minutes, trials, replace=False)):
        uninjected += len(opened(pipeline, between(traffic, done, start)))
        saved, done = pipeline.snapshot(everything=True).parts, start
        # An incident during an open episode joins it and opens none; it counts as missed.
        busy += bool(pipeline.statuses()[0].episode)
        ahead = between(traffic, start, start + 60 * (MINUTES + 5))
        for size, incident in incidents(traffic, start, usual, random):
            injected = inject(ahead, [incident], seed)
            if incident.kind != "outage":
                injected = between(injected, start, start + 150 + settings.windows.lateness_seconds + 60)
            episodes = opened(Pipeline.restore(saved), injected)
            timely = [episode for episode in episodes if start <= episode.time.timestamp() < start + 120]
            outcomes[incident.kind, size].append((bool(timely), any(names_it(own, incident) for own in timely)))
    uninjected += len(opened(pipeline, between(traffic, done, np.inf)))
    return {case: np.mean(own, axis=0) for case, own in outcomes.items()}, usual, uninjected, busy


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--captures", nargs="+", choices=CAPTURES, default=list(CAPTURES))
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    settings = load_config(connector="goflow2").pipeline
    for name in options.captures:
        rates, usual, uninjected, busy = measure(CAPTURES[name](options.data), settings, options.trials, options.seed)
        print(f"\n{name}: the median minute is {msgspec.json.encode(usual).decode()}")
        print(f"{uninjected} episodes with nothing injected; {busy} of {options.trials} trials began inside one\n")
        print("| Incident | " + " | ".join(f"{size:g}x" for size in SIZES) + " |\n|---" + "|--:" * len(SIZES) + "|")
        attacks = [kind for kind in KINDS if kind != "outage"]
        rows = {f"{kind} ({KINDS[kind]})": [rates[kind, size][1] for size in SIZES] for kind in attacks}
        for column, title in enumerate(("all, by any name", "all")):
            rows[title] = [np.mean([rates[kind, size][column] for kind in attacks]) for size in SIZES]
        for title, row in rows.items():
            print(f"| {title} | " + " | ".join(f"{rate:.0%}" for rate in row) + " |")
        print(f"\noutage: {rates['outage', None][0]:.0%}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
