"""Attacking a stand-in, in the hope that the real defense falls for the same images."""

import keras
import numpy as np
from numpy.typing import ArrayLike

from ..common.batches import map_batches
from ..common.checks import Array, Bounds
from .climb import climb
from .opponent import confront, likeliest_targets
from .surrogates import surrogate_ascent

_TARGETS = 2
_STEPS = 20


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
    opponent, images, labels, ball = confront(substitute, x, y, eps, norm, bounds)
    ascent = surrogate_ascent(opponent, ball) or opponent.ascent()

    def attack(x: Array, y: Array) -> Array:
        targets = likeliest_targets(opponent.margins(x), y, _TARGETS)
        runs = [
            climb(ascent, ball, _STEPS, x, y, target, x, np.ones(len(x), np.float32), enough=np.inf)
            for target in targets.T
        ]
        winners = np.argmax([run.margin for run in runs], axis=0)
        return np.stack([run.x_adv for run in runs])[winners, np.arange(len(x))]

    return map_batches(
        attack, images, labels, batch_size=opponent.batch_size, description="transfer"
    )
