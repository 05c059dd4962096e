"""One or two models' audits as a page."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..adaptive import AuditResult
from ..metrics import Rate
from . import audit_tables as tables
from . import plots
from .audit_report import AuditReport, ModelAudit
from .audit_words import CAVEAT, conclusions, notes_on, threat_model
from .page import Exhibit, Section, render

_EXAMPLES = 8
_UNFOLDED_CLASSES = 20


def audit_page(report: AuditReport) -> str:
    examples = [item for audit in report.audits for item in _examples(report, audit)]
    sections = [
        _result(report),
        _classes(report),
        *([Section("Examples", examples)] if examples else []),
        _tested(report),
        Section("Data", [report.reading.summary(), *report.reading.notices()]),
    ]
    return render(report.title, sections)


def _result(report: AuditReport) -> Section:
    if report.is_single:
        numbers = [
            Exhibit("audit", f"Attacks at {report.first.budget}", tables.rates(report.first))
        ]
    else:
        numbers = [
            Exhibit("audit", "Under attack, with 95% intervals", _shown(tables.curve(report))),
            Exhibit("clean", "On clean images", _shown(tables.clean(report))),
        ]
    terms = (
        "Undetected error is the share of all images that end up accepted with a wrong label. "
        "Success rate counts only the images that were accepted with the right one."
    )
    if any(result.forced_flag is not None for _, result in report.each):
        terms += (
            " Forced flag rate is the share of those that the attacker can get flagged instead, "
            "which undetected error counts as free."
        )
    if report.comparisons:
        terms += " Paired intervals are Bonett and Price's, and each holds for its own ε."
    curves = {audit.file.name: _points(audit.results) for audit in report.audits}
    return Section(
        "Result",
        [
            *conclusions(report),
            *(f"Warning: {warning}." for warning in report.warnings),
            *notes_on(report),
            *numbers,
            Exhibit(
                "curve",
                "Error against ε, with 95% intervals. At zero, the images are not attacked",
                plots.error_bars(curves, f"ε (L{report.first.norm})", "undetected error"),
            ),
            f"{terms} {CAVEAT}",
        ],
    )


def _points(results: Sequence[AuditResult]) -> dict[float, Rate]:
    first = results[0]
    wrong = first.clean.accepted_wrong(first.y)
    if first.target is not None:
        wrong &= first.clean.label == first.target
    points = {0.0: Rate.of(wrong)} | {result.eps: result.undetected_error for result in results}
    return dict(sorted(points.items()))


def _classes(report: AuditReport) -> Section:
    items = []
    for audit in report.audits:
        table = _shown(tables.per_class(audit, report.class_names))
        caption = f"Undetected error of {audit.file.name} by true class, the surest weakness first"
        items.append(Exhibit("classes", caption, table, folded=len(table) > _UNFOLDED_CLASSES))
    return Section("Classes", items)


def _examples(report: AuditReport, audit: ModelAudit) -> list[Exhibit]:
    result = audit.widest
    # A random defense may have got an image right in the one draw that `verdict` holds.
    fooled = result.success & (result.stage != "clean") & result.verdict.accepted_wrong(result.y)
    shown = np.flatnonzero(fooled)[:_EXAMPLES]
    if not len(shown):
        return []
    low, high = result.bounds
    clean, attacked = ((images[shown] - low) / (high - low) for images in (report.x, result.x_adv))
    rows = {"clean": clean, "attacked": attacked, "change": attacked - clean}
    figure = plots.image_rows(rows, {"clean": range(1, len(shown) + 1)}, signed=["change"])
    # Names go in a table, where the browser has a font for every script.
    names = [
        (i, report.class_names[result.y[k]], report.class_names[result.verdict.label[k]])
        for i, k in enumerate(shown, 1)
    ]
    before = "The model's own label" if result.own_labels else "True class"
    caption = f"Accepted with a wrong label by {audit.file.name}, at ε = {result.eps:.4g}"
    return [
        Exhibit("examples", caption, figure),
        Exhibit(
            "names", "Their labels", pd.DataFrame(names, columns=["Image", before, "Accepted as"])
        ),
    ]


def _tested(report: AuditReport) -> Section:
    widest = report.audits[0].widest.eps
    return Section(
        "What was tested",
        [
            threat_model(report),
            Exhibit(
                "attacks",
                f"The attacks tried, and the images that each broke at ε = {widest:.4g}",
                tables.attacks(report),
            ),
            Exhibit("record", "Files and settings", tables.record(report)),
        ],
    )


def _shown(table: pd.DataFrame) -> pd.DataFrame:
    return table.map(tables.in_full)
