"""A judged claim, and the runs from which none can be judged."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from ..experiments.catalog import SECOND_SEED
from .numbers import Number
from .results import Results
from .verdicts import ClaimVerdict, Evidence, verdict


@dataclass(frozen=True)
class Claim:
    """`tested` is the number that the rule is applied to, and `audited` the audit's counterpart."""

    source: str
    text: str
    tested: Number
    evidence: Evidence
    compared: tuple[Number, ...] = ()
    published: str = ""
    audited: Number | None = None
    under_audit: Evidence = Evidence.FOR
    needs_full_size: bool = False
    note: str = ""

    @property
    def verdict(self) -> ClaimVerdict:
        return verdict(self.evidence, self.under_audit)

    @property
    def why(self) -> str:
        if self.note or self.verdict is not ClaimVerdict.INCONCLUSIVE:
            return self.note
        if self.tested.is_unequal:
            return "the networks trained for different lengths"
        if not self.tested.covers_training:
            return "nothing in these results measures the luck of training"
        if self.evidence is Evidence.FOR:
            return "it holds against the paper's attacker, and the audit cannot tell"
        return (
            "within the luck of one seed" if self.tested.seeds == 1 else "the interval allows both"
        )

    def withheld(self, reason: str) -> Self:
        return replace(self, evidence=Evidence.UNSURE, note=reason)


def reason_to_withhold(results: Results) -> str:
    """Why this run decides nothing at all, or an empty string."""
    if results.is_sample:
        return f"the data is {results.manifest['data']['name']}"
    if results.settings["profile"] == "quick":
        return "the quick profile only checks the pipeline"
    if results.one("clean", "fpr", SECOND_SEED).value > 0.5:
        return "the networks are undertrained: a second seed flags most clean images"
    return ""


def for_this_run(results: Results, claims: Iterable[Claim]) -> list[Claim]:
    """The claims, without any verdict that the run's data or networks cannot support."""
    if reason := reason_to_withhold(results):
        return [claim.withheld(reason) for claim in claims]
    if results.settings["full_size"]:
        return list(claims)
    return [
        claim.withheld("our networks are smaller than the paper's")
        if claim.needs_full_size
        else replace(claim, note=claim.why or "for networks of this size")
        for claim in claims
    ]
