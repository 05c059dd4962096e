"""Attacking a stand-in, in the hope that the real defense falls for the same images."""

import keras
import numpy as np
from numpy.typing import ArrayLike

from ..attacks.adapter import warn_of_zero_gradients
from ..common.batches import map_batches
from ..common.checks import Array, Bounds, check_targets
from .budget import AuditBudget
from .climb import climb
from .rule import likeliest_targets, prepare_attack, wanted_classes
from .surrogates import find_surrogates


def transfer_attack(
    substitute: keras.Model,
    x: ArrayLike,
    y: ArrayLike,
    eps: float,
    *,
    norm: float | str = "inf",
    target: ArrayLike | None = None,
    bounds: Bounds | None = None,
) -> Array:
    """Images that a model, or all members of an ensemble, get wrong as confidently as possible.

    Unlike the audit, this does not stop at the first success, since barely wrong images seldom
    transfer.

    Args:
        substitute: the Keras classifier or `Ensemble` to attack.
        x: the images.
        y: their true labels.
        eps: the budget, in the units of `bounds`.
        norm: "inf" or 2.
        target: one class, or one for each image, to aim at.
        bounds: the range of the model's input: an Ensemble's own, or else (0, 1).
    """
    rule, images, labels, ball = prepare_attack(substitute, x, y, eps, norm, bounds)
    ball.warn_if_too_small("transfer", images)
    budget = AuditBudget()
    ascent = rule.ascent(budget, *find_surrogates(rule, images, ball, budget)[:1])
    wanted = wanted_classes(labels, rule.classes, check_targets(target, len(labels), rule.classes))

    def attack(x: Array, wanted: Array) -> Array:
        runs = [
            climb(ascent, ball, budget, budget.transfer_steps, x, wanted, targets, enough=np.inf)
            for targets in likeliest_targets(rule.margins(x), wanted, budget.transfer_targets).T
        ]
        winners = np.argmax([run.margin for run in runs], axis=0)
        return np.stack([run.x_adv for run in runs])[winners, np.arange(len(x))]

    x_adv = map_batches(attack, images, wanted, batch_size=rule.batch_size, description="transfer")
    if ball.eps > 0:
        # Any gradient at all moves an image, so one that stayed had none.
        warn_of_zero_gradients("transfer", x_adv - images, len(images))
    return x_adv
