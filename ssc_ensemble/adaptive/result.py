"""What an audit found."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from ..common.budget import describe_budget, grey_levels
from ..common.checks import UNIT_RANGE, Array, Bounds
from ..metrics import Rate, Verdict, accuracy, false_positive_rate


class Stage(StrEnum):
    """What broke an image."""

    CLEAN = "clean"
    JOINT = "joint"
    SURROGATE = "surrogate"
    ANNEALED = "annealed"
    EOT = "eot"
    TRANSFER = "transfer"
    SQUARE = "square"
    DECISION = "decision"

    @property
    def description(self) -> str:
        return _DESCRIPTIONS[self]


_DESCRIPTIONS = {
    Stage.CLEAN: "No attack: the original image is already accepted with a wrong label.",
    Stage.JOINT: "Targeted PGD with momentum and restarts, on the classifier and all detectors.",
    Stage.SURROGATE: "The same, with smooth stand-ins for flat or erratic gradients (BPDA).",
    Stage.ANNEALED: "Long runs on the near misses, with noise and smoothed ReLUs that fade out.",
    Stage.EOT: "Targeted PGD on gradients averaged over the defense's random draws.",
    Stage.TRANSFER: "Images made to fool a substitute model.",
    Stage.SQUARE: "Square search, which needs scores but no gradient.",
    Stage.DECISION: "Ray search, which needs only the label and the flag.",
}


@dataclass(frozen=True, eq=False)
class AuditResult:
    """A lower bound on a defense's error, never a proof that the other images are safe.

    Attributes:
        x_adv: the image that broke the defense or, where none was found, the original. Against a
            random defense, it is always the best image found.
        stage: per image, the `Stage` that broke it, or "".
        error_share: per image, the share of the `draws` that accept `x_adv` with a wrong label.
        y: the true labels.
        clean: the defense's verdict on the original images.
        verdict: its verdict on `x_adv`.
        eps: the budget.
        norm: "inf" or "2".
        warnings: signs that the true error is higher than the one found.
        doubts: the warnings that no later stage made up for.
        bounds: the range of the images, and so the units of `eps`.
        own_labels: whether `y` is only the model's own prediction.
        target: per image, the only wrong label that counts, or None if any does.
        forced_flag: per image, whether it was accepted with the right label and the attacker got
            it flagged. None if the defense never flags, or if this was not tried.
        x_flagged: the image that got it flagged or, where none was found, the original.
        draws: 1, or the number of fresh draws on which a random defense was judged.
        tried: the stages that ran.
        effort, seed: as given to the audit.
    """

    x_adv: Array
    stage: Array
    error_share: Array
    y: Array
    clean: Verdict
    verdict: Verdict
    eps: float
    norm: str
    warnings: tuple[str, ...]
    doubts: tuple[str, ...] = ()
    bounds: Bounds = UNIT_RANGE
    own_labels: bool = False
    target: Array | None = None
    forced_flag: Array | None = None
    draws: int = 1
    tried: tuple[Stage, ...] = ()
    effort: float = 1.0
    seed: int = 0
    x_flagged: Array | None = None

    @property
    def measured(self) -> bool:
        """False if nothing was attacked or there are doubts: a low error then means nothing."""
        return self.eps > 0 and not self.doubts

    @property
    def budget(self) -> str:
        """The norm and `eps` in words, with its grey levels."""
        return f"L{self.norm} eps = {describe_budget(self.eps, self.bounds)}"

    @property
    def success(self) -> Array:
        """Per image: accepted with a wrong label, by a random defense in most draws."""
        return self.stage != ""

    @property
    def undetected_error(self) -> Rate:
        """The broken share of all images. Accepted clean mistakes count."""
        return self._error_among(np.ones(len(self.y), bool))

    @property
    def success_rate(self) -> Rate:
        """The broken share of the images accepted with the right label, if it is no target."""
        return self._error_among(self.clean.accepted_right(self.y) & (self.y != self.target))

    @property
    def per_class(self) -> dict[int, Rate]:
        """The undetected error of each true class that has images."""
        return {int(label): self._error_among(self.y == label) for label in np.unique(self.y)}

    def _error_among(self, chosen: Array) -> Rate:
        # Shares between 0 and 1 vary less than hits and misses do, so the interval still covers.
        return Rate(round(self.error_share[chosen].sum()), chosen.sum())

    @property
    def rates(self) -> dict[str, Rate]:
        rates = {
            "accuracy": Rate(0, 0) if self.own_labels else accuracy(self.clean, self.y),
            "false_positive_rate": false_positive_rate(self.clean),
            "success_rate": self.success_rate,
            "undetected_error": self.undetected_error,
        }
        if self.forced_flag is not None:
            rates["forced_flag_rate"] = Rate.of(self.forced_flag[self.clean.accepted_right(self.y)])
        return rates

    @property
    def stage_counts(self) -> dict[str, int]:
        return {stage: int(np.sum(self.stage == stage)) for stage in map(str, Stage)}

    def to_dict(self) -> dict[str, Any]:
        """A summary that `json.dumps` accepts. An undefined rate is None."""
        return {
            "eps": self.eps,
            "eps_grey_levels": round(grey_levels(self.eps, self.bounds), 6),
            "bounds": list(self.bounds),
            "norm": self.norm,
            "images": len(self.y),
            "own_labels": self.own_labels,
            **{name: float(rate) if rate.total else None for name, rate in self.rates.items()},
            "intervals": {name: dict(vars(rate)) for name, rate in self.rates.items()},
            "per_class": {str(label): dict(vars(rate)) for label, rate in self.per_class.items()},
            "target": None if self.target is None else np.unique(self.target).tolist(),
            "draws": self.draws,
            "effort": self.effort,
            "seed": self.seed,
            "tried": list(map(str, self.tried)),
            "broken_by": self.stage_counts,
            "warnings": list(self.warnings),
            "measured": self.measured,
        }

    def __repr__(self) -> str:
        stages = ", ".join(f"{name} {count}" for name, count in self.stage_counts.items() if count)
        lines = [
            f"Audit at {self.budget}"
            + ("" if self.target is None else ", counting only the target class")
            + ("" if self.draws == 1 else f", over {self.draws} draws of a random defense"),
            *(
                "  accuracy: unknown, as the labels are the model's own"
                if name == "accuracy" and self.own_labels
                else f"  {name.replace('_', ' ')}: {rate!r}"
                for name, rate in self.rates.items()
            ),
            f"  broken by: {stages or 'no stage'}",
            *(f"  warning: {warning}" for warning in self.warnings),
        ]
        return "\n".join(lines)
