"""Figures that only the reproduction's report draws."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from .numbers import Number


def side_by_side(panels: Mapping[str, Mapping[str, Number]], xlabel: str) -> Figure:
    """A panel for each attacker and a bar for each defense, with its interval and each seed."""
    names = list(next(iter(panels.values())))
    width = max(10.4, 8.5 + 0.07 * max(map(len, names)))  # a user's file may have a long name
    figure = Figure((width, 1 + 0.27 * len(names)), layout="constrained")
    grid = figure.subplots(1, len(panels), sharex=True, sharey=True)
    for axes, (title, numbers) in zip(grid, panels.items(), strict=True):
        for place, number in enumerate(numbers.values()):
            axes.barh(place, number.value, 0.7, color="#9dbfe0" if number.seeds > 1 else "#d3d8df")
            axes.plot([number.low, number.high], [place, place], color="#1c2330", lw=1)
            if not number.seeds:  # a missing bar would read as no error at all
                axes.text(0.02, place, "not measured", va="center", fontsize=8)
            if number.seeds > 1:
                axes.plot(number.per_seed, np.full(number.seeds, place), ".", color="#b3400e", ms=4)
        axes.set_title(title, fontsize=9)
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    grid[0].set(xlim=(0, 1.03), ylim=(len(names) - 0.5, -0.5))
    grid[0].set_yticks(range(len(names)), names, fontsize=9, parse_math=False)
    grid[0].xaxis.set_major_formatter(PercentFormatter(1))
    figure.supxlabel(xlabel, fontsize=9)
    return figure


def accuracy_against_cka(points: Mapping[str, tuple[Number, Number]]) -> Figure:
    """A labelled point for each (accuracy, CKA). Up is more diverse, as in the paper."""
    figure = Figure((6.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for label, (x, y) in points.items():
        (point,) = axes.plot(x.value, y.value, "o", label=label)
        whiskers = [x.low, x.high], [y.value] * 2, [x.value] * 2, [y.low, y.high]
        axes.plot(*whiskers, color=point.get_color(), lw=0.8, alpha=0.5)
    axes.legend(frameon=False)
    axes.set(xlabel="accuracy", ylabel="mean CKA (reversed)")
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    return figure
