"""Made-up flow records, and incidents to inject into any traffic: for the demo, the tests and the benchmarks.

Flows are an Arrow table with the columns of `COLUMNS`. Times are epoch seconds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

COLUMNS = pa.schema(
    [(name, pa.float64()) for name in ("start", "end")]
    + [(name, pa.string()) for name in ("src_addr", "dst_addr", "protocol")]
    + [(name, pa.int64()) for name in ("src_port", "dst_port", "bytes", "packets")]
)
# Each kind, and the measure in which its size is given.
KINDS = {
    "udp flood": "packets",
    "syn flood": "flows",
    "reflection": "bytes",
    "port scan": "flows",
    "host sweep": "flows",
    "exfiltration": "bytes",
    "outage": "flows",
}
START = 1_767_225_600  # 2026-01-01


@dataclass(frozen=True)
class Incident:
    """`rate` is what it adds each minute. `inside` is the host that it strikes or that leaks; `outside` the other."""

    kind: str
    start: float
    minutes: int
    rate: float
    inside: str
    outside: str

    @property
    def culprit(self) -> str:
        """The address that an operator needs: the victim of a flood, the source of a scan, the host that leaks."""
        return self.outside if self.kind in ("port scan", "host sweep") else self.inside


def flows(count: int, **columns: Any) -> pa.Table:
    return pa.table([np.broadcast_to(columns[name], count).tolist() for name in COLUMNS.names], schema=COLUMNS)


def background(minutes: int, per_minute: int, seed: int = 0, start: float = START) -> pa.Table:
    """An office: a few busy hosts and many quiet ones, heavy-tailed sizes, and a slow swell."""
    random = np.random.default_rng(seed)
    counts = random.poisson(per_minute * (1 + 0.3 * np.sin(np.arange(minutes) * 2 * np.pi / 1440)))
    count = int(counts.sum())
    end = start + 60 * (np.repeat(np.arange(minutes), counts) + random.random(count))
    hosts = np.array([f"10.0.{n % 4}.{n // 4 + 1}" if n % 8 else f"2001:db8::{n + 1:x}" for n in range(200)])
    servers = np.array([f"198.51.100.{n + 1}" if n % 8 else f"2001:db8:ffff::{n + 1:x}" for n in range(200)])
    host, server = (random.zipf(1.4, count) % 200 for _ in range(2))
    server = np.where(host % 8 == 0, server // 8 * 8, server | (server % 8 == 0))  # both ends of one family
    service = random.choice([443, 80, 53, 22, 123], count, p=[0.6, 0.1, 0.24, 0.04, 0.02])
    short, reply, client = np.isin(service, (53, 123)), random.random(count) < 0.5, random.integers(32768, 61000, count)
    packets = np.where(short, 1, np.ceil(random.lognormal(2, 1, count))).astype(int)
    table = flows(
        count,
        start=end - np.where(short, 0, np.minimum(random.exponential(5, count), 60)),
        end=end,
        src_addr=np.where(reply, servers[server], hosts[host]),
        dst_addr=np.where(reply, hosts[host], servers[server]),
        protocol=np.where(short, "UDP", "TCP"),
        src_port=np.where(reply, service, client),
        dst_port=np.where(reply, client, service),
        bytes=packets * np.where(reply & ~short, random.integers(600, 1500, count), random.integers(60, 300, count)),
        packets=packets,
    )
    return table.sort_by("end")


def inject(traffic: pa.Table, incidents: Sequence[Incident], seed: int = 0) -> pa.Table:
    """The traffic with the incidents in it, in the order in which flows end, as exporters send them."""
    random = np.random.default_rng(seed)
    for incident in incidents:
        if incident.kind == "outage":
            start, end = traffic["start"].to_numpy(), traffic["end"].to_numpy()
            traffic = traffic.filter((end < incident.start) | (start >= incident.start + 60 * incident.minutes))
        else:
            traffic = pa.concat_tables([traffic, _attack(incident, random)])
    return traffic.sort_by("end")


def _attack(incident: Incident, random: np.random.Generator) -> pa.Table:
    kind, inside, outside = incident.kind, incident.inside, incident.outside
    each_minute = max(1, round({"udp flood": 4, "reflection": 40, "exfiltration": 1}.get(kind, incident.rate)))
    count, amount = each_minute * incident.minutes, incident.rate / each_minute
    minute, turn = np.divmod(np.arange(count), each_minute)
    moment, ephemeral = incident.start + 60 * (minute + random.random(count)), random.integers(1024, 65536, count)
    probe = {"start": moment, "end": moment, "protocol": "TCP", "src_port": ephemeral, "bytes": 44, "packets": 1}
    # An exporter reports a flow that goes on once a minute.
    lasting = {"start": incident.start + 60 * minute, "end": incident.start + 60 * minute + 59.9}

    def sized(packets: float, size: int) -> dict[str, Any]:
        return lasting | {"packets": max(1, round(packets)), "bytes": size * max(1, round(packets))}

    def addresses(prefix: str, numbers: np.ndarray) -> list[str]:
        return [f"{prefix}.{number >> 8 & 255}.{number & 255}" for number in numbers.tolist()]

    match kind:
        case "udp flood":
            ends = {"src_addr": outside, "dst_addr": inside, "src_port": ephemeral[turn], "dst_port": 27015}
            return flows(count, **ends, **sized(amount, 512), protocol="UDP")
        case "syn flood":
            spoofed = addresses("198.18", random.integers(2**16, size=count))
            return flows(count, **probe, src_addr=spoofed, dst_addr=inside, dst_port=443)
        case "reflection":
            ends = {"src_addr": addresses("198.19", ephemeral[turn]), "dst_addr": inside, "dst_port": ephemeral}
            return flows(count, **ends, **sized(amount / 468, 468), protocol="UDP", src_port=123)
        case "port scan":
            return flows(count, **probe, src_addr=outside, dst_addr=inside, dst_port=np.arange(count) % 65535 + 1)
        case "host sweep":
            return flows(count, **probe, src_addr=outside, dst_addr=addresses("10.0", np.arange(count)), dst_port=23)
        case _:
            ends = {"src_addr": inside, "dst_addr": outside, "src_port": ephemeral[0], "dst_port": 443}
            return flows(count, **ends, **sized(amount / 1400, 1400), protocol="TCP")


def usual_minute(traffic: pa.Table) -> dict[str, float]:
    """The median minute's bytes, packets and flows."""
    minute = (traffic["end"].to_numpy() // 60).astype(int)
    weights = {"bytes": traffic["bytes"].to_numpy(), "packets": traffic["packets"].to_numpy(), "flows": None}
    return {name: float(np.median(np.bincount(minute - minute.min(), own))) for name, own in weights.items()}


def story(seed: int = 0, per_minute: int = 100) -> tuple[pa.Table, list[Incident]]:
    """Twelve hours with one incident of each kind, the first after the warm-up. Each is ten times a usual minute."""
    traffic = background(720, per_minute, seed)
    usual = usual_minute(traffic)
    incidents = [
        Incident(kind, START + 60 * (330 + 55 * n), 5, 10 * usual[measure], f"10.0.1.{n + 2}", f"203.0.113.{n + 10}")
        for n, (kind, measure) in enumerate(KINDS.items())
    ]
    return inject(traffic, incidents, seed), incidents


def goflow2_messages(table: pa.Table) -> list[bytes]:
    """The fields of goflow2's JSON that its connector reads."""
    names = {"start": "time_flow_start_ns", "end": "time_flow_end_ns", "protocol": "proto"}
    columns = {names.get(name, name): table[name] for name in table.column_names}
    columns |= {names[name]: (table[name].to_numpy() * 1e9).astype(np.int64) for name in ("start", "end")}
    return [msgspec.json.encode(row) for row in pa.table(columns).to_pylist()]
