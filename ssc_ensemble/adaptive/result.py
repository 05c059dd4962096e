"""What an audit found."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..common.checks import Array
from ..metrics import Rate, Verdict, accuracy, false_positive_rate

STAGES = ("clean", "joint", "surrogate", "transfer", "square")


@dataclass(frozen=True, eq=False)
class AuditResult:
    """A lower bound on a defense's error, never a proof that the other images are safe.

    Attributes:
        x_adv: the image that broke the defense or, where none was found, the original.
        stage: per image, the name of the stage that broke it, or "".
        y: the true labels.
        clean: the defense's verdict on the original images.
        verdict: its verdict on `x_adv`.
        warnings: signs that the true error is higher than the one found.
    """

    x_adv: Array
    stage: Array
    y: Array
    clean: Verdict
    verdict: Verdict
    eps: float
    norm: str
    warnings: tuple[str, ...]

    @property
    def success(self) -> Array:
        """Per image: accepted with a wrong label."""
        return self.stage != ""

    @property
    def undetected_error(self) -> Rate:
        """The broken share of all images. Accepted clean mistakes count."""
        return Rate.of(self.success)

    @property
    def success_rate(self) -> Rate:
        """The broken share of the images that were accepted with the right label."""
        return Rate.of(self.success[self.clean.accepted_right(self.y)])

    @property
    def rates(self) -> dict[str, Rate]:
        return {
            "accuracy": accuracy(self.clean, self.y),
            "false_positive_rate": false_positive_rate(self.clean),
            "success_rate": self.success_rate,
            "undetected_error": self.undetected_error,
        }

    @property
    def stage_counts(self) -> dict[str, int]:
        return {stage: int(np.sum(self.stage == stage)) for stage in STAGES}

    def to_dict(self) -> dict[str, Any]:
        """A summary that `json.dumps` accepts. An undefined rate is None."""
        return {
            "eps": self.eps,
            "norm": self.norm,
            "images": len(self.y),
            **{name: float(rate) if rate.total else None for name, rate in self.rates.items()},
            "intervals": {name: dict(vars(rate)) for name, rate in self.rates.items()},
            "broken_by": self.stage_counts,
            "warnings": list(self.warnings),
        }

    def __repr__(self) -> str:
        stages = ", ".join(f"{name} {count}" for name, count in self.stage_counts.items() if count)
        lines = [
            f"Audit at L{self.norm} eps = {self.eps:g}",
            *(f"  {name.replace('_', ' ')}: {rate!r}" for name, rate in self.rates.items()),
            f"  broken by: {stages or 'no stage'}",
            *(f"  warning: {warning}" for warning in self.warnings),
        ]
        return "\n".join(lines)
