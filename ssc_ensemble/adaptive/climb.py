"""One run of the joint targeted attack on a batch."""

import math
from typing import NamedTuple

import numpy as np

from ..attacks.ball import Ball, lengths, per_image
from ..attacks.success import SAFE_MARGIN
from ..common.checks import Array
from .budget import AuditBudget
from .rule import Ascent, best_margins


class Attempt(NamedTuple):
    """Per image: the best point, its margin, and when in the run (0 to 1) it was found."""

    x_adv: Array
    margin: Array
    found_at: Array
    target_margin: Array


def climb(
    ascent: Ascent,
    ball: Ball,
    budget: AuditBudget,
    steps: int,
    x: Array,
    wanted: Array,
    targets: Array,
    start: Array | None = None,
    step_sizes: Array | None = None,
    enough: float = SAFE_MARGIN,
) -> Attempt:
    """Ascend with momentum. An image leaves the batch when any wanted class reaches `enough`.

    The step follows a cosine from `step_sizes * eps` down to zero. Below that ceiling, each image's
    own step shrinks when its objective falls and grows back when it rises.
    """
    x_adv: Array = x if start is None else start
    velocity = np.zeros_like(x)
    step_sizes = np.ones(len(x), np.float32) if step_sizes is None else step_sizes
    best = Attempt(x_adv.copy(), *np.full((3, len(x)), -np.inf))
    active: Array = np.arange(len(x))
    step_factor: Array = np.ones(len(x), np.float32)
    previous = np.full(len(x), -np.inf)
    for step in range(steps + 1):
        progress, images = step / steps, ball.snap(x, x_adv)
        margins, objective, slope = ascent(images, targets, progress)
        margin = best_margins(margins, wanted)
        better = margin > best.margin[active]
        best.x_adv[active[better]], best.margin[active[better]] = images[better], margin[better]
        best.found_at[active[better]] = progress
        on_target = margins[np.arange(len(active)), targets]
        best.target_margin[active] = np.fmax(best.target_margin[active], on_target)

        velocity = budget.momentum * velocity + slope / lengths(slope)
        step_factor *= np.where(objective > previous, budget.step_growth, budget.step_shrinkage)
        step_factor, previous = step_factor.clip(budget.smallest_step, 1), objective
        going = ~(margin > enough)
        if step == steps or not going.any():
            break
        if not going.all():
            state = active, x, wanted, targets, x_adv, velocity, step_factor, previous
            active, x, wanted, targets, x_adv, velocity, step_factor, previous = (
                a[going] for a in state
            )
        ceiling = step_sizes[active] * ball.eps * (1 + math.cos(math.pi * progress)) / 2
        change = per_image(ceiling * step_factor, x) * ball.steepest(x_adv, velocity)
        x_adv = ball.project(x, x_adv + change)
    return best
