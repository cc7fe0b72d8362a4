"""Whether flags name the features that an incident's labels blame, beside a ranking by z-score."""

import numpy as np
import pandas as pd

from stream_outliers import Detector

MOST_ROWS = 200  # explained in one incident


def incidents(file, truth):
    """(start, stop, features at fault)."""
    name = file.path.name.removesuffix(".csv.gz")
    if name.startswith("sockshop"):
        _, service, resource, _ = name.split("-")
        return [(int(truth.argmax()), len(truth), {f"{service}_{resource}"})]
    blamed = pd.read_csv(file.path.with_name(f"{name}.interpretation.csv"))
    return [(start, stop, set(columns.split())) for start, stop, columns in blamed.to_numpy()]


def hits(file):
    """For each incident with a flag: the hit rate, ours and the z-score's, and likewise whether the first is right."""
    frame, truth = file.read()
    rows, verdicts, found = frame.to_numpy(), Detector().process(frame), []
    for start, stop, blamed in incidents(file, truth):
        mean, deviation = rows[:start].mean(axis=0), rows[:start].std(axis=0) + 1e-12
        each = []
        for index in start + np.flatnonzero(verdicts.outlier[start:stop])[:MOST_ROWS]:
            ours = [part.feature for part in verdicts.explain(index)]
            by_z = frame.columns[np.argsort(-np.abs(rows[index] - mean) / deviation)]
            shares = [len(blamed.intersection(ranked[: len(blamed)])) / len(blamed) for ranked in (ours, by_z)]
            each.append([*shares, ours[0] in blamed, by_z[0] in blamed])
        found += [np.mean(each, axis=0)] if each else []
    return found


def explanation_table(files, pool):
    yield (
        "\n| Data | Incidents flagged | Hit rate, ours | z-score | First named is right, ours | z-score |\n"
        + "|---" * 6
        + "|"
    )
    for kind in ("asd", "smd", "sockshop"):
        found = [row for rows in pool.map(hits, [f for f in files if f.path.name.startswith(kind)]) for row in rows]
        yield f"| {kind} | {len(found)} | " + " | ".join(f"{value:.2f}" for value in np.mean(found, axis=0)) + " |"
