"""Flows as NetFlow version 5 datagrams, for real collectors."""

import socket
import struct

_UPTIME = 3_600_000
_NUMBERS = {"TCP": 6, "UDP": 17, "ICMP": 1}


def datagrams(table, sampling_rate=0):
    """The version has no IPv6, so those flows are left out."""
    rows = [row for row in table.to_pylist() if ":" not in row["src_addr"] + row["dst_addr"]]
    for first in range(0, len(rows), 30):
        some = rows[first : first + 30]
        now = int(some[-1]["end"]) + 1
        sampling = sampling_rate and 1 << 14 | sampling_rate
        packet = struct.pack("!HHIIIIBBH", 5, len(some), _UPTIME, now, 0, first, 0, 0, sampling)
        for row in some:
            ends = (socket.inet_aton(row[name]) for name in ("src_addr", "dst_addr"))
            span = (_UPTIME + round((row[name] - now) * 1000) for name in ("start", "end"))
            rest = (row["src_port"], row["dst_port"], _NUMBERS[row["protocol"]])
            packet += struct.pack("!4s4s8xIIIIHH2xB9x", *ends, row["packets"], row["bytes"], *span, *rest)
        yield packet
