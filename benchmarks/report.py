"""What `scan --report` adds to a scan of ten million rows: `python -m benchmarks.report [ROWS]`."""

import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
from click.testing import CliRunner

from benchmarks.rig import Stream
from stream_outliers.cli.main import main
from stream_outliers.web.report import ScanReport

rows, spent = int(sys.argv[1]) if sys.argv[1:] else 10**7, []


def timed(method):
    def call(*arguments):
        start = time.process_time()
        result = method(*arguments)
        spent.append(time.process_time() - start)
        return result

    return call


with tempfile.TemporaryDirectory() as folder:
    table, report = Path(folder, "rows.npy"), Path(folder, "report.html")
    np.save(table, Stream(features=8, spikes=0.0005).rows(rows).astype(np.float32))
    with patch.multiple(ScanReport, add=timed(ScanReport.add), html=timed(ScanReport.html)):
        timed(CliRunner().invoke)(main, ["scan", str(table), "--report", str(report)])
    whole, size = spent.pop(), report.stat().st_size
    print(f"{rows:,} rows: {whole:.1f} CPU-seconds, {sum(spent):.2f} of them for a report of {size:,} bytes")
