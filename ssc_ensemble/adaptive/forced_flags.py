"""What abstaining costs: getting a good image flagged."""

from functools import partial

import numpy as np

from ..attacks.success import SAFE_MARGIN
from ..common.batches import map_batches
from ..common.checks import Array
from .climb import Attempt, climb
from .rule import Ascent
from .state import AuditState


def force_flags(
    state: AuditState, ascents: list[Ascent], labels: Array, chosen: Array
) -> tuple[Array, Array]:
    """Per `chosen` image: whether something within the ball is flagged, and that something."""
    rule, ball, budget = state.rule, state.ball, state.budget
    flagged, x_flagged = np.zeros(len(labels), bool), state.x.copy()

    def submit(images: Array, candidates: Array) -> None:
        candidates = ball.snap(state.x[images], candidates)
        inside = ball.contains(state.x[images], candidates)
        flagged[images] = inside & rule.ensemble.detect(candidates).flagged
        x_flagged[images[flagged[images]]] = candidates[flagged[images]]

    in_batches = partial(map_batches, batch_size=rule.batch_size, description="flags")
    if len(images := np.flatnonzero(chosen & ~state.standing)):
        arrays = state.x[images], state.x_adv[images], labels[images]
        submit(images, in_batches(partial(_bisect, state), *arrays))
    # The classifier comes last, since changing its label does not by itself raise a flag.
    for network in reversed(range(len(rule.networks))):
        for ascent in ascents:
            if len(images := np.flatnonzero(chosen & ~flagged)):
                descent = partial(_descent, ascent, network)
                run = partial(climb, descent, ball, budget, budget.scaled(budget.flag_steps))
                any_class = np.ones_like(state.wanted[images])
                result = Attempt(*in_batches(run, state.x[images], any_class, labels[images]))
                submit(images, result.x_adv)
    return flagged, x_flagged


def _bisect(state: AuditState, right: Array, wrong: Array, labels: Array) -> Array:
    """Between a right label and a wrong one, there is usually an image that gets neither."""
    right, wrong, active = right.copy(), wrong.copy(), np.arange(len(labels))
    for _ in range(state.budget.bisections):
        middle = (right[active] + wrong[active]) / 2
        margins = state.rule.margins(middle)
        is_right = margins[np.arange(len(active)), labels[active]] > 0
        right[active[is_right]], wrong[active[~is_right]] = middle[is_right], middle[~is_right]
        if not len(active := active[margins.max(axis=1) > -SAFE_MARGIN]):
            break
    return wrong


def _descent(
    ascent: Ascent, network: int, images: Array, labels: Array, progress: float
) -> tuple[Array, Array, Array]:
    """Turn one network against the label. The margin is above zero when no class is accepted."""
    margins, objective, slope = ascent(images, labels, progress, only=network)
    return np.broadcast_to(-margins.max(axis=1, keepdims=True), margins.shape), -objective, -slope
