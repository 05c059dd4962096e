"""The sentences that go with an audit's figures, the same on the page and in the terminal."""

from ..common.budget import describe_budget
from ..metrics import paired_difference
from .audit_report import AuditReport, Comparison

CAVEAT = "An audit gives a lower bound on the error, never a proof."


def threat_model(report: AuditReport) -> str:
    first = report.first
    ordered = sorted(result.eps for result in report.audits[0].results)
    budgets = " or ".join(describe_budget(eps, first.bounds) for eps in ordered)
    goal = "any wrong label"
    if report.target is not None:
        goal = f"the wrong label {report.class_names[report.target]!r}"
    return (
        "The attacker knows every weight, detector and threshold, and may change each image by at "
        f"most {budgets} in the L{first.norm} norm, keeping pixels from {first.bounds[0]:g} to "
        f"{first.bounds[1]:g}. They win if the image is accepted, unflagged, with {goal}."
    )


def notes_on(report: AuditReport) -> list[str]:
    """Whatever changes the meaning of the undetected error."""
    notes = []
    if report.first.own_labels:
        notes.append(
            "The images have no labels, so an error is a change in the model's own label. Its "
            "accuracy is unknown, and a wrong preprocessing would go unnoticed."
        )
    if report.target is not None:
        notes.append(
            f"Only errors into the class {report.class_names[report.target]!r} count here. An "
            "attacker who is content with any wrong class succeeds at least as often."
        )
    for audit in report.audits:
        if (draws := max(result.draws for result in audit.results)) > 1:
            notes.append(
                f"{audit.file.name} is random at inference, so its error is the mean over {draws} "
                "fresh draws."
            )
    return notes


def conclusions(report: AuditReport) -> list[str]:
    ordered = sorted(report.comparisons, key=lambda comparison: comparison.results[0].eps)
    return list(map(comparison_in_words, ordered))


def comparison_in_words(comparison: Comparison) -> str:
    """Which model is better, with whatever could explain that away."""
    names, results, gap = comparison.names, comparison.results, comparison.difference
    place = f"At eps {results[0].eps:.4g},"
    if (lower := comparison.lower) is None:
        return (
            f"{place} these images cannot tell which is better: the undetected error of "
            f"{names[0]} less that of {names[1]} is {gap!r}."
        )
    better, worse = results[lower], results[1 - lower]
    least, most = sorted(100 * abs(end) for end in (gap.low, gap.high))
    lead = (
        f"its undetected error is {100 * abs(gap.value):.1f} points lower (paired 95% CI "
        f"{least:.1f} to {most:.1f}, on {gap.total} images)"
    )
    if better.doubts:
        text = (
            f"{place} {names[lower]} only looks better than {names[1 - lower]}: {lead}, but its "
            "audit is in doubt, so it may just be harder to attack."
        )
    else:
        text = f"{place} {names[lower]} is better than {names[1 - lower]}: {lead}."
    if paired_difference(better.clean.flagged, worse.clean.flagged).low > 0:
        flagged = [f"{result.rates['false_positive_rate']:.1%}" for result in (better, worse)]
        text += f" It also flags more clean images: {flagged[0]} against {flagged[1]}."
    return text
