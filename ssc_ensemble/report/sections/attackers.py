"""Every defense against attackers who know more and more."""

from typing import Any

from .. import plots, tables
from ..page import Exhibit, Section
from ..results import Results
from ..tables import pivot
from .shared import both_scales, series


def audit(results: Results) -> Section:
    errors = results.select("audit", "undetected_error")
    curve = results.select("audit-curve", "undetected_error")
    names = dict.fromkeys(row["defense"] for row in curve)
    curves = {
        name: series([r for r in curve + errors if r["defense"] == name], "attacker", "eps")
        for name in names
    }
    roc: dict[str, Any] = {}
    for score in ("score", "confidence"):
        for row in results.select(f"roc-{score}", "tpr"):
            line = roc.setdefault(row["defense"], {}).setdefault(f"{score}, {row['attacker']}", {})
            line[float(row["setting"])] = row["number"]
    auc = [
        row for score in ("score", "confidence") for row in results.select(f"roc-{score}", "auc")
    ]
    images, captions = {}, {}
    for name in names:
        if gallery := results.picture(f"gallery-{name}"):
            images[name] = gallery["x_adv"]
            captions[name] = [
                f"{y} read as {label}"
                for y, label in zip(gallery["y"], gallery["label"], strict=True)
            ]
    eps = results.settings["comparison_eps"]
    return Section(
        "The audit",
        [
            "Zero knowledge runs full-strength PGD on the classifier. Grey-box also knows the "
            "method: it trains a detector of its own, with another tile order, and attacks it "
            "jointly with the classifier, through a softened gate where there is SSC. (It cannot "
            "retrain the classifier, so against gradient alignment its detector is a plain one.) "
            "Full knowledge is the audit. An audit gives a lower bound on the error, never a "
            "proof.",
            Exhibit(
                "audit",
                f"Undetected error at ε = {eps:g}. {both_scales(results)}",
                pivot(errors, "Defense", tables.defense, lambda row: row["attacker"]),
            ),
            Exhibit(
                "audit", "Undetected error against ε", plots.panels(curves, "ε", "undetected error")
            ),
            Exhibit(
                "audit-stages",
                "The stage that broke each image",
                pivot(
                    results.select("audit", "broken_by"),
                    "Defense",
                    tables.defense,
                    lambda row: row["setting"],
                ),
                folded=True,
            ),
            "The ROC curves ask whether a threshold would tell clean images from attacked ones "
            "that fool the classifier. “score” is the ensemble's, and “confidence” is the "
            "classifier's own margin. Here full knowledge pushes every member's confidence as "
            "high as it can.",
            Exhibit(
                "roc",
                f"ROC curves at ε = {eps:g}",
                plots.panels(roc, "false positive rate", "true positive rate"),
            ),
            Exhibit(
                "auc",
                "Area under each curve",
                pivot(
                    auc,
                    "Defense",
                    tables.defense,
                    lambda row: f"{row['study'].removeprefix('roc-')}, {row['attacker']}",
                ),
            ),
            Exhibit(
                "gallery",
                f"Accepted with a wrong label, at ε = {eps:g}",
                plots.image_rows(images, captions),
            ),
        ],
    )
