"""The real captures, as one-way flows in the order in which they end."""

from ipaddress import IPv4Address

import numpy as np
import pandas as pd
import pyarrow as pa

from stream_outliers.cli.injected_flows import flows


def luflow(data):
    """Its addresses are AS numbers, so each AS becomes one address, and the monitored network is a single host."""
    table = pd.read_csv(data / "network/raw/luflow-20200708.csv.gz", dtype={"time_start": str, "time_end": str})
    for name in ("start", "end"):  # ten digits of seconds, then microseconds with no padding
        text = table[f"time_{name}"]
        table[name] = text.str[:10].astype(int) + text.str[10:].replace("", "0").astype(int) / 1e6
    for name in ("src_ip", "dest_ip"):
        table[name] = table[name].map(lambda number: str(IPv4Address((100 << 24) + number)))
    table["proto"] = table.proto.astype(str)
    ends = ("src_ip", "src_port", "dest_ip", "dest_port")
    return _both_ways(table, ends, ("bytes_in", "num_pkts_in", "bytes_out", "num_pkts_out"))


def iot23(data):
    columns = {0: "start", 2: "a", 3: "a_port", 4: "b", 5: "b_port", 6: "proto", 8: "duration"}
    columns |= {16: "packets", 17: "bytes", 18: "reply_packets", 19: "reply_bytes"}
    path = data / "network/raw/iot23-34-1.conn.log.gz"
    table = pd.read_csv(path, sep="\t", comment="#", header=None, na_values="-", usecols=list(columns))
    table = table.rename(columns=columns)
    table["end"] = table.start + table.duration.fillna(0)
    return _both_ways(table, ("a", "a_port", "b", "b_port"), ("bytes", "packets", "reply_bytes", "reply_packets"))


def _both_ways(table, ends, counts):
    parts = []
    for (src, src_port, dst, dst_port), (size, packets) in ((ends, counts[:2]), (ends[2:] + ends[:2], counts[2:])):
        own = table[table[packets] > 0].fillna(0)
        numbers = {"src_port": src_port, "dst_port": dst_port, "bytes": size, "packets": packets}
        columns = {name: np.asarray(own[source], int) for name, source in numbers.items()}
        others = {"start": "start", "end": "end", "src_addr": src, "dst_addr": dst, "protocol": "proto"}
        parts.append(flows(len(own), **columns, **{name: own[source].to_numpy() for name, source in others.items()}))
    return pa.concat_tables(parts).sort_by("end").combine_chunks()
