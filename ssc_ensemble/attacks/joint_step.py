"""The ensemble paper's perfect-knowledge attack."""

import keras
import numpy as np
from numpy.typing import ArrayLike

from ..common.checks import Array, Bounds, check_bounds, check_images, check_number
from .gradient_steps import loss_gradient


def joint_fgsm(
    ensemble: keras.Model,
    x: ArrayLike,
    y: ArrayLike | None = None,
    eps: float = 0.4,
    beta: float = 0.5,
    *,
    bounds: Bounds | None = None,
) -> Array:
    """One step along `beta` parts of the classifier's gradient sign and the rest of the detectors'.

    Several detectors share their part equally. `bounds` defaults to the ensemble's.
    """
    if not getattr(ensemble, "detectors", None):
        raise TypeError("joint_fgsm needs an Ensemble with a detector; for one model, use fgsm")
    eps, beta = check_number("eps", eps), check_number("beta", beta, high=1)
    bounds = check_bounds(ensemble.bounds if bounds is None else bounds)
    images = check_images(x, bounds)
    if y is None:
        y = ensemble.detect(images).label
    classifier, *detectors = (
        np.sign(loss_gradient(member, images, y, bounds=bounds)) for member in ensemble.members
    )
    direction = beta * classifier + (1 - beta) * np.mean(detectors, axis=0)
    return np.clip(images + eps * direction, *bounds)
