"""What the report must say beside a user's own defense."""

from ..experiments.catalog import DefenseSpec
from .results import Results

_WARNINGS_QUOTED = 2


def warning_for(results: Results, spec: DefenseSpec) -> str:
    """Why a user's defense may look better than it is, or an empty string."""
    if not spec.is_users:
        return ""
    found = []
    if not results.select("headline", "success_rate", defense=spec.name):
        found.append("it has no gradient, so the papers' attacks cannot run")
    for record in results.manifest.get("user_defenses", ()):
        if record["defense"] == spec.name and (seen := record["trained_on_test"]):
            found.append(f"it was trained on {seen} of the test images")
    audits: dict[str, float] = {}
    for each in results.manifest["audit_warnings"] or ():
        if each["defense"] == spec.name:
            audits.setdefault(each["warning"], each["eps"])
    found += [f"at ε = {eps:g}, {text}" for text, eps in audits.items()][:_WARNINGS_QUOTED]
    if (more := len(audits) - _WARNINGS_QUOTED) > 0:
        found.append(f"and {more} more in the audit's section")
    return "; ".join(found)


def figure_label(results: Results, spec: DefenseSpec) -> str:
    """A figure may be shown without the page, so it carries the warning's mark itself."""
    return spec.title + (" (may be overrated)" if warning_for(results, spec) else "")
