"""The report's tables. Every cell is text."""

from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd

from .claims import measured
from .published import published
from .results import Results, attack_label, metric_label

Row = dict[str, Any]


def headline(results: Results) -> pd.DataFrame:
    """Clean behaviour, then success under the paper's attackers beside success under the audit."""
    eps = results.settings["comparison_eps"]
    paper = {
        (figure.defense, figure.attack): f"{figure.value:.1%}"
        for figure in published(results.settings["dataset"])
        if figure.table == "VII"
    }
    audits = {
        row["defense"]: row["number"]
        for study in ("audit", "harden")
        for row in results.select(study, "undetected_error", attack="audit", eps=eps)
    }
    rows = []
    for clean in results.select("headline", "accuracy", attack=""):
        name = clean["defense"]
        flagged = results.one("headline", "fpr", defense=name, attack="")
        row = {
            "Defense": name,
            "Accuracy": f"{clean['value']:.1%}",
            "Clean flagged": f"{flagged.value:.1%}",
        }
        for attacked in results.select("headline", "success_rate", defense=name):
            label = attack_label(attacked["attack"], attacked["eps"])
            row[f"{label}: paper"] = paper.get((name, attacked["attack"]), "")
            row[f"{label}: our success rate"] = str(attacked["number"])
        rows.append(row | {f"Audit {eps:g}: undetected error": str(audits.get(name, ""))})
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
            "Metric": metric_label(figure.metric),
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
    return metric_label(row["metric"])
