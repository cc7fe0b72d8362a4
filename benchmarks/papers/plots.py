"""Draws the results as small PNG files."""

import io
from pathlib import Path

import numpy as np
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from PIL import Image

from benchmarks.papers.maps import Map
from benchmarks.papers.transitions import Panel


def draw_panels(panels: list[Panel], path: Path) -> None:
    """One row a panel: against the parameter itself, then against its ratio to the paper's threshold."""
    figure = Figure(figsize=(9, 2.6 * len(panels) + 0.3), layout="constrained")
    for panel, (plain, rescaled) in zip(panels, figure.subplots(len(panels), 2, sharey=True), strict=True):
        for index, curve in enumerate(panel.curves):
            for axes, x in ((plain, np.array(curve.x)), (rescaled, np.array(curve.x) / curve.threshold)):
                axes.semilogx(x, curve.ours, "o-", color=f"C{index}", markersize=3, label=curve.label)
                axes.semilogx(x, curve.papers, "x--", color=f"C{index}", markersize=4, linewidth=1)
        rescaled.axvline(1, color="grey", linewidth=1)
        plain.set(title=panel.title, xlabel=panel.parameter, ylabel="success rate")
        rescaled.set(xlabel=f"{panel.parameter} over {panel.threshold}")
        plain.legend(fontsize=8)
        for axes in (plain, rescaled):
            low, high = axes.get_xlim()
            ticks = [
                tick for power in range(-3, 4) for step in (1, 2, 5) if low <= (tick := step * 10.0**power) <= high
            ]
            axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
            axes.minorticks_off()
    figure.suptitle("Solid: default rank rule and refit. Dashed: the paper's 99% rule.", fontsize=10)
    _save(figure, path)


def draw_maps(maps: list[Map], path: Path) -> None:
    figure = Figure(figsize=(9, 1.8 * len(maps)), layout="constrained")
    for each, axes in zip(maps, figure.subplots(len(maps) // 2, 2).flat, strict=True):
        scale = Normalize(0, 1) if each.is_rate else LogNorm()
        axes.imshow(each.values, origin="lower", aspect="auto", cmap="Blues", norm=scale)
        for (row, column), value in np.ndenumerate(each.values):
            text, colour = f"{value:.2g}" if value < 10 else f"{value:.0f}", "white" if scale(value) > 0.6 else "black"
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=8)
        axes.set_xticks(range(len(each.across[1])), map(str, each.across[1]))
        axes.set_yticks(range(len(each.up[1])), map(str, each.up[1]))
        axes.set(xlabel=each.across[0], ylabel=each.up[0])
        axes.set_title(each.title, fontsize=10)
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    full_colour = io.BytesIO()
    figure.savefig(full_colour, format="png", dpi=90)
    Image.open(full_colour).convert("RGB").quantize(128).save(path, optimize=True)
