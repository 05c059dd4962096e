"""An audit's outputs: the terminal, JSON, the page and the images."""

from pathlib import Path
from typing import Any

import numpy as np

import ssc_ensemble as ssc
from ssc_ensemble.common.files import atomic_path
from ssc_ensemble.report import audit_tables as tables
from ssc_ensemble.report.audit_json import audit_json
from ssc_ensemble.report.audit_page import audit_page
from ssc_ensemble.report.audit_report import AuditReport
from ssc_ensemble.report.audit_words import CAVEAT, conclusions, notes_on

from .console import print_table, printable

_CLASSES_SHOWN = 10


def write_outputs(
    report: AuditReport, *, as_json: bool, html: Path | None, images: Path | None
) -> None:
    # Files first: whoever reads the output may leave after one line.
    try:
        if html:
            page = audit_page(report)
            with atomic_path(html) as scratch:
                scratch.write_text(page, "utf-8", "replace")
        if images:
            _save_images(images, report)
    finally:
        if as_json:
            print(audit_json(report))
        else:
            _print_report(report)


def print_audit(title: str, result: ssc.AuditResult) -> None:
    _print_result(title, result)
    print(CAVEAT)


def _print_result(title: str, result: ssc.AuditResult) -> None:
    low, high = result.bounds
    print(f"{printable(title)}: {result.budget} on inputs from {low:g} to {high:g}")
    print_table("", tables.rates(result))


def _print_report(report: AuditReport) -> None:
    if report.is_single:
        _print_result(report.title, report.first)
    else:
        low, high = report.first.bounds
        print(f"{printable(report.title)}: L{report.first.norm} on inputs from {low:g} to {high:g}")
        print_table("", tables.clean(report).map(tables.brief))
        print()
        print_table("", tables.curve(report).map(tables.brief))
    for audit in report.audits:
        classes = tables.per_class(audit, report.class_names)
        which = f"the {_CLASSES_SHOWN} weakest of {len(classes):,} classes"
        which = which if len(classes) > _CLASSES_SHOWN else "class"
        whose = f" of {audit.file.name}" if len(report.audits) > 1 else ""
        print(f"\nUndetected error{printable(whose)}, by {which}:")
        print_table("", classes[:_CLASSES_SHOWN].map(tables.counted))
    print()
    # With one audit, the warnings on standard error can be about no other.
    warnings = [] if report.is_single else [f"Warning: {text}." for text in report.warnings]
    print(*map(printable, [*warnings, *conclusions(report), *notes_on(report), CAVEAT]), sep="\n")


def _save_images(path: Path, report: AuditReport) -> None:
    """With several audits, an array that differs between them gets axes (model, eps) in front."""

    def arrays(result: ssc.AuditResult) -> dict[str, Any]:
        return {
            "y": result.y,
            "label": result.clean.label,
            "x_adv": result.x_adv,
            "success": result.success,
            "stage": result.stage.astype(str),
            "eps": result.eps,
            "eps_grey_levels": result.to_dict()["eps_grey_levels"],
        }

    saved = arrays(report.first)
    if not report.is_single:
        grid = [[arrays(result) for result in audit.results] for audit in report.audits]
        for name in saved.keys() - {"y"}:
            saved[name] = np.array([[each[name] for each in row] for row in grid])
        saved["model"] = np.array([audit.file.name for audit in report.audits])
    if report.target is not None:
        saved["target"] = report.target
    with atomic_path(path) as scratch:
        np.savez_compressed(scratch, x=report.x, **saved)
