"""python -m benchmarks.quality DATA_FOLDER [ours ablation peers explanations]"""

import argparse
from multiprocessing import Pool
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.quality.data import SUITES, files
from benchmarks.quality.detection import ablation_table, our_tables, peer_table
from benchmarks.quality.explanations import explanation_table

TABLES = {"ours": our_tables, "peers": peer_table, "ablation": ablation_table, "explanations": explanation_table}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="*", default=list(TABLES))
    arguments = parser.parse_args()
    listed = files(arguments.folder)
    with Pool(initializer=threadpool_limits, initargs=(1,)) as pool:
        for name in arguments.tables:
            chosen = listed if name == "explanations" else [file for file in listed if file.suite in SUITES]
            for line in TABLES[name](chosen, pool):
                print(line, flush=True)
