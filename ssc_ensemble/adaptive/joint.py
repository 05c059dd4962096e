"""The gradient stages: a short run at every target, then long runs where they may pay."""

import math
from collections.abc import Iterable, Iterator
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
_WORTH_A_RUN = 24  # images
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
        ledger = self.ledger
        for images, ranks in self._within(np.inf, np.indices(self.targets.shape)[1].T):
            self._climb(images, ranks, _SCAN_STEPS, ledger.x[images], 1)
        self._keep_restarting(self._restart(np.inf, [self.reached.argmax(axis=1)]))
        # The nearest misses are few, and often fall to only one restart in three.
        self._restart(_NEAR / 2, [self.reached.argmax(axis=1)] * math.ceil(_RESTARTS * self.effort))
        # Near misses carry on from their best point, in small steps.
        for images, ranks in self._within(_NEAR, [self.reached.argmax(axis=1)]):
            self._climb(images, ranks, _POLISH_STEPS, ledger.best[images], _POLISH_STRIDE)

    def _keep_restarting(self, gains: Array) -> None:
        """Restart each (image, target) whose margin is within reach of zero.

        The reach follows what the last round gained: short on a smooth model, long on a rugged one.
        """
        ledger, fruitless = self.ledger, 0
        for _ in range(math.ceil(_RESTARTS * self.effort)):
            if not len(gains) or fruitless >= _PATIENCE * self.effort:
                return
            reach, standing = _NEAR + 2 * np.quantile(gains, 0.95), ledger.standing.sum()
            gains = self._restart(reach, np.argsort(-self.reached, axis=1).T)
            fell = standing - ledger.standing.sum()
            fruitless = 0 if fell else fruitless + 1
        if fell > _RISING_SHARE * len(ledger.x) and ledger.standing.any():
            ledger.still_rising.add(self.stage)

    def _within(self, reach: float, turns: Iterable[Array]) -> Iterator[tuple[Array, Array]]:
        """Standing images and their targets' ranks, where the margin is within `reach` of zero.

        Each turn gives every image one rank. Turns with few images go out together, since a call
        on one image costs as much as a call on several.
        """
        waiting = np.zeros((2, 0), np.intp)
        for ranks in turns:
            near = self.reached[np.arange(len(ranks)), ranks] > -reach
            (images,) = (self.ledger.standing & near).nonzero()
            waiting = np.hstack([waiting, [images, ranks[images]]])
            if waiting.shape[1] >= _WORTH_A_RUN:
                yield waiting[0], waiting[1]
                waiting = waiting[:, :0]
        if waiting.size:
            yield waiting[0], waiting[1]

    def _restart(self, reach: float, turns: Iterable[Array]) -> Array:
        ledger, gains = self.ledger, [np.zeros(0)]
        for images, ranks in self._within(reach, turns):
            x = ledger.x[images]
            # Starts range from faint to full noise: a defense may have learned to abstain on noise.
            loudness, draw = ledger.random.random((2, len(x)), np.float32)
            noise = per_image(loudness**2, x) * (ledger.ball.sample(x, ledger.random) - x)
            start = ledger.ball.project(x, x + noise)
            gains.append(self._climb(images, ranks, _LONG_STEPS, start, 4**-draw))
        return np.concatenate(gains)

    def _climb(
        self, images: Array, ranks: Array, steps: int, start: Array, stride: Array | float
    ) -> Array:
        """Attack each image's target of the given rank, and return the margin gained."""
        run = partial(climb, self.ascent, self.ledger.ball, math.ceil(steps * self.effort))
        strides = np.full(len(images), stride, np.float32)
        result = self.ledger.attempt(
            self.stage, run, images, self.targets[images, ranks], start, strides
        )
        gains = np.fmax(result.target_margin - self.reached[images, ranks], 0)
        np.fmax.at(self.reached, (images, ranks), result.target_margin)
        return gains
