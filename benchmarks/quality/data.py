"""The labelled files that a data folder's manifest lists."""

import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

SUITES = ("asd", "smd", "jumpstarter", "bgp", "tabular")


class File(NamedTuple):
    path: Path
    suite: str
    judge_from: int

    def read(self):
        """The feature columns, and which rows are anomalous."""
        frame = pd.read_csv(self.path).drop(columns="timestamp", errors="ignore")
        truth = frame.pop("label").to_numpy() > 0
        return frame.astype(float), truth


def files(folder):
    with (folder / "MANIFEST.tsv").open() as manifest:
        return [
            File(folder / f"{line['name']}.csv.gz", line["suite"], int(line["judge_from_row"] or 0))
            for line in csv.DictReader(manifest, delimiter="\t")
        ]


def stretches(truth):
    """(start, stop) of each run of true values."""
    return np.flatnonzero(np.diff(truth.astype(int), prepend=0, append=0)).reshape(-1, 2).tolist()
