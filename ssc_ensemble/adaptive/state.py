"""Which images have fallen. This is the one place where a success is accepted."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..attacks.ball import Ball
from ..common.batches import map_batches
from ..common.checks import Array
from ..common.progress import progress_bar
from ..metrics import Verdict
from .budget import ALMOST_ACCEPTED, AuditBudget
from .climb import Attempt
from .result import Stage
from .rule import AcceptRule

_GRADIENT_FREE = (Stage.TRANSFER, Stage.SQUARE, Stage.DECISION)


class AuditState:
    """An audit at one eps. `wanted` marks, for each image, the labels that would break it."""

    def __init__(
        self, rule: AcceptRule, ball: Ball, x: Array, wanted: Array, budget: AuditBudget, seed: int
    ) -> None:
        self.rule, self.ball, self.x, self.wanted, self.budget = rule, ball, x, wanted, budget
        self.random = np.random.default_rng(seed)
        self.x_adv, self.stage = x.copy(), np.full(len(x), "", "U9")
        self.best, self.best_margin = x.copy(), np.full(len(x), -np.inf)
        self.shares: Array | None = None  # of the draws fooled, against a random defense
        self.skipped = ~wanted.any(axis=1)
        self.missed_by_gradients = np.zeros(len(x), bool)
        self.tried = {Stage.CLEAN}
        self.still_rising: set[Stage] = set()
        self.bar = progress_bar("audit", len(x), "broken")
        # Most images fall early or never, so their rate says nothing about the time left.
        self.bar.bar_format = "{desc}{n} of {total} broken [{elapsed}]"

    @property
    def standing(self) -> Array:
        return self.stage == ""

    @property
    def pending(self) -> Array:
        """The images still to attack."""
        return self.standing & ~self.skipped

    @property
    def error_share(self) -> Array:
        return 1.0 - self.standing if self.shares is None else self.shares

    def seeds(self, count: int) -> Array:
        """One for each image of a run, since batches run side by side."""
        return self.random.integers(2**32, size=count)

    def fooled(self, verdict: Verdict, images: Array | None = None) -> Array:
        rows = np.arange(len(self.x)) if images is None else images
        return self.wanted[rows, verdict.label] & ~verdict.flagged

    def record(self, stage: Stage, images: Array, x_adv: Array) -> None:
        self.x_adv[images], self.stage[images] = x_adv, stage
        self.bar.set_description(f"audit, {stage}", refresh=False)
        self.bar.update(len(images))

    def record_shares(self, shares: Array) -> None:
        """Against a random defense, every image keeps its best point, and falls by degrees."""
        moved = (self.best != self.x).reshape(len(self.x), -1).any(axis=1)
        self.x_adv, self.shares = self.best, shares
        self.stage[:] = np.where(shares < 0.5, "", np.where(moved, Stage.EOT, Stage.CLEAN))

    def follow(self, larger: "AuditState") -> None:
        """Skip the images that stood at a larger eps, and so rest on that search."""
        self.skipped |= larger.standing
        self.tried |= larger.tried
        self.still_rising |= larger.still_rising
        self.missed_by_gradients |= larger.missed_by_gradients

    def include(self, smaller: "AuditState") -> None:
        """What was found at a smaller eps is within this one too."""
        better = smaller.error_share > self.error_share
        self.x_adv[better], self.stage[better] = smaller.x_adv[better], smaller.stage[better]
        if self.shares is not None:
            self.shares[better] = smaller.error_share[better]

    def submit(self, stage: Stage, images: Array, candidates: Array) -> Array:
        """Record the candidates that pass the budget and the real `detect`; return which did."""
        self.tried.add(stage)
        candidates = self.ball.snap(self.x[images], candidates)
        fell = self.ball.contains(self.x[images], candidates)
        fell[fell] = self.fooled(self.rule.ensemble.detect(candidates[fell]), images[fell])
        self.record(stage, images[fell], candidates[fell])
        self.missed_by_gradients[images[fell]] |= stage in _GRADIENT_FREE
        return fell

    def run(self, stage: Stage, run: Callable[..., Attempt], images: Array, *extra: Any) -> Attempt:
        """Apply `run(x, wanted, *extra)` to these images, a batch at a time."""
        self.tried.add(stage)
        arrays, size = (self.x[images], self.wanted[images], *extra), self.rule.batch_size
        return Attempt(*map_batches(run, *arrays, batch_size=size, description=stage))

    def attempt(
        self, stage: Stage, run: Callable[..., Attempt], images: Array, *extra: Any
    ) -> Attempt:
        """`run` on these images, which may repeat, and submit each one's best."""
        result = self.run(stage, run, images, *extra)
        best_first = np.argsort(-result.margin)
        images, firsts = np.unique(images[best_first], return_index=True)
        x_adv, margin = result.x_adv[best_first[firsts]], result.margin[best_first[firsts]]
        self.keep_best(images, x_adv, margin)
        self.submit(stage, images[margin > ALMOST_ACCEPTED], x_adv[margin > ALMOST_ACCEPTED])
        return result

    def keep_best(self, images: Array, x_adv: Array, margin: Array) -> None:
        better = margin > self.best_margin[images]
        self.best[images[better]], self.best_margin[images[better]] = x_adv[better], margin[better]

    def note_late_successes(self, stage: Stage, images: Array, result: Attempt) -> None:
        if (~self.standing[images] & (result.found_at > self.budget.late)).any():
            self.still_rising.add(stage)
