"""Rates and their differences with intervals, perturbation norms and layer similarity."""

from .cka import linear_cka
from .detection import (
    Verdict,
    accuracy,
    false_positive_rate,
    roc_auc,
    success_rate,
    true_positive_rate,
    undetected_error,
)
from .norms import perturbation_norms
from .paired import PairedDifference, paired_difference
from .rate import Rate

__all__ = [
    "PairedDifference",
    "Rate",
    "Verdict",
    "accuracy",
    "false_positive_rate",
    "linear_cka",
    "paired_difference",
    "perturbation_norms",
    "roc_auc",
    "success_rate",
    "true_positive_rate",
    "undetected_error",
]
