"""`scan` of a large file beside reading it and doing nothing, and start-up beside importing numpy.

python -m benchmarks.speed.files [DATA_FOLDER] [--only large,small,widths,real,startup] [--kinds csv,parquet]
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks.speed.loads import field_names, pool_rows
from benchmarks.speed.rows import Row, print_table

PROGRAM = str(Path(sys.executable).with_name("stream-outliers"))
MOST_MEGABYTES = 500
GROUP_CELLS = 100 << 20  # at 100 features, the row group that pyarrow and pandas write by default
STARTS, TURNS = 10, 2  # the quickest counts, on either side
REAL_FILE = "metrics/smd-2-7"

# A child's peak memory starts from its parent's, so a small process stands between.
_LAUNCHER = """
import os, sys
_, status, used = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(used.ru_utime + used.ru_stime, used.ru_maxrss * (1 if sys.platform == "darwin" else 1024), file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""
# Arrow's own streaming readers: they decode to typed columns, check nothing and build no rows.
_CSV = """
import csv, sys, pyarrow.csv as c
floats = c.ConvertOptions(column_types=dict.fromkeys(next(csv.reader(open(sys.argv[1]))), "float64"))
for _ in c.open_csv(sys.argv[1], c.ReadOptions(use_threads=False), convert_options=floats): pass
"""
_PARQUET = "import sys, pyarrow.parquet as p\nfor _ in p.ParquetFile(sys.argv[1]{}).iter_batches({}): pass"
_READERS = {
    "csv": {"pyarrow": _CSV},
    "parquet": {
        "pyarrow": _PARQUET.format("", "8192, use_threads=False"),
        # The quickest settings that we found. By default it holds whole row groups in memory.
        "pyarrow, tuned": _PARQUET.format(", pre_buffer=False, buffer_size=2**16", "16384, use_threads=False"),
    },
}


class Used(NamedTuple):
    seconds: float  # of CPU, start-up included
    megabytes: float
    log: list[str]


def measure(*command):
    done = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )
    if done.returncode:
        raise RuntimeError(f"{command} failed: {done.stderr}")
    *log, last = done.stderr.splitlines()
    seconds, peak = map(float, last.split())
    return Used(seconds, peak / 1e6, log)


def write_csv(path, pool, size):
    text = io.BytesIO()
    pyarrow.csv.write_csv(pool, text)
    header, _, body = text.getvalue().partition(b"\n")
    copies = max(1, round(size / len(body)))
    with open(path, "wb") as file:
        file.writelines([header + b"\n", *[body] * copies])
    return copies * len(pool)


def write_parquet(path, pool, size):
    """With the writer's defaults. How well it packs is known only afterwards, so it goes a row group at a time."""
    most, rows = max(1, GROUP_CELLS // pool.num_columns), 0
    row_bytes = 3 * pool.num_columns
    with open(path, "wb") as file, pyarrow.parquet.ParquetWriter(file, pool.schema) as writer:
        while file.tell() < 0.99 * size:
            count = min(most, int((size - file.tell()) / row_bytes) + 1)
            writer.write_table(pa.concat_tables([pool] * (count // len(pool) + 1))[:count])
            rows += count
            row_bytes = file.tell() / rows
    return rows


_KINDS = {"csv": ("CSV", write_csv), "parquet": ("Parquet", write_parquet)}


def generated(features):
    return pa.table(list(pool_rows(features).T.copy()), field_names(features))


def real(folder):
    table = pyarrow.csv.read_csv(folder / f"{REAL_FILE}.csv.gz")
    return table.select([name for name in table.column_names if name not in ("label", "timestamp")])


def scan_rows(pool, what, megabytes, kinds, target=None):
    """For each kind of file, the rate from a cold start beside each reader, and the peak memory."""
    for kind in kinds:
        name, write = _KINDS[kind]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / f"vectors.{kind}"
            rows = write(path, pool, megabytes * 1e6)
            title = f"{path.stat().st_size / 1e6:,.0f} MB of {name}, {what}"
            commands = [(PROGRAM, "scan"), *((sys.executable, "-c", code) for code in _READERS[kind].values())]
            turns = [[measure(*command, path) for command in commands] for _ in range(TURNS if target else 1)]
        ours, *peers = map(min, zip(*turns, strict=True))
        if (scanned := json.loads(ours.log[-1])["vectors"]) != rows:
            raise RuntimeError(f"{scanned} rows of {rows} were scanned")
        for reader, bare in zip(_READERS[kind], peers, strict=True):
            yield Row(title, reader, rows / ours.seconds, rows / bare.seconds, target)
        yield Cost("Its peak memory, MB", "the limit", max(turn[0].megabytes for turn in turns), MOST_MEGABYTES, 1)


def startup_rows():
    commands = (PROGRAM, "--help"), (sys.executable, "-c", "import numpy")
    turns = [[measure(*command).seconds * 1000 for command in commands] for _ in range(STARTS)]
    ours, numpy = map(min, zip(*turns, strict=True))
    yield Cost("`--help`, CPU milliseconds", "importing numpy", ours, numpy, 3)


class Cost(Row):
    """A row in which less is better: `target` is the greatest ratio that is allowed."""

    def cells(self):
        return *super().cells()[:-1], f"at most {self.target:g}, {'met' if self.ratio <= self.target else 'missed'}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--only", default="large,small,widths,real,startup")
    parser.add_argument("--kinds", type=lambda text: text.split(","), default=[*_KINDS])
    options = parser.parse_args()
    parts, kinds = options.only.split(","), options.kinds

    def rows():
        if "large" in parts:
            yield from scan_rows(generated(100), "100 features", 1000, kinds, 0.5)
        if "small" in parts:
            yield from scan_rows(generated(100)[:5000], "100 features", 4, kinds)
        for features in (10, 1000, 10_000) if "widths" in parts else ():
            yield from scan_rows(generated(features), f"{features:,} features", 250, kinds)
        if "real" in parts and options.data:
            yield from scan_rows(real(options.data), f"{Path(REAL_FILE).name} repeated", 100, kinds)
        if "startup" in parts:
            yield from startup_rows()

    print_table(rows())


if __name__ == "__main__":
    main()
