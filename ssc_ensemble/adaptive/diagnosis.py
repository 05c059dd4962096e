"""Signs that an audit found less than there is to find."""

import numpy as np

from ..common.checks import Array
from ..common.wording import for_reader
from ..metrics import Verdict
from .state import AuditState

_SCORE_NOISE = 0.05  # far above the rounding between two runs of a deterministic model
_UNSTEADY = (
    "the model passed the test for randomness, so it may be random only rarely, or depend on the "
    "rest of its batch"
)


def diagnose(
    state: AuditState,
    clean: Verdict,
    replay: Verdict,
    no_gradient: Array,
    needs_black_box: Array,
    unconfirmed: Array,
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The warnings that the audit made up for, then those that leave its result in doubt.

    `blind` images have a zero gradient, and `unaided` ones a zero surrogate gradient as well.
    """
    remarks, doubts, standing = [], [], state.standing & state.wanted.any(axis=1)
    if no_gradient.any():
        remarks.append(
            f"zero gradients on {no_gradient.sum()} of {len(no_gradient)} images: ordinary "
            "gradient attacks will overrate this model"
        )
    if state.ball.eps > 0 and (untried := np.sum(needs_black_box & standing)):
        doubts.append(
            f"{untried} images that still stand gave no gradient to follow, and met only "
            "gradient-free attacks: their standing shows little"
        )
    if gradient_free := state.missed_by_gradients.sum():
        (doubts if standing.any() else remarks).append(
            f"gradient-free stages (transfer, Square, rays) broke {gradient_free} images that the "
            "gradient stages missed: the gradients may be masked"
        )
    effort = for_reader(python="`effort`", command="--effort")
    doubts += [
        f"success was still rising at the last step of the {stage} stage: raise {effort}"
        for stage in sorted(state.still_rising)
    ]
    if unconfirmed.any():
        doubts.append(
            f"{unconfirmed.sum()} successes did not repeat and are not counted: {_UNSTEADY}"
        )
    same = np.isclose(replay.score, clean.score, _SCORE_NOISE, _SCORE_NOISE, equal_nan=True)
    if state.shares is not None:
        remarks.append(
            "the defense is random at inference: gradients were averaged over draws, and the error "
            f"is the mean over {state.budget.final_draws} fresh ones"
        )
    elif changed := np.sum(standing & ~same):
        doubts.append(f"{changed} unchanged images scored differently the second time: {_UNSTEADY}")
    return tuple(remarks), tuple(doubts)
