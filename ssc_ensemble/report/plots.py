"""The plots that the report and the notebooks share. Each returns a matplotlib Figure."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from ..common.checks import Array

__all__ = ["bars", "error_bars", "image_rows", "lines", "panels"]

# A number, or anything with `low` and `high` beside its value, such as a Rate.
Value = Any
Series = Mapping[str, Mapping[Any, Value]]
_MARKERS = "os^Dv<>PX"


def image_rows(
    rows: Mapping[str, ArrayLike],
    captions: Mapping[str, Sequence[object]] | None = None,
    signed: Collection[str] = (),
) -> Figure:
    """A labelled row for each batch of images in [0, 1].

    Args:
        rows: `{label: images}`.
        captions: `{label: a caption for each image}`, for any of the rows.
        signed: the labels of rows such as gradients and perturbations. These are scaled image by
            image, and drawn red for positive and blue for negative.
    """
    batches = {name: np.asarray(images) for name, images in rows.items()}
    columns = max(1, *map(len, batches.values()))
    height = 1.25 if captions else 1.05
    figure = Figure((1.6 + 1.05 * columns, height * len(batches)), layout="constrained")
    grid = figure.subplots(len(batches), columns, squeeze=False)
    for row, (name, images) in zip(grid, batches.items(), strict=True):
        row[0].set_ylabel(name, rotation=0, ha="right", va="center", parse_math=False)
        for axes in row:
            axes.set(xticks=[], yticks=[], frame_on=False)
        for axes, image in zip(row, images, strict=False):
            _show(axes, np.atleast_3d(image), name in signed)
        for axes, caption in zip(row, (captions or {}).get(name, ()), strict=False):
            axes.set_title(str(caption), fontsize=8, pad=2, parse_math=False)
    return figure


def lines(series: Series, xlabel: str, ylabel: str, percent: bool = True) -> Figure:
    """A line for each series, with a band where the values have intervals.

    Args:
        series: `{name: {x: value}}`. A value with `low` and `high`, such as a Rate, has an
            interval.
        xlabel, ylabel: the axes' titles.
        percent: show the values as percentages.
    """
    return panels({"": series}, xlabel, ylabel, percent)


def panels(groups: Mapping[str, Series], xlabel: str, ylabel: str, percent: bool = True) -> Figure:
    """`lines` for each group, side by side on one scale.

    Args:
        groups: `{title: series}`, with series as in `lines`.
        xlabel, ylabel: the axes' titles.
        percent: show the values as percentages.
    """
    columns = min(len(groups), 4)
    rows = math.ceil(len(groups) / columns)
    size = (6.5, 3.6) if len(groups) == 1 else (max(9, 2.6 * columns), 1.5 + 2.1 * rows)
    figure = Figure(size, layout="constrained")
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    names = list(dict.fromkeys(name for series in groups.values() for name in series))
    handles = {}
    for axes, (title, series) in zip(grid, groups.items(), strict=False):
        for name, points in series.items():
            index, (value, low, high) = names.index(name), _intervals(points.values())
            style = {"color": _colour(index), "marker": _MARKERS[index % len(_MARKERS)]}
            (handles[name],) = axes.plot(list(points), value, markersize=4, **style)
            axes.fill_between(list(points), low, high, color=_colour(index), alpha=0.15, lw=0)
        axes.set_title(title, fontsize=10, parse_math=False)
        axes.tick_params(labelsize=8)
        _finish(axes, percent)
    for axes in grid[len(groups) :]:
        axes.remove()
    figure.supxlabel(xlabel, fontsize=10)
    figure.supylabel(ylabel, fontsize=10)
    _legend(figure, handles)
    return figure


def error_bars(series: Series, xlabel: str, ylabel: str) -> Figure:
    """`lines` for a few measured rates, with a whisker at each and no band to suggest more.

    Args:
        series: `{name: {x: rate}}`.
        xlabel, ylabel: the axes' titles.
    """
    figure = Figure((6.5, 3.6), layout="constrained")
    axes, handles = figure.subplots(), {}
    for index, (name, points) in enumerate(series.items()):
        value, low, high = _intervals(points.values())
        whiskers = np.maximum([value - low, high - value], 0)
        style = {"color": _colour(index), "marker": _MARKERS[index % len(_MARKERS)]}
        handles[name] = axes.errorbar(
            list(points), value, whiskers, ls=":", capsize=4, markersize=5, alpha=0.85, **style
        )
    axes.set(xlabel=xlabel, ylabel=ylabel, ylim=(-0.02, 1.02))
    _finish(axes, percent=True)
    _legend(figure, handles)
    return figure


def bars(series: Series, ylabel: str, percent: bool = True) -> Figure:
    """Grouped bars: a colour for each series, with whiskers for intervals.

    Args:
        series: `{name: {group: value}}`, with values as in `lines`.
        ylabel: the axis's title.
        percent: show the values as percentages.
    """
    groups = list(dict.fromkeys(group for points in series.values() for group in points))
    figure = Figure((max(6.5, 0.3 * len(groups) * (len(series) + 1)), 3.8), layout="constrained")
    handles = {}
    axes, width = figure.subplots(), 0.8 / len(series)
    for index, (name, points) in enumerate(series.items()):
        value, low, high = _intervals(points.values())
        places = np.array([groups.index(group) for group in points]) + width * (index + 0.5) - 0.4
        whiskers = np.maximum([value - low, high - value], 0)
        handles[name] = axes.bar(
            places,
            value,
            width,
            yerr=whiskers,
            color=_colour(index),
            error_kw={"lw": 0.8},
        )
    axes.set_xticks(range(len(groups)), groups, parse_math=False)
    axes.set_ylabel(ylabel)
    _finish(axes, percent)
    _legend(figure, handles)
    return figure


def _show(axes: Axes, image: Array, signed: bool) -> None:
    if signed:
        image = image.sum(axis=-1)
        limit = np.abs(image).max() or 1
        axes.imshow(image, cmap="RdBu_r", vmin=-limit, vmax=limit, interpolation="none")
    else:
        axes.imshow(image.clip(0, 1), cmap="gray", vmin=0, vmax=1, interpolation="none")


def _intervals(values: Collection[Value]) -> Array:
    triples = [
        (getattr(v, "value", v), getattr(v, "low", np.nan), getattr(v, "high", np.nan))
        for v in values
    ]
    return np.array(triples, dtype=float).reshape(-1, 3).T


def _colour(index: int) -> Any:
    return colormaps["tab10"](index % 10)


def _legend(figure: Figure, handles: Mapping[str, Any]) -> None:
    widest = 0.7 + 0.085 * max(map(len, handles))  # inches
    columns = max(1, int(figure.get_figwidth() / widest))
    legend = figure.legend(
        handles.values(), handles, loc="outside upper center", ncols=columns, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def _finish(axes: Axes, percent: bool) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    axes.set_axisbelow(True)
    if percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
