"""Writes shop.csv: two days of a generated web shop, a row a minute, with four injected incidents."""

import csv
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path

from stream_outliers.cli.stories.metrics import METRICS, readings

with Path(__file__).with_suffix(".csv").open("w", newline="") as file:
    table = csv.writer(file, lineterminator="\n")
    table.writerow(["timestamp", *METRICS, "injected"])
    for row, (values, incident) in enumerate(islice(readings(cycle=1440, first=1100, between=490), 2880)):
        table.writerow([datetime(2026, 3, 2) + timedelta(minutes=row), *values.values(), int(incident is not None)])
