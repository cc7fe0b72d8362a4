"""Generated flows of an office, as goflow2 writes them, with injected attacks. A minute of traffic takes a second."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from stream_outliers.cli.injected_flows import KINDS, Incident, background, goflow2_messages, inject, usual_minute
from stream_outliers.cli.stories.story import BRISK, Step, Story, incident_at

_ATTACKS = {
    "a reflection flood on 10.0.1.2": ("reflection", "10.0.1.2", ""),
    "a port scan from 203.0.113.66": ("port scan", "10.0.1.5", "203.0.113.66"),
    "10.0.2.17 sends data out to 192.0.2.200": ("exfiltration", "10.0.2.17", "192.0.2.200"),
    "a SYN flood on 10.0.3.9": ("syn flood", "10.0.3.9", ""),
    "a sweep for Telnet from 203.0.113.7": ("host sweep", "", "203.0.113.7"),
}
_CHUNK, _FLOWS_A_STEP, _TIMES_USUAL = 60, 80, 8


def story() -> Story:
    caption = "Generated data: goflow2 flow records from an office, with an injected attack every two minutes."
    return Story(caption, _steps, connector="goflow2", settings=BRISK)


def _steps(start: float) -> Iterator[Step]:
    for first in count(0, _CHUNK):
        traffic = background(_CHUNK, _FLOWS_A_STEP, seed=first, start=0)
        usual, attacks = usual_minute(traffic), [incident_at(first + step, [*_ATTACKS]) for step in range(_CHUNK)]
        incidents = [
            Incident(kind, 60 * step, 1, _TIMES_USUAL * usual[KINDS[kind]], inside, outside)
            for step, attack in enumerate(attacks)
            if attack
            for kind, inside, outside in [_ATTACKS[attack]]
        ]
        table = inject(traffic, incidents)
        edges = np.searchsorted(table["end"].to_numpy(), 60 * np.arange(_CHUNK + 1)).tolist()
        for column, name in enumerate(("start", "end")):
            table = table.set_column(column, name, [start + first + table[name].to_numpy() / 60])
        values = goflow2_messages(table)
        yield from (Step(values[edges[step] : edges[step + 1]], attack) for step, attack in enumerate(attacks))
