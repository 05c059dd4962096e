"""The ensemble paper's perfect-knowledge attack."""

import keras
import numpy as np
from numpy.typing import ArrayLike

from ..common.checks import UNIT_RANGE, Array, Bounds, check_bounds, check_images, check_number
from .ball import Ball
from .gradient_steps import loss_gradient


def joint_fgsm(
    ensemble: keras.Model,
    x: ArrayLike,
    y: ArrayLike | None = None,
    eps: float | None = None,
    beta: float = 0.5,
    *,
    bounds: Bounds | None = None,
) -> Array:
    """One step along `beta` parts of the classifier's gradient sign and the rest of the detectors'.

    Args:
        ensemble: an `Ensemble` with at least one detector that votes.
        x: the images.
        y: their true labels; the ensemble's own if left out.
        eps: the step, in the units of `bounds`; 0.4 of that range by default.
        beta: the classifier's part. Several detectors share the rest equally.
        bounds: the range of the input; the ensemble's by default.
    """
    if len(getattr(ensemble, "members", ())) < 2:
        raise TypeError(
            "joint_fgsm needs an Ensemble with a detector that votes; for one model use fgsm, "
            "and for a ScoreDetector use audit"
        )
    low, high = bounds = check_bounds(ensemble.bounds if bounds is None else bounds)
    eps = check_number("eps", 0.4 * (high - low) if eps is None else eps)
    images, beta = check_images(x, bounds), check_number("beta", beta, high=1)
    Ball(eps, np.inf, bounds).warn_if_too_small("joint FGSM", images)
    if y is None:
        y = ensemble.detect(images).label
    return np.clip(images + eps * joint_direction(ensemble, images, y, beta, bounds), *bounds)


def joint_direction(
    ensemble: keras.Model, x: Array, y: ArrayLike, beta: float = 0.5, bounds: Bounds = UNIT_RANGE
) -> Array:
    """beta * sign(classifier's gradient) + (1 - beta) * sign(detector's gradient)."""
    classifier, *detectors = (
        np.sign(loss_gradient(member, x, y, bounds=bounds)) for member in ensemble.members
    )
    return beta * classifier + (1 - beta) * np.mean(detectors, axis=0)
