"""The rules that turn an interval into a verdict."""

from enum import Enum

from .numbers import Number
from .page import Cell

# What a difference must exceed to matter.
AUDIT_ADVANTAGE = 0.05
SMALL_COST = 0.02
TOLERANCES = {"accuracy": 0.01, "fpr": 0.02, "tpr": 0.1, "success_rate": 0.1}
NORM_TOLERANCE = 0.1  # of the published norm

RULES = {
    "Intervals": "All are 95% intervals, uncorrected for their number. They cover training and "
    "test images together, by a two-way cluster jackknife: each figure is recomputed without each "
    "seed and without each of 20 groups of images, and the two variances are added. Rates take "
    "Korn and Graubard's interval, norms a t interval on a log scale, and differences a paired t "
    "interval. A least norm's interval covers the seeds alone.",
    "Pairings": "A detector that does not depend on its classifier is paired with every seed's "
    "classifier. Leaving out a seed leaves out its classifier and its detector.",
    "One seed (†)": "Such a figure's interval covers only the test images. A difference's is "
    "widened by 1.96 √2 times the largest standard deviation between seeds that any figure of its "
    "kind shows in this run, gradient alignment's unstable training aside. A one-seed run of "
    "narrow VGGs takes twice the deviation among its four main detectors, each trained on its own. "
    "With neither, the claim is inconclusive.",
    "Equal training": "No verdict compares a network on the side studies' short schedule with one "
    "that trained in full.",
    "A beats B": "Reproduced if the interval of A's advantage is wholly above zero, contradicted "
    "if it is wholly below, and otherwise inconclusive. The ensemble paper's attacks are the mean "
    "of Table VII's FGSM, BIM and PGD. SSCNets' two filters are averaged.",
    "No worse, or a small cost": "Reproduced only if the whole interval is within the limit: "
    f"{100 * SMALL_COST:g} points for accuracy, and {100 * AUDIT_ADVANTAGE:g} for an attack.",
    "The audit": "A claim about attacks that passes is tried again under the audit. It stays "
    f"reproduced if an advantage of {100 * AUDIT_ADVANTAGE:g} points surely remains, holds only "
    "against the paper's attacker if it surely does not, and is otherwise inconclusive.",
    "Published figures": "A baseline's figure, and any norm, is reproduced if our whole interval "
    "is within a tolerance of it, and contradicted if none of it is. The paper's own methods may "
    f"also do better. The tolerance is {100 * TOLERANCES['accuracy']:g} point for accuracy, "
    f"{100 * TOLERANCES['fpr']:g} for FPR, {100 * TOLERANCES['tpr']:g} for attack rates, and "
    f"{NORM_TOLERANCE:.0%} for norms. A detector's four published FPRs are judged once, as a mean.",
}


class Evidence(Enum):
    """What an interval says about a statement."""

    FOR = "Yes"
    AGAINST = "No"
    UNSURE = "Cannot tell"

    def __str__(self) -> str:
        return self.value


class ClaimVerdict(Enum):
    REPRODUCED = "reproduced"
    PAPER_ONLY = "holds only against the paper's attacker"
    CONTRADICTED = "contradicted"
    INCONCLUSIVE = "inconclusive"

    def __str__(self) -> str:
        return self.value

    @property
    def cell(self) -> Cell:
        return Cell(self.value, style=self.name.lower())


def within(number: Number, low: float = -float("inf"), high: float = float("inf")) -> Evidence:
    """Whether the true value lies strictly between two limits."""
    if number.is_unequal or not number.covers_training:
        return Evidence.UNSURE
    if low < number.low and number.high < high:
        return Evidence.FOR
    if number.high < low or high < number.low:
        return Evidence.AGAINST
    return Evidence.UNSURE


def verdict(evidence: Evidence, under_audit: Evidence = Evidence.FOR) -> ClaimVerdict:
    match evidence, under_audit:
        case Evidence.AGAINST, _:
            return ClaimVerdict.CONTRADICTED
        case Evidence.FOR, Evidence.FOR:
            return ClaimVerdict.REPRODUCED
        case Evidence.FOR, Evidence.AGAINST:
            return ClaimVerdict.PAPER_ONLY
    return ClaimVerdict.INCONCLUSIVE
