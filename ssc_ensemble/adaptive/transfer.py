"""Attacking a stand-in, in the hope that the real defense falls for the same images."""

import keras
import numpy as np
from numpy.typing import ArrayLike

from ..attacks.ball import Ball
from ..common.batches import map_batches
from ..common.checks import UNIT_RANGE, Array, Bounds, check_images, check_labels
from .climb import climb
from .opponent import Opponent, as_ensemble, likeliest_targets
from .surrogates import surrogate_ascents

_TARGETS = 2
_STEPS = 20


def checked_arguments(
    model: keras.Model, x: ArrayLike, eps: float, norm: float | str, bounds: Bounds | None
) -> tuple[Array, Ball]:
    ball = Ball.checked(
        eps, norm, getattr(model, "bounds", UNIT_RANGE) if bounds is None else bounds
    )
    images = check_images(x, ball.bounds)
    if not len(images):
        raise ValueError("x has no images")
    return images, ball


def transfer_attack(
    substitute: keras.Model,
    x: ArrayLike,
    y: ArrayLike,
    eps: float,
    *,
    norm: float | str = "inf",
    bounds: Bounds | None = None,
) -> Array:
    """Images that a model, or all members of an ensemble, get wrong as confidently as possible.

    Unlike the audit, this does not stop at the first success, since barely wrong images seldom
    transfer.
    """
    images, ball = checked_arguments(substitute, x, eps, norm, bounds)
    opponent = Opponent(as_ensemble(substitute, images, ball.bounds), images, ball.bounds)
    ascent = next(surrogate_ascents(opponent, ball.bounds[1] - ball.bounds[0]), None)
    ascent = ascent or opponent.ascent()

    def attack(x: Array, y: Array) -> Array:
        targets = likeliest_targets(opponent.margins(x), y, _TARGETS)
        runs = [climb(ascent, ball, _STEPS, x, y, target, x, enough=np.inf) for target in targets.T]
        winners = np.argmax([run.margin for run in runs], axis=0)
        return np.stack([run.x_adv for run in runs])[winners, np.arange(len(x))]

    labels = check_labels(y, len(images), opponent.classes)
    return map_batches(
        attack, images, labels, batch_size=opponent.batch_size, description="transfer"
    )
