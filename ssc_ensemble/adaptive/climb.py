"""One run of the joint targeted attack on a batch."""

import math
from typing import NamedTuple

import numpy as np

from ..attacks.ball import Ball, lengths, per_image
from ..common.checks import Array
from .opponent import Ascent, wrong_margins

# A margin this far above zero survives the rounding between the steering graph and the model.
SAFE_MARGIN = 1e-4
_MOMENTUM = 0.5


class Attempt(NamedTuple):
    """Per image: the best point, its margin, and when in the run (0 to 1) it was found."""

    x_adv: Array
    margin: Array
    found_at: Array
    target_margin: Array


def climb(
    ascent: Ascent,
    ball: Ball,
    steps: int,
    x: Array,
    y: Array,
    targets: Array,
    start: Array,
    strides: Array,
    enough: float = SAFE_MARGIN,
) -> Attempt:
    """Ascend with momentum. An image leaves the batch when any wrong class reaches `enough`.

    The step follows a cosine from `strides * eps` down to zero. Below that ceiling, each image's
    own step shrinks when its objective falls and grows back when it rises.
    """
    best = Attempt(start.copy(), *np.full((3, len(x)), -np.inf))
    active: Array = np.arange(len(x))
    x_adv, velocity = start, np.zeros_like(x)
    pace: Array = np.ones(len(x), np.float32)
    previous = np.full(len(x), -np.inf)
    for step in range(steps + 1):
        margins, objective, slope = (
            value.numpy() for value in ascent(x_adv, targets, np.float32(step / steps))
        )
        margin = wrong_margins(margins, y).max(axis=1)
        better = margin > best.margin[active]
        best.x_adv[active[better]], best.margin[active[better]] = x_adv[better], margin[better]
        best.found_at[active[better]] = step / steps
        on_target = margins[np.arange(len(active)), targets]
        best.target_margin[active] = np.fmax(best.target_margin[active], on_target)

        velocity = _MOMENTUM * velocity + slope / lengths(slope)
        pace = np.where(objective > previous, 1.3 * pace, 0.7 * pace).clip(0.25, 1)
        previous = objective
        going = ~(margin > enough)
        if step == steps or not going.any():
            break
        if not going.all():
            state = active, x, y, targets, x_adv, velocity, pace, previous
            active, x, y, targets, x_adv, velocity, pace, previous = (a[going] for a in state)
        ceiling = strides[active] * ball.eps * (1 + math.cos(math.pi * step / steps)) / 2
        x_adv = ball.project(
            x, x_adv + per_image(ceiling * pace, x) * ball.steepest(x_adv, velocity)
        )
    return best
