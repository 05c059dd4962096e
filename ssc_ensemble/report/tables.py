"""The report's tables. A cell keeps its number or its verdict until it is rendered."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pandas as pd

from ..experiments.catalog import defense_named
from .figure_claims import measured, published_text
from .judging import Claim
from .published import published
from .results import Results, Row, attack_label, metric_label
from .user_rows import warning_for

WARNING = "Why it may be overrated"


def headline(results: Results) -> pd.DataFrame:
    """Clean behaviour, then success under the paper's attackers beside error under the audit."""
    paper = {
        (figure.defense, figure.attack): published_text(figure)
        for figure in published(results.settings["dataset"])
        if figure.table == "VII"
    }
    rows = []
    for clean in results.select("headline", "accuracy", attack=""):
        spec = defense_named(clean["defense"])
        row = {
            "Defense": spec.title,
            "Seeds": clean["number"].seeds,
            "Accuracy": clean["number"],
            "Clean flagged": results.one("headline", "fpr", spec, attack=""),
        }
        for each in results.select(
            "headline", "success_rate", defense=spec.name, attacker="white-box"
        ):
            row[f"{attack_label(each['attack'], each['eps'])}: success"] = each["number"]
            row[f"{each['attack'].upper()}: published"] = paper.get((spec, each["attack"]), "")
        for eps in results.headline_audit_eps:
            row[f"Audit {eps:g}: undetected error"] = results.audited(spec, eps)
        if warning := warning_for(results, spec):
            row[WARNING] = warning
        rows.append(row)
    return pd.DataFrame(rows).fillna("")


def claims(judged: Sequence[Claim], tested: str, audited: str) -> pd.DataFrame:
    """`tested` and `audited` head the columns of those numbers."""
    rows = [
        {
            "Source": claim.source,
            "Claim": claim.text,
            "Published": claim.published,
            "Measured": " against ".join(number.short for number in claim.compared),
            tested: claim.tested,
            audited: claim.audited or "",
            "Verdict": claim.verdict,
            "Why": claim.why,
        }
        for claim in judged
    ]
    return _without_blank_columns(pd.DataFrame(rows))


def beside_published(results: Results, *tables: str) -> pd.DataFrame:
    """One row for each number in these tables of the ensemble paper."""
    rows = []
    for figure in published(results.settings["dataset"]):
        if figure.table not in tables:
            continue
        row = {
            "Table": figure.table,
            "Defense": figure.defense.title,
            "Attack": attack_label(figure.attack, figure.eps),
            "Metric": metric_label(figure.metric),
            "Published": published_text(figure),
            "Ours": measured(results, figure),
        }
        if figure.attack in ("bim", "pgd") and figure.metric != "fpr":
            stronger = figure._replace(attack=f"{figure.attack}-full")
            row["Ours with the full step"] = measured(results, stronger)
        if figure.study == "joint":
            row["Ours, clipped"] = measured(results, figure._replace(metric="min_l2"))
        rows.append(row)
    return _without_blank_columns(pd.DataFrame(rows).fillna(""))


def pivot(
    rows: Iterable[Row], title: str, index: Callable[[Row], str], column: Callable[[Row], str]
) -> pd.DataFrame:
    cells: dict[str, dict[str, Any]] = {}
    for row in rows:
        cells.setdefault(index(row), {title: index(row)})[column(row)] = row["number"]
    return pd.DataFrame(cells.values()).fillna("")


def attacks_by_defense(results: Results, study: str, metric: str, **labels: Any) -> pd.DataFrame:
    """A row for each attack and mode, and a column for each defense."""
    return pivot(results.select(study, metric, **labels), "Attack", attack_and_mode, defense)


def attack_and_mode(row: Row) -> str:
    if not row["attack"]:
        return "clean"
    return f"{attack_label(row['attack'], row['eps'])}, {row['attacker']}"


def defense(row: Row) -> str:
    return row["title"]


def metric(row: Row) -> str:
    return metric_label(row["metric"])


def setting(row: Row) -> str:
    return row["setting"]


def _without_blank_columns(table: pd.DataFrame) -> pd.DataFrame:
    return table.loc[:, (table != "").any()]
