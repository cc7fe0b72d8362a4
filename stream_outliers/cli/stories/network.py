"""Generated flows of a small site, as goflow2 writes them, with injected attacks."""

from collections.abc import Iterator
from itertools import count

import msgspec
import numpy as np

from stream_outliers.cli.stories.story import BRISK, Step, Story, incident_at

Flow = tuple[str, str, str, int, int, int]  # protocol, source, destination, their ports, bytes

_SERVICES = [("TCP", 443, 9000), ("TCP", 443, 6000), ("TCP", 80, 3000), ("UDP", 53, 120), ("TCP", 5432, 1500)]
_ATTACKS = {
    "an NTP reflection flood on 10.0.0.2": lambda i: (
        "UDP",
        f"198.51.100.{i}",
        "10.0.0.2",
        123,
        20_000 + 7 * i,
        14_000,
    ),
    "a port scan of 10.0.0.5 from 203.0.113.66": lambda i: ("TCP", "203.0.113.66", "10.0.0.5", 40_000, 1 + 3 * i, 60),
    "10.0.1.17 sends data out to 192.0.2.200": lambda i: ("TCP", "10.0.1.17", "192.0.2.200", 51_000, 22, 30_000),
}


def story() -> Story:
    caption = "Generated data: goflow2 flow records from a small site, with an injected attack every two minutes."
    return Story(caption, _steps, connector="goflow2", settings=BRISK)


def _steps(start: float) -> Iterator[Step]:
    random = np.random.default_rng(0)
    for second in count():
        size = random.poisson(70 + 20 * np.sin(second / 30))
        draws = random.integers([0, 1, 32_768], [len(_SERVICES), 40, 61_000], (size, 3)).tolist()
        flows: list[Flow] = []
        for (server, client, port), scale in zip(draws, random.lognormal(0, 0.4, size).tolist(), strict=True):
            protocol, service, usual = _SERVICES[server]
            flows.append((protocol, f"10.0.1.{client}", f"10.0.0.{server + 1}", port, service, int(usual * scale)))
        if attack := incident_at(second, [*_ATTACKS]):
            flows += map(_ATTACKS[attack], range(1, 201))
        yield Step([_record(flow, int((start + second) * 1e9)) for flow in flows], attack)


def _record(flow: Flow, time: int) -> bytes:
    fields = dict(zip(("proto", "src_addr", "dst_addr", "src_port", "dst_port", "bytes"), flow, strict=True))
    times = dict.fromkeys(("time_received_ns", "time_flow_start_ns", "time_flow_end_ns"), time)
    return msgspec.json.encode(fields | times | {"packets": 1 + flow[-1] // 1200})
