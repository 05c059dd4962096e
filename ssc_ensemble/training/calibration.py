"""Setting an ensemble's threshold on clean images."""

import logging
from collections.abc import Sequence

import keras
import numpy as np
from numpy.typing import ArrayLike

from ..common.checks import Array, check_number
from ..common.wording import for_reader
from ..defenses import Ensemble, ScoreDetector
from ..defenses.ensemble import LARGEST_MARGIN

_CALIBRATION_IMAGES = 5000
_CALIBRATION_SHARE = 0.2
log = logging.getLogger(__name__)


def calibrate(ensemble: Ensemble, x: ArrayLike, false_positive_rate: float) -> Ensemble:
    """The same models, with the thresholds that flag a given share of new clean images in all.

    If the members disagree on more images than that, the margin is negative, and only the strongest
    dissent is flagged. The members' margin and each `ScoreDetector` flag equal shares.

    Args:
        ensemble: it is not changed.
        x: clean images that its models were not trained on.
        false_positive_rate: the share to flag.
    """
    by_margin = ensemble.flags_by_margin or not ensemble.score_detectors
    scores = [_scores(ensemble, [ScoreDetector(d.model, 0)], x) for d in ensemble.score_detectors]
    if by_margin:
        scores.append(_scores(ensemble, ensemble.members[1:], x))
    count = len(scores[0])
    check_rate(false_positive_rate, count)
    # An image passes only if its highest rank under any of the scores is low enough.
    highest = (np.argsort(scores).argsort().max(axis=0) + 1) / (count + 1)
    level = np.quantile(highest, 1 - false_positive_rate, method="weibull")
    limits = np.quantile(scores, level, axis=1, method="weibull").tolist()
    lowest = -LARGEST_MARGIN if len(ensemble.members) > 1 else 0
    margin = float(np.clip(-limits.pop(), lowest, LARGEST_MARGIN)) if by_margin else 0.0
    if np.isclose(margin, -LARGEST_MARGIN):
        log.warning(
            "The members disagree with full certainty on more than %g of the clean images, so at "
            "that rate the guard flags nothing. Train better detectors, or ask for a higher rate.",
            false_positive_rate,
        )
    return ensemble.with_thresholds(margin, limits)


def _scores(
    ensemble: Ensemble, detectors: Sequence[keras.Model | ScoreDetector], x: ArrayLike
) -> Array:
    """What these detectors alone make of each image, against a threshold of zero."""
    alone = Ensemble(ensemble.classifier, detectors, ensemble.bounds, None, 0, ensemble.image_shape)
    return alone.detect(x).score


def held_out_count(training_images: int) -> int:
    """How many of the first training images are kept for the threshold."""
    return min(_CALIBRATION_IMAGES, int(_CALIBRATION_SHARE * training_images))


def check_rate(false_positive_rate: float, images: int) -> None:
    option = for_reader(python="false_positive_rate", command="--false-positive-rate")
    if not 0 < check_number(option, false_positive_rate, -np.inf) < 1:
        raise ValueError(f"{option} must be between 0 and 1, got {false_positive_rate}")
    if (images + 1) * false_positive_rate < 1:
        raise ValueError(
            f"{images} held-out images are too few to set a {option} of "
            f"{false_positive_rate}; use more images, or ask for a higher rate"
        )
