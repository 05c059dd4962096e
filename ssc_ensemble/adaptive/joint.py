"""The gradient stages: a short run at every target, then long runs on those within reach."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from ..attacks.ball import per_image
from ..common.batches import map_batches
from ..common.checks import Array
from .climb import climb
from .result import Stage
from .rule import Ascent, likeliest_targets
from .state import AuditState


class JointSearch:
    """One gradient stage. `clean` holds every image's margins before any attack."""

    def __init__(self, state: AuditState, stage: Stage, ascent: Ascent, clean: Array) -> None:
        self.state, self.stage, self.ascent, self.budget = state, stage, ascent, state.budget
        count = max(self.budget.targets, self.budget.scaled(self.budget.targets))
        self.targets = likeliest_targets(clean, state.wanted, count)
        self.reached = np.take_along_axis(clean, self.targets, axis=1)
        self.restart_gain = 0.0  # how much a restart can add to a first run

    def run(self) -> None:
        state, budget = self.state, self.budget
        for images, ranks in self._within(np.inf, np.indices(self.targets.shape)[1].T):
            self._climb(images, ranks, budget.scan_steps, state.x[images], 1)
        gains = self._restart(np.inf, [self.reached.argmax(axis=1)])
        self.restart_gain = float(np.quantile(gains, 0.95)) if len(gains) else 0.0
        self._keep_restarting(gains)

    def scan_first_target(self, images: Array) -> None:
        """Only the first short run, on these images."""
        self._climb(images, 0 * images, self.budget.scan_steps, self.state.x[images], 1)

    def note_best_points(self) -> None:
        """A run at one target can end nearest to another. Count that for the other."""
        state = self.state
        (images,) = (state.pending & (self.reached.max(axis=1) < state.best_margin)).nonzero()
        if len(images):
            margins = map_batches(
                lambda best, targets: self.ascent(best, targets, 1.0)[0],
                state.best[images],
                self.targets[images, 0],
                batch_size=state.rule.batch_size,
                description=self.stage,
            )
            nearest = np.take_along_axis(margins, self.targets[images], axis=1)
            self.reached[images] = np.fmax(self.reached[images], nearest)

    def _keep_restarting(self, gains: Array) -> None:
        """Restart each (image, target) whose margin is within reach of zero.

        The reach follows what the last round gained, so it is short on a smooth model.
        """
        state, budget, failed_rounds = self.state, self.budget, 0
        for _ in range(budget.scaled(budget.restarts)):
            if not len(gains) or failed_rounds >= budget.patience * budget.effort:
                return
            reach, standing = budget.near_miss + 2 * np.quantile(gains, 0.95), state.standing.sum()
            gains = self._restart(reach, np.argsort(-self.reached, axis=1).T)
            fell = standing - state.standing.sum()
            failed_rounds = 0 if fell else failed_rounds + 1
        if fell > budget.rising_share * len(state.x) and state.pending.any():
            state.still_rising.add(self.stage)

    def _within(self, reach: float, turns: Iterable[Array]) -> Iterator[tuple[Array, Array]]:
        """Pending images and their targets' ranks, where the margin is within `reach` of zero.

        Each turn gives every image one rank. Turns with few images go out together, since a call
        on one image costs as much as a call on several.
        """
        waiting = np.zeros((2, 0), np.intp)
        for ranks in turns:
            near = self.reached[np.arange(len(ranks)), ranks] > -reach
            (images,) = (self.state.pending & near).nonzero()
            waiting = np.hstack([waiting, [images, ranks[images]]])
            if waiting.shape[1] >= self.budget.smallest_run:
                yield waiting[0], waiting[1]
                waiting = waiting[:, :0]
        if waiting.size:
            yield waiting[0], waiting[1]

    def _restart(self, reach: float, turns: Iterable[Array]) -> Array:
        state, gains = self.state, [np.zeros(0)]
        for images, ranks in self._within(reach, turns):
            x = state.x[images]
            # Starts range from faint to full noise: a defense may have learned to abstain on noise.
            amplitude, draw = state.random.random((2, len(x)), np.float32)
            noise = per_image(amplitude**2, x) * (state.ball.sample(x, state.random) - x)
            start = state.ball.project(x, x + noise)
            gains.append(self._climb(images, ranks, self.budget.restart_steps, start, 4**-draw))
        return np.concatenate(gains)

    def _climb(
        self, images: Array, ranks: Array, steps: int, start: Array, step_size: Array | float
    ) -> Array:
        """Attack each image's target of the given rank, and return the margin gained."""
        run = partial(climb, self.ascent, self.state.ball, self.budget, self.budget.scaled(steps))
        step_sizes = np.full(len(images), step_size, np.float32)
        result = self.state.attempt(
            self.stage, run, images, self.targets[images, ranks], start, step_sizes
        )
        gains = np.fmax(result.target_margin - self.reached[images, ranks], 0)
        np.fmax.at(self.reached, (images, ranks), result.target_margin)
        return gains
