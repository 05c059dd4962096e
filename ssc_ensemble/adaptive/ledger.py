"""Which images have fallen. This is the one place where a success is accepted."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..attacks.ball import Ball
from ..common.batches import map_batches
from ..common.checks import Array
from ..common.progress import progress_bar
from ..defenses import Ensemble
from .climb import Attempt

_ALMOST = -1e-3  # the real model also hears candidates that the steering graph just rejects
_LAST_STEPS = 0.9


class Ledger:
    """The state of an audit."""

    def __init__(
        self, ensemble: Ensemble, ball: Ball, x: Array, y: Array, batch_size: int, seed: int
    ) -> None:
        self.ensemble, self.ball, self.x, self.y = ensemble, ball, x, y
        self.random = np.random.default_rng(seed)
        self.batch_size = batch_size
        self.clean = ensemble.detect(x)
        self.x_adv = x.copy()
        self.stage = np.where(self.clean.accepted_wrong(y), "clean", "").astype("U9")
        self.best, self.best_margin = x.copy(), np.full(len(x), -np.inf)
        self.bar = progress_bar("audit", len(x), "broken")
        self.bar.update(np.sum(~self.standing))
        self.still_rising: set[str] = set()

    @property
    def standing(self) -> Array:
        return self.stage == ""

    def submit(self, stage: str, images: Array, candidates: Array) -> Array:
        """Record the candidates that pass the budget and the real `detect`; return which did."""
        fell = self.ball.contains(self.x[images], candidates)
        fell[fell] = self.ensemble.detect(candidates[fell]).accepted_wrong(self.y[images[fell]])
        self.x_adv[images[fell]], self.stage[images[fell]] = candidates[fell], stage
        self.bar.set_description(f"audit, {stage}", refresh=False)
        self.bar.update(fell.sum())
        return fell

    def attempt(
        self, stage: str, run: Callable[..., Attempt], images: Array, *extra: Any
    ) -> Attempt:
        """Apply `run(x, y, *extra)` to these images, which may repeat; submit each one's best."""
        arrays = self.x[images], self.y[images], *extra
        result = Attempt(*map_batches(run, *arrays, batch_size=self.batch_size, description=stage))
        best_first = np.argsort(-result.margin)
        images, firsts = np.unique(images[best_first], return_index=True)
        x_adv, margin = result.x_adv[best_first[firsts]], result.margin[best_first[firsts]]
        better = margin > self.best_margin[images]
        self.best[images[better]], self.best_margin[images[better]] = x_adv[better], margin[better]
        self.submit(stage, images[margin > _ALMOST], x_adv[margin > _ALMOST])
        return result

    def note_late_successes(self, stage: str, images: Array, result: Attempt) -> None:
        if (~self.standing[images] & (result.found_at > _LAST_STEPS)).any():
            self.still_rising.add(stage)
