"""Samples a CPU-second through `scan`, beside only decoding the same file, and memory as series come and go."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from benchmarks.speed.rows import print_table
from stream_outliers.cli.main import main as stream_outliers

START, FIELDS = 1_700_000_040, 10
CASES = ((500, 15), (20, 15), (20, 60))  # series, and seconds between scrapes
TARGET = 150_000

# A host, a time, and the values of its ten metrics: five counters and five gauges.
Scrape = tuple[str, int, list[float]]
NAMES = [f"work{n}_total" if n < FIELDS // 2 else f"level{n}" for n in range(FIELDS)]


def scrapes(samples: int, series: int, interval: int = 15, lifetime: int | None = None) -> Iterator[Scrape]:
    """After `lifetime` scrapes, each host is replaced by one of a new name."""
    random, hosts = np.random.default_rng(0), series // FIELDS
    weights, totals = random.uniform(1, 9, (3, hosts * FIELDS)), np.zeros((hosts, FIELDS))
    for turn in range(samples // series):
        values = (random.uniform(10, 20, 3) @ weights + random.normal(size=series)).reshape(hosts, FIELDS)
        totals += values
        values[:, : FIELDS // 2] = totals[:, : FIELDS // 2]
        for host, row in enumerate(values.round(3).tolist()):
            yield f"api-{turn // lifetime if lifetime else 0}-{host}", START + turn * interval, row


def adapter(given: Iterator[Scrape]) -> Iterator[str]:
    for host, seconds, values in given:
        when = f"{datetime.fromtimestamp(seconds, UTC):%FT%TZ}"
        for name, value in zip(NAMES, values, strict=True):
            labels = f'{{"__name__":"{name}","instance":"{host}:8080","job":"api","namespace":"shop"}}'
            yield f'{{"labels":{labels},"name":"{name}","timestamp":"{when}","value":"{value}"}}\n'


def telegraf_json(given: Iterator[Scrape]) -> Iterator[str]:
    for host, seconds, values in given:
        fields, tags = dict(zip(NAMES, values, strict=True)), {"host": "node-1", "pod": host}
        yield json.dumps({"fields": fields, "name": "app", "tags": tags, "timestamp": seconds}) + "\n"


def line_protocol(given: Iterator[Scrape]) -> Iterator[str]:
    for host, seconds, values in given:
        yield f"app,host=node-1,pod={host} {','.join(map('{}={}'.format, NAMES, values))} {seconds}000000000\n"


def range_answer(given: Iterator[Scrape]) -> Iterator[str]:
    found: dict[tuple[str, str], list[tuple[int, str]]] = {}
    for host, seconds, values in given:
        for name, value in zip(NAMES, values, strict=True):
            found.setdefault((name, host), []).append((seconds, str(value)))
    result = [{"metric": {"__name__": name, "instance": host}, "values": own} for (name, host), own in found.items()]
    yield json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}}) + "\n"


def split_line(line: bytes) -> list[float]:
    return [float(pair.partition(b"=")[2]) for pair in line.split(b" ")[1].split(b",")]


FORMS = {
    "prometheus": ("prometheus", adapter, json.loads),
    "promql": ("promql", range_answer, json.loads),
    "telegraf, JSON": ("telegraf", telegraf_json, json.loads),
    "telegraf, line protocol": ("telegraf", line_protocol, split_line),
}


class Cells(tuple[str, ...]):
    def cells(self) -> "Cells":
        return self


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def speed(path: Path, samples: int, series: int, interval: int, form: str) -> Cells:
    connector, write, decode = FORMS[form]
    with path.open("w") as file:
        file.writelines(write(scrapes(samples, series, interval)))

    def scan() -> None:
        with path.with_suffix(".events").open("w") as events, redirect_stdout(events):
            stream_outliers(
                ["--log-level", "warning", "scan", "--connector", connector, str(path)], standalone_mode=False
            )

    def only_decode() -> None:
        with path.open("rb") as file:
            for line in file:
                decode(line)

    rate, peer = samples / cpu_seconds(scan), samples / cpu_seconds(only_decode)
    met = rate >= TARGET or 2 * rate >= peer
    return Cells(
        (
            form,
            f"{series} every {interval} s",
            f"{rate:,.0f}",
            f"{peer:,.0f}",
            f"{rate / peer:.2f}",
            "met" if met else "missed",
        )
    )


def memory(samples: int) -> Cells:
    """Every host is renamed after two minutes, and the label that names it is dropped."""
    peak = "print(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1], file=sys.stderr)"
    code = f"import re, sys; from stream_outliers.cli.main import main; main(standalone_mode=False); {peak}"
    command = [sys.executable, "-c", code, "scan", "--connector", "telegraf", "-"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env={"STREAM_OUTLIERS_INPUT_SERIES_DROP_LABELS": "pod"}, **pipes) as scan:
        scan.stdin.writelines(line_protocol(scrapes(samples, 1000, lifetime=8)))
        kilobytes = int(scan.communicate()[1].split()[-1])
    return Cells((f"{samples:,}", f"{samples // 8:,}", f"{kilobytes / 1024:.0f} MB"))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.series", description=__doc__)
    parser.add_argument("--samples", type=int, default=500_000)
    parser.add_argument("--only", choices=["speed", "memory"])
    options = parser.parse_args()
    if options.only != "memory":
        import stream_outliers.cli.scan  # noqa: F401  (imports are not timed)

        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "samples")
            rows = (speed(path, options.samples, *case, form) for form in FORMS for case in CASES)
            print_table(rows, ("Format", "Series", "`scan`", "Decoding alone", "Ratio", "Target"))
    if options.only != "speed":
        print_table((memory(n * options.samples) for n in (4, 16)), ("Samples", "Distinct series", "Peak memory"))


if __name__ == "__main__":
    main()
