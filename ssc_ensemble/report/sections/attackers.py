"""Every defense against attackers who know more and more."""

import textwrap
from functools import partial
from typing import Any

import pandas as pd

from ...experiments.catalog import HEADLINE, defense_named
from ...experiments.class_names import class_name
from .. import plots, tables
from ..page import Exhibit, Section
from ..results import Results
from ..tables import pivot
from ..user_rows import figure_label
from .shared import both_scales, series

_PANEL_LETTERS = 28
_SCORES = {"roc-score": "the ensemble's score", "roc-confidence": "the classifier's margin"}


def audit(results: Results) -> Section:
    eps = results.settings["comparison_eps"]
    errors = sorted(results.select("audit", "undetected_error"), key=lambda row: row["eps"])
    curves = {
        textwrap.fill(figure_label(results, spec), _PANEL_LETTERS): series(
            [row for row in errors if row["defense"] == spec.name], "attacker", "eps"
        )
        for spec in (*HEADLINE, *results.user_defenses)
    }

    def defense_and_eps(row: dict[str, Any]) -> str:
        return f"{row['title']}, ε = {row['eps']:g}"

    return Section(
        "The audit",
        [
            "Zero knowledge runs full-step PGD on the classifier. Grey-box also knows the method: "
            "it briefly trains a detector of its own, with another tile order, and attacks it "
            "jointly with the classifier, for 20 steps towards each of two classes and through a "
            "softened gate where there is SSC. (Against gradient alignment, its detector is a "
            "plain one.) Full knowledge is the audit.",
            Exhibit(
                "audit", "Undetected error against ε", plots.panels(curves, "ε", "undetected error")
            ),
            _warnings(results),
            Exhibit(
                "audit",
                f"Undetected error of every defense. {both_scales(results)}",
                pivot(errors, "Defense", defense_and_eps, lambda row: row["attacker"]),
                folded=True,
            ),
            Exhibit(
                "audit-stages",
                "The stage that broke each image",
                pivot(
                    results.select("audit", "broken_by"), "Defense", defense_and_eps, tables.setting
                ),
                folded=True,
            ),
            Exhibit("gallery", f"Accepted with a wrong label, at ε = {eps:g}", _gallery(results)),
            *_roc(results),
        ],
    )


def _warnings(results: Results) -> str | Exhibit:
    warnings = results.manifest["audit_warnings"]
    if not warnings:
        return "These results keep no warnings." if warnings is None else "No audit gave a warning."
    rows = [
        (defense_named(each["defense"]).title, f"{each['eps']:.3g}", each["seed"], each["warning"])
        for each in warnings
    ]
    return Exhibit(
        "audit-warnings",
        f"The audit's {len(rows)} warnings. Below the largest ε, it attacks only what fell before",
        pd.DataFrame(rows, columns=["Defense", "ε", "Seed", "Warning"]),
        folded=len(rows) > 12,
    )


def _gallery(results: Results) -> Any:
    images, captions, name = {}, {}, partial(class_name, results.settings["dataset"])
    for spec in HEADLINE:
        if gallery := results.picture(f"gallery-{spec.name}"):
            images[spec.title] = gallery["x_adv"]
            pairs = zip(map(name, gallery["y"]), map(name, gallery["label"]), strict=True)
            captions[spec.title] = [f"{true}\nas {wrong}" for true, wrong in pairs]
    return plots.image_rows(images, captions)


def _roc(results: Results) -> list[Exhibit]:
    def line(row: dict[str, Any]) -> str:
        return f"{_SCORES[row['study']]}, {row['attacker']}"

    curves: dict[str, Any] = {}
    for row in (row for study in _SCORES for row in results.select(study, "tpr")):
        points = curves.setdefault(row["title"], {}).setdefault(line(row), {})
        points[float(row["setting"])] = row["number"]
    areas = [row for study in _SCORES for row in results.select(study, "auc")]
    return [
        Exhibit(
            "roc",
            "Would a threshold tell clean images from attacked ones that fool the classifier? Here "
            "full knowledge pushes every member's confidence as high as it can",
            plots.panels(curves, "false positive rate", "true positive rate"),
            folded=True,
        ),
        Exhibit(
            "auc",
            "Area under each curve",
            pivot(areas, "Defense", tables.defense, line),
            folded=True,
        ),
    ]
