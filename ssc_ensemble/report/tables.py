"""The report's tables. Every cell is text."""

from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd

from .claims import measured
from .published import published
from .results import Results, attack_label

Row = dict[str, Any]
HEADLINE_DEFENSES = ("none", "shuffle9", "contrast", "reinit", "selective-filter2", "ssc+shuffle9")
_METRIC_NAMES = {"tpr": "TPR", "fpr": "FPR", "min_l2": "least L2"}


def headline(results: Results) -> pd.DataFrame:
    """Clean behaviour, then success under the paper's attacker beside the audit's."""
    eps = results.settings["comparison_eps"]
    paper = {
        figure.defense: f"{figure.value:.1%}"
        for figure in published(results.settings["dataset"])
        if (figure.table, figure.attack) == ("VII", "fgsm")
    }
    rows = []
    comparable = results.select("harden", "undetected_error", attack="audit", eps=eps)
    hardened = [row["defense"] for row in comparable]
    for name in (*HEADLINE_DEFENSES, *hardened):
        study = "harden" if name in hardened else "audit"
        fgsm = results.one(study, "success_rate", defense=name, attack="fgsm")
        audit = results.one(study, "undetected_error", defense=name, attack="audit")
        accuracy, flagged = (
            results.one(study, m, defense=name, attack="") for m in ("accuracy", "fpr")
        )
        rows.append(
            {
                "Defense": name,
                "Clean accuracy": f"{accuracy.value:.1%}",
                "Clean flagged": f"{flagged.value:.1%}",
                f"FGSM {results.settings['comparison_fgsm_eps']:g} success: published": paper.get(
                    name, ""
                ),
                f"FGSM {results.settings['comparison_fgsm_eps']:g} success: ours": str(fgsm),
                f"Audit {eps:g}: undetected error": str(audit),
            }
        )
    return pd.DataFrame(rows)


def beside_published(results: Results, *tables: str) -> pd.DataFrame:
    """One row for each number in these tables of the ensemble paper."""
    rows = []
    for figure in published(results.settings["dataset"]):
        if figure.table not in tables:
            continue
        row = {
            "Table": figure.table,
            "Defense": figure.defense,
            "Attack": attack_label(figure.attack, figure.eps),
            "Metric": _METRIC_NAMES.get(figure.metric, figure.metric.replace("_", " ")),
            "Published": f"{figure.value:.2f}"
            if figure.metric == "min_l2"
            else f"{figure.value:.2%}",
            "Ours": str(measured(results, figure)),
        }
        if figure.attack in ("bim", "pgd") and figure.metric != "fpr":
            stronger = figure._replace(attack=f"{figure.attack}-full")
            row["Ours at full strength"] = str(measured(results, stronger))
        rows.append(row)
    table = pd.DataFrame(rows).fillna("")
    return table.loc[:, (table != "").any()]


def pivot(
    rows: Iterable[Row], title: str, index: Callable[[Row], str], column: Callable[[Row], str]
) -> pd.DataFrame:
    cells: dict[str, dict[str, str]] = {}
    for row in rows:
        cells.setdefault(index(row), {})[column(row)] = str(row["number"])
    table = pd.DataFrame.from_dict(cells, orient="index").reindex(cells).fillna("")
    return table.rename_axis(title).reset_index()


def attacks_by_defense(results: Results, study: str, metric: str, **labels: Any) -> pd.DataFrame:
    """A row for each attack and mode, and a column for each defense."""
    return pivot(results.select(study, metric, **labels), "Attack", attack_and_mode, defense)


def attack_and_mode(row: Row) -> str:
    if not row["attack"]:
        return "clean"
    return f"{attack_label(row['attack'], row['eps'])}, {row['attacker']}"


def defense(row: Row) -> str:
    return row["defense"]


def metric(row: Row) -> str:
    return _METRIC_NAMES.get(row["metric"], row["metric"].replace("_", " "))
