"""The exit status of an audit that guards a release."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING

from .console import print_error

if TYPE_CHECKING:
    from ssc_ensemble import AuditResult
    from ssc_ensemble.report.audit_report import ModelAudit

_MOST_FLAGGED = 0.5  # a guard that flags everything makes no undetected error


class Status(IntEnum):
    PASSED = 0
    OVER_A_LIMIT = 3
    NOT_MEASURED = 4


def judge(
    audits: Sequence["ModelAudit"], *, max_error: float | None, max_flagged: float | None
) -> Status:
    """Every model must pass at every eps. Say why not, if not. With no limit there is no gate."""
    if max_error is None and max_flagged is None:
        return Status.PASSED
    max_flagged = _MOST_FLAGGED if max_flagged is None else max_flagged
    failures = []
    for audit in audits:
        # Beside a real budget, zero is only the curve's first point.
        attacked = [result for result in audit.results if result.eps > 0] or audit.results
        for result in attacked:
            is_alone = len(audits) == len(audit.results) == 1
            place = "" if is_alone else f"{audit.file.name} at eps {result.eps:.4g}: "
            failures += [
                (status, place + why) for status, why in _failures(result, max_error, max_flagged)
            ]
    if not failures:
        return Status.PASSED
    # The error found is a lower bound, so a broken limit outranks a doubt.
    status, why = min(failures, key=lambda failure: failure[0])
    print_error(why)
    return status


def _failures(
    result: "AuditResult", max_error: float | None, max_flagged: float
) -> Iterator[tuple[Status, str]]:
    error, flagged = result.undetected_error, result.rates["false_positive_rate"]
    if max_error is not None and error > max_error:
        yield Status.OVER_A_LIMIT, f"the undetected error is {error:.2%}, above {max_error:.2%}"
    if flagged > max_flagged:
        why = f"{flagged:.2%} of the clean images are flagged, above --max-flagged {max_flagged:g}"
        yield Status.OVER_A_LIMIT, why
    if max_error is not None and not result.measured:
        reasons = "; ".join(result.doubts) or "eps is 0, so nothing was attacked"
        why = f"the audit failed to measure the error, so --max-error cannot pass: {reasons}"
        yield Status.NOT_MEASURED, why
