"""What several sections need."""

from collections.abc import Callable, Iterable
from typing import Any

from ...experiments.catalog import DEFENSES
from ..results import Results, Row


def series(
    rows: Iterable[Row], name: str, x: str | Callable[[Row], Any]
) -> dict[str, dict[Any, Any]]:
    """Rows as `{row[name]: {x: number}}`, for plotting."""
    grouped: dict[str, dict[Any, Any]] = {}
    for row in rows:
        grouped.setdefault(row[name], {})[x(row) if callable(x) else float(row[x])] = row["number"]
    return grouped


def titled(images: dict[str, Any]) -> dict[str, Any]:
    """Rows of images, under their defenses' titles where they have one."""
    return {DEFENSES[name].title if name in DEFENSES else name: row for name, row in images.items()}


def both_scales(results: Results) -> str:
    return f"{scale(results)} {scale(results, 'ssc_network', 'For SSCNets')}"


def scale(results: Results, part: str = "network", lead: str = "Ours") -> str:
    """The size of our networks, for the caption of each comparison."""
    settings = results.settings
    network = settings[part]
    name = f"VGG-{network['depth']}" if network["depth"] else "the paper's MNIST network"
    width = f" at {network['width']:g} x width" if network["width"] not in (None, 1) else ""
    if settings["classifier_schedule"].get("muon_rate"):
        width += ", convolutions trained by Muon"
    side = (settings.get("side_schedule") or {}).get("epochs")
    if part == "ssc_network":
        others = f", or {side} behind any filter but selective filter 2" if side else ""
        return f"{lead}: {name}{width}; epochs: {settings['ssc_schedule']['epochs']}{others}."
    classifier, detector = (
        settings[f"{role}_schedule"]["epochs"] for role in ("classifier", "detector")
    )
    disjoint = detector * settings["disjoint_epoch_factor"]
    longer = f" ({disjoint} on disjoint tiles)" if disjoint != detector else ""
    if side:
        longer = (
            f" (T4, T9, Contrast and the second seed) or {side} (all others, and the sweep of k)"
        )
    return f"{lead}: {name}{width}; epochs: classifier {classifier}, detectors {detector}{longer}."
