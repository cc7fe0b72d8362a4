"""Flow records a CPU-second through `scan`, and its memory as addresses grow: python -m benchmarks.network.speed

Each record is a line of the goflow2 sample, with all of its fields, and new times, ports and addresses.
"""

import argparse
import gzip
import json
import subprocess
import sys
import tempfile
import time

import msgspec
import numpy as np

from stream_outliers.cli.injected_flows import START
from stream_outliers.cli.settings import connector_file

# The child reads its own peak: the one that `wait4` reports starts from this process's size.
SCAN = """
import sys, time
from stream_outliers.cli.main import main
main(["--log-level", "warning", "scan", "--connector", "goflow2", sys.argv[1]], standalone_mode=False)
print(time.process_time(), open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
CHANGING = ("time_flow_start_ns", "time_flow_end_ns", "src_addr", "dst_addr", "src_port", "bytes")
BLOCK = 20_000


def blocks(records, per_minute, *, short):
    """No address comes twice. `short` records have only the fields that change."""
    with gzip.open(connector_file("goflow2").with_name("sample.jsonl.gz")) as sample:
        others = {name: value for name, value in json.loads(sample.readline()).items() if name not in CHANGING}
    rest = b"}" if short else b"," + msgspec.json.encode(others)[1:]
    shape = b'{"%s":%%d,"%s":%%d,"%s":"10.%%d.%%d.%%d","%s":"2001:db8::%%x:%%x","%s":%%d,"%s":%%d'
    shape = shape % tuple(name.encode() for name in CHANGING) + rest + b"\n"
    random = np.random.default_rng(0)
    for first in range(0, records, BLOCK):
        n = np.arange(first, min(first + BLOCK, records))
        end = START * 10**9 + n * (60 * 10**9 // per_minute)
        start = end - (np.minimum(random.exponential(5, len(n)), 60) * 1e9).astype(int)
        columns = (
            start,
            end,
            n >> 16,
            n >> 8 & 255,
            n & 255,
            n >> 16,
            n & 65535,
            *random.integers(1, 65536, (2, len(n))),
        )
        yield b"".join([shape % row for row in zip(*(column.tolist() for column in columns), strict=True)])


def scan(path, feed=()):
    """CPU-seconds and peak megabytes of the whole process, its start included."""
    with tempfile.TemporaryFile() as output:
        with subprocess.Popen([sys.executable, "-c", SCAN, path], stdin=subprocess.PIPE, stdout=output) as process:
            process.stdin.writelines(feed)
        if process.returncode:
            sys.exit("scan failed")
        output.seek(0)
        seconds, kilobytes = output.readlines()[-1].split()
    return float(seconds), int(kilobytes) / 1024


def speed(records):
    with tempfile.NamedTemporaryFile(suffix=".jsonl") as file:
        file.writelines(blocks(records, records // 100, short=False))
        file.flush()
        seconds, _ = scan(file.name)
        began, decode = time.process_time(), msgspec.json.Decoder().decode
        with open(file.name, "rb") as lines:
            for line in lines:
                decode(line)
        decoding = time.process_time() - began
        print(f"{records:,} records of {file.tell() // records} bytes in 100 windows")
    print(f"scan: {records / seconds:,.0f} a CPU-second; msgspec alone: {records / decoding:,.0f}")


def memory(most):
    for addresses in (most // 10, most):
        _, megabytes = scan("-", blocks(addresses // 2, addresses // 200, short=True))
        print(f"{addresses:,} distinct addresses in 100 windows: {megabytes:.0f} MiB at the peak")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=2_000_000, help="0 leaves the speed out")
    parser.add_argument("--addresses", type=int, default=10_000_000, help="0 leaves the memory out")
    options = parser.parse_args()
    if options.records:
        speed(options.records)
    if options.addresses:
        memory(options.addresses)
