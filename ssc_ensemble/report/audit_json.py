"""One or two models' audits as JSON."""

import json
from dataclasses import asdict
from typing import Any

from .audit_report import AuditReport, Comparison, ModelFile
from .audit_words import comparison_in_words, threat_model


def audit_json(report: AuditReport) -> str:
    """A single audit's figures are at the top level. Several are listed in `audits`."""
    audits = [_file(file) | result.to_dict() for file, result in report.each]
    shared = {
        "data": report.reading.name,
        "data_sha256": report.data_sha256,
        "threat_model": threat_model(report),
        "attacks": {str(stage): stage.description for stage in report.stages},
        "substitutes": list(map(_file, report.substitutes)),
        "seed": report.first.seed,
        "effort": report.first.effort,
        "versions": report.versions,
        "class_names": list(report.class_names),
        "reading": report.reading.to_dict(),
    }
    several = {"audits": audits, "comparisons": list(map(_comparison, report.comparisons))}
    return json.dumps((audits[0] if report.is_single else several) | shared, indent=2)


def _file(file: ModelFile) -> dict[str, Any]:
    return {"model": file.name, "model_sha256": file.sha256, "preprocessing": file.preprocessing}


def _comparison(comparison: Comparison) -> dict[str, Any]:
    lower = comparison.lower
    return {
        "eps": comparison.results[0].eps,
        "models": list(comparison.names),
        "difference": asdict(comparison.difference),
        "method": "Bonett-Price adjusted Wald, 95%",
        "lower_error": None if lower is None else comparison.names[lower],
        "measured": all(result.measured for result in comparison.results),
        "conclusion": comparison_in_words(comparison),
    }
