"""An audit's tables. A cell keeps its `Rate` until one of the styles at the end shows it."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from ..adaptive import AuditResult
from ..common.budget import grey_levels
from ..metrics import Rate
from .audit_report import AuditReport, ModelAudit
from .page import Cell

_CLEAN_RATES = ("accuracy", "false_positive_rate")
_ATTACKED_RATES = ("undetected_error", "success_rate", "forced_flag_rate")


def rates(result: AuditResult) -> pd.DataFrame:
    """One audit, as text."""
    rows = [
        (
            name.replace("_", " "),
            f"{rate:.1%}" if rate.total else "none",
            f"{rate.low:.1%} to {rate.high:.1%}",
            f"{rate.count}/{rate.total}",
        )
        for name, rate in result.rates.items()
        if not (name == "accuracy" and result.own_labels)
    ]
    rows += [
        (f"broken by {stage}", "", "", str(count))
        for stage, count in result.stage_counts.items()
        if count
    ]
    return pd.DataFrame(rows, columns=["Measure", "Value", "95% interval", "Count"])


def clean(report: AuditReport) -> pd.DataFrame:
    """A row for each model."""
    return _table(
        [
            {"Model": audit.file.name} | _named(audit.results[0], _CLEAN_RATES)
            for audit in report.audits
        ]
    )


def curve(report: AuditReport) -> pd.DataFrame:
    """A row for each eps and model."""
    rows = [
        {"eps": f"{result.eps:.4g}", "Grey levels": f"{grey_levels(result.eps, result.bounds):.4g}"}
        | ({"Model": file.name} if len(report.audits) > 1 else {})
        | _named(result, _ATTACKED_RATES)
        for file, result in sorted(report.each, key=lambda pair: pair[1].eps)
    ]
    return _table(rows)


def per_class(audit: ModelAudit, class_names: Sequence[str]) -> pd.DataFrame:
    """A row for each true class, and a column for each eps.

    The weakest class is first, by its interval's lower end, so that 1 of 1 ranks below 45 of 50.
    """
    results = sorted(audit.results, key=lambda result: result.eps)
    columns = [(f"eps {result.eps:.6g}", result.per_class) for result in results]
    labels = sorted(columns[0][1], key=lambda label: -sum(by[label].low for _, by in columns))
    return _table(
        [
            {"Class": class_names[label]} | {heading: by[label] for heading, by in columns}
            for label in labels
        ]
    )


def attacks(report: AuditReport) -> pd.DataFrame:
    """A row for each stage that ran, with the images that it was the first to break."""
    rows = []
    for stage in report.stages:
        row = {"Stage": str(stage), "What it does": stage.description}
        for audit in report.audits:
            count = audit.widest.stage_counts.get(stage, 0)
            ran = any(stage in result.tried for result in audit.results)
            row[f"Broke, of {audit.file.name}"] = str(count) if ran or count else "not run"
        rows.append(row)
    return _table(rows)


def record(report: AuditReport) -> pd.DataFrame:
    """What it takes to repeat the audit."""
    rows = []
    for audit in report.audits:
        rows.append((f"Model {audit.file.name}", f"SHA-256 {audit.file.sha256}"))
        if audit.file.preprocessing:
            rows.append(("Its preprocessing", audit.file.preprocessing))
    rows += [(f"Substitute {file.name}", f"SHA-256 {file.sha256}") for file in report.substitutes]
    rows += [
        (f"The {len(report.x):,} attacked images", f"SHA-256 {report.data_sha256}"),
        ("Seed", str(report.first.seed)),
        ("Effort", f"{report.first.effort:g}"),
        ("Versions", ", ".join(f"{name} {number}" for name, number in report.versions.items())),
    ]
    return pd.DataFrame(rows, columns=["Subject", "Value"])


def _named(result: AuditResult, names: Sequence[str]) -> dict[str, Rate]:
    found = result.rates
    return {name.replace("_", " ").capitalize(): found[name] for name in names if name in found}


def _table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    # As objects, because pandas would make a plain float of each Rate.
    columns = list(dict.fromkeys(name for row in rows for name in row))
    cells = [[row.get(name, "") for name in columns] for row in rows]
    return pd.DataFrame(cells, columns=columns, dtype=object)


def in_full(value: Rate | str) -> Cell:
    if not isinstance(value, Rate) or not value.total:
        return Cell(brief(value))
    return Cell(f"{value:.1%}", (_interval(value), f"{value.count}/{value.total}"))


def brief(value: Rate | str) -> str:
    if not isinstance(value, Rate):
        return value
    return f"{value:.1%} {_interval(value)}" if value.total else "–"


def counted(value: Rate | str) -> str:
    if not isinstance(value, Rate) or not value.total:
        return brief(value)
    return f"{value:.0%} {value.count}/{value.total}"


def _interval(rate: Rate) -> str:
    return f"[{100 * rate.low:.1f}, {100 * rate.high:.1f}]"
