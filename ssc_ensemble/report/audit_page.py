"""One audit as a table and as a page."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..adaptive import AuditResult
from ..common.checks import Array, Bounds
from . import plots
from .page import Exhibit, Section, render

CAVEAT = "An audit gives a lower bound on the error, never a proof."
_EXAMPLES = 8


def audit_table(result: AuditResult) -> pd.DataFrame:
    rows = [
        (
            name.replace("_", " "),
            f"{rate:.1%}" if rate.total else "none",
            f"{rate.low:.1%} to {rate.high:.1%}",
            f"{rate.count}/{rate.total}",
        )
        for name, rate in result.rates.items()
    ]
    rows += [
        (f"broken by {stage}", "", "", str(count))
        for stage, count in result.stage_counts.items()
        if count
    ]
    return pd.DataFrame(rows, columns=["Measure", "Value", "95% interval", "Count"])


def audit_page(
    title: str, result: AuditResult, x: Array, bounds: Bounds, class_names: Sequence[str]
) -> str:
    items: list[str | Exhibit] = [
        Exhibit("audit", f"L{result.norm} attacks with ε = {result.eps:.4g}", audit_table(result)),
        "Undetected error is the share of all images that end up accepted with a wrong label. "
        f"Success rate counts only the images that were accepted with the right one. {CAVEAT}",
        *(f"Warning: {warning}." for warning in result.warnings),
    ]
    shown = np.flatnonzero(result.success & (result.stage != "clean"))[:_EXAMPLES]
    if len(shown):
        clean, attacked = (
            (images[shown] - bounds[0]) / (bounds[1] - bounds[0]) for images in (x, result.x_adv)
        )
        rows = {"clean": clean, "attacked": attacked, "change": attacked - clean}
        figure = plots.image_rows(rows, {"clean": range(1, len(shown) + 1)}, signed=["change"])
        # Names go in a table, where the browser has a font for every script.
        names = [
            (i, class_names[result.y[k]], class_names[result.verdict.label[k]])
            for i, k in enumerate(shown, 1)
        ]
        items += [
            Exhibit("examples", "Accepted with a wrong label", figure),
            Exhibit(
                "names",
                "Their labels",
                pd.DataFrame(names, columns=["Image", "True class", "Accepted as"]),
            ),
        ]
    return render(title, [Section("Result", items)])
