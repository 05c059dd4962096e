"""What a defense decided, and the rates that follow from it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..common.checks import Array, check_labels
from .rate import Rate


class Verdict(NamedTuple):
    """What a defense says of each image.

    Attributes:
        label: the classifier's class.
        flagged: whether the defense objects to it.
        score: higher is more suspicious.
    """

    label: Array
    flagged: Array
    score: Array

    def wrong(self, y: ArrayLike) -> Array:
        return self.label != check_labels(y, len(self.label))

    def accepted_wrong(self, y: ArrayLike) -> Array:
        return self.wrong(y) & ~self.flagged

    def accepted_right(self, y: ArrayLike) -> Array:
        return ~self.wrong(y) & ~self.flagged


def accuracy(verdict: Verdict, y: ArrayLike) -> Rate:
    """The share of right labels, flagged or not.

    Args:
        verdict: from `Ensemble.detect`.
        y: the true labels.
    """
    return Rate.of(~verdict.wrong(y))


def success_rate(clean: Verdict, attacked: Verdict, y: ArrayLike) -> Rate:
    """Of the images that every member gets right, the share accepted wrongly under attack.

    Args:
        clean: the verdict on the original images.
        attacked: the verdict on the attacked images.
        y: the true labels.
    """
    return Rate.of(attacked.accepted_wrong(y)[clean.accepted_right(y)])


def undetected_error(clean: Verdict, attacked: Verdict, y: ArrayLike) -> Rate:
    """Of all images, the share accepted with a wrong label, as they are or under attack.

    Args:
        clean: the verdict on the original images.
        attacked: the verdict on the attacked images.
        y: the true labels.
    """
    return Rate.of(attacked.accepted_wrong(y) | clean.accepted_wrong(y))


def true_positive_rate(attacked: Verdict, y: ArrayLike) -> Rate:
    """The flagged share of the attacked images that fool the classifier.

    Args:
        attacked: the verdict on the attacked images.
        y: the true labels.
    """
    return Rate.of(attacked.flagged[attacked.wrong(y)])


def false_positive_rate(clean: Verdict) -> Rate:
    """The flagged share of clean images.

    Args:
        clean: the verdict on them.
    """
    return Rate.of(clean.flagged)


def roc_auc(clean_scores: Array, attacked_scores: Array) -> float:
    """The chance that an attacked image scores above a clean one; ties count half.

    Args:
        clean_scores, attacked_scores: a score for each image; higher is more suspicious.
    """
    if not (len(clean_scores) and len(attacked_scores)):
        return np.nan
    ordered = np.sort(clean_scores)
    ranks = ordered.searchsorted(attacked_scores) + ordered.searchsorted(attacked_scores, "right")
    return float(ranks.mean() / 2 / len(ordered))
