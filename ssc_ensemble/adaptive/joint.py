"""The gradient stages: a short run at every target, then long runs where they may pay."""

import math
from functools import partial

import numpy as np

from ..common.checks import Array
from .climb import climb
from .ledger import Ledger, shortfall
from .opponent import Ascent, likeliest_targets

_TARGETS = 9
_SCAN_STEPS = 10
_LONG_STEPS = 50
_RESTARTS = 6
_PATIENCE = 2  # restarts in a row that break nothing
_REACH = 0.3


def joint_search(ledger: Ledger, stage: str, ascent: Ascent, clean: Array, effort: float) -> None:
    """Attack the standing images. `clean` holds every image's margins before any attack."""
    targets = likeliest_targets(clean, ledger.y, max(_TARGETS, math.ceil(_TARGETS * effort)))
    start = np.take_along_axis(clean, targets, axis=1)
    reached = start.copy()

    def attack(chosen: Array, ranks: Array, steps: int, restart: bool) -> None:
        images = np.flatnonzero(chosen & ledger.standing)
        if not len(images):
            return
        x, pairs = ledger.x[images], (images, ranks[images])
        first = ledger.ball.sample(x, ledger.random) if restart else x
        run = partial(climb, ascent, ledger.ball, math.ceil(steps * effort))
        result = ledger.attempt(stage, run, images, targets[pairs], first)
        lost = ledger.standing[images]
        reached[pairs] = np.where(
            lost, np.fmax(reached[pairs], result.target_margin), reached[pairs]
        )

    everyone = np.ones(len(targets), bool)
    for rank in range(targets.shape[1]):
        attack(everyone, np.full(len(targets), rank), _SCAN_STEPS, restart=False)

    reach, fruitless, restarts = _REACH, 0, math.ceil(_RESTARTS * effort)
    for restart in range(restarts):
        standing, gaps = ledger.standing, shortfall(start, reached)
        for place, ranks in enumerate(np.argsort(-reached, axis=1).T):
            # Every image's best target gets one long run, however hopeless it looks.
            contenders = gaps[np.arange(len(ranks)), ranks] <= reach
            attack(contenders | (restart == place == 0), ranks, _LONG_STEPS, restart=True)
        fell = standing & ~ledger.standing
        fruitless = 0 if fell.any() else fruitless + 1
        if fruitless >= _PATIENCE * effort:
            return
        # An image that fell from far away shows that the short runs were a poor guide.
        reach = max(reach, 2 * gaps[fell].min(axis=1).max(initial=0))
    if fell.any() and ledger.standing.any():
        ledger.still_rising.add(stage)
