"""The gradient stages: a short run at every target, then long runs where they may pay."""

import math
from functools import partial

import numpy as np

from ..attacks.ball import per_image
from ..common.checks import Array
from .climb import climb
from .ledger import Ledger
from .opponent import Ascent, likeliest_targets

_TARGETS = 9
_SCAN_STEPS = 10
_LONG_STEPS = 50
_RESTARTS = 8
_PATIENCE = 2  # restarts in a row that break nothing
_NEAR = 0.05  # in units of the logits' spread
_POLISH_STEPS, _POLISH_STRIDE = 100, 0.3
_RISING_SHARE = 0.002  # of all images, broken by the last restart


class JointSearch:
    """One gradient stage. `clean` holds every image's margins before any attack."""

    def __init__(
        self, ledger: Ledger, stage: str, ascent: Ascent, clean: Array, effort: float
    ) -> None:
        self.ledger, self.stage, self.ascent, self.effort = ledger, stage, ascent, effort
        self.targets = likeliest_targets(
            clean, ledger.y, max(_TARGETS, math.ceil(_TARGETS * effort))
        )
        self.reached = np.take_along_axis(clean, self.targets, axis=1)

    def run(self) -> None:
        for rank in range(self.targets.shape[1]):
            (images,) = self.ledger.standing.nonzero()
            self._climb(images, np.full_like(images, rank), _SCAN_STEPS, self.ledger.x[images], 1)
        self._keep_restarting(self._restart(self.reached.argmax(axis=1), reach=np.inf))
        # The nearest misses are few, and often fall to only one restart in three.
        for _ in range(math.ceil(_RESTARTS * self.effort)):
            self._restart(self.reached.argmax(axis=1), reach=_NEAR / 2)
        # Near misses carry on from their best point, in small steps.
        (images,) = (self.ledger.standing & (self.reached.max(axis=1) > -_NEAR)).nonzero()
        ranks = self.reached[images].argmax(axis=1)
        self._climb(images, ranks, _POLISH_STEPS, self.ledger.best[images], _POLISH_STRIDE)

    def _keep_restarting(self, gains: Array) -> None:
        """Restart each (image, target) whose margin is within reach of zero.

        The reach follows what the last round gained: short on a smooth model, long on a rugged one.
        """
        ledger, fruitless = self.ledger, 0
        for _ in range(math.ceil(_RESTARTS * self.effort)):
            if not len(gains) or fruitless >= _PATIENCE * self.effort:
                return
            reach, standing = _NEAR + 2 * np.quantile(gains, 0.95), ledger.standing.sum()
            best_first = np.argsort(-self.reached, axis=1).T
            gains = np.concatenate([self._restart(ranks, reach) for ranks in best_first])
            fell = standing - ledger.standing.sum()
            fruitless = 0 if fell else fruitless + 1
        if fell > _RISING_SHARE * len(ledger.x) and ledger.standing.any():
            ledger.still_rising.add(self.stage)

    def _restart(self, ranks: Array, reach: float) -> Array:
        ledger = self.ledger
        (images,) = (
            ledger.standing & (self.reached[np.arange(len(ranks)), ranks] > -reach)
        ).nonzero()
        x = ledger.x[images]
        # Starts range from faint to full noise: a defense may have learned to abstain on noise.
        loudness, draw = ledger.random.random((2, len(x)), np.float32)
        noise = per_image(loudness**2, x) * (ledger.ball.sample(x, ledger.random) - x)
        return self._climb(
            images, ranks[images], _LONG_STEPS, ledger.ball.project(x, x + noise), 4**-draw
        )

    def _climb(
        self, images: Array, ranks: Array, steps: int, start: Array, stride: Array | float
    ) -> Array:
        """Attack each image's target of the given rank, and return the margin gained."""
        if not len(images):
            return np.zeros(0)
        run = partial(climb, self.ascent, self.ledger.ball, math.ceil(steps * self.effort))
        strides = np.full(len(images), stride, np.float32)
        result = self.ledger.attempt(
            self.stage, run, images, self.targets[images, ranks], start, strides
        )
        gains = np.fmax(result.target_margin - self.reached[images, ranks], 0)
        self.reached[images, ranks] += gains
        return gains
