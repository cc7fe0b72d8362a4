"""Draws the papers' figures and prints the tables of docs/papers.md."""

import argparse
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.papers import beyond, maps, speed, transitions
from benchmarks.papers.plots import draw_maps, draw_panels

TRIALS = {"figure1": 50, "figure2": 50, "figure3": 20, "figure4": 10, "recovery": 10, "rank": 100, "missing": 50}


def _crossings(panels: list[transitions.Panel]) -> Iterator[str]:
    yield "| Panel | Curve | 90% from, over the threshold: defaults | paper's rule |"
    yield "|---|---|---|---|"
    for panel in panels:
        for curve in panel.curves:
            firsts = [
                next((f"{x / curve.threshold:.2f}" for x, rate in zip(curve.x, rates, strict=True) if rate >= 0.9), "-")
                for rates in (curve.ours, curve.papers)
            ]
            yield f"| {panel.title}, {panel.parameter} | {curve.label} | {firsts[0]} | {firsts[1]} |"


def _run(part: str, trials: int, path: Path) -> Iterable[str]:
    curves = {"figure1": transitions.figure_1, "figure2": transitions.figure_2, "figure3": transitions.figure_3}
    grids = {"figure4": maps.figure_4, "recovery": maps.recovery_map}
    tables: dict[str, Callable[[int], Iterable[str]]] = {
        "rank": beyond.rank_table,
        "missing": beyond.noisy_missing_table,
    }
    if part in curves:
        panels = curves[part](trials)
        draw_panels(panels, path)
        return _crossings(panels)
    if part in grids:
        draw_maps(grids[part](trials), path)
        return [str(path)]
    return tables[part](trials) if part in tables else [*speed.racos_table(), "", *speed.full_size_table()]


def main() -> None:
    parts = [*TRIALS, "speed"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.papers", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--trials", type=int, help=f"for each point, instead of {TRIALS}")
    parser.add_argument("--out", type=Path, default=Path("docs/img"), help="folder for the plots")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    with threadpool_limits(1):
        for part in options.only:
            start, trials = time.process_time(), options.trials or TRIALS.get(part, speed.TIMED_PROBLEMS)
            lines = list(_run(part, trials, options.out / f"papers-{part}.png"))
            print(f"\n{part} ({time.process_time() - start:.0f} s of CPU)\n", *lines, sep="\n", flush=True)


if __name__ == "__main__":
    main()
