"""A check on the audit: an attack that starts behind `harden`'s ramp, where nothing is flat."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..adaptive.budget import AuditBudget
from ..adaptive.climb import Attempt, climb
from ..adaptive.rule import AcceptRule, likeliest_targets, wanted_classes
from ..attacks.ball import Ball
from ..common.batches import map_batches
from ..common.checks import Array
from ..defenses import Ensemble
from ..training.ramp import Ramp

_STEPS = 30
_NEAR_SHARE = 0.02  # of the (image, target) pairs, the nearest misses, get the restarts
_RESTARTS = 20


@dataclass(frozen=True)
class _Intervals(Ball):
    """The ramp's outputs for the images within `reach`. `eps` only scales the steps."""

    ramp: Ramp = Ramp(0, 1, 0, 1)
    reach: float = 0.0

    def project(self, x: Array, x_adv: Array) -> Array:
        return np.clip(x_adv, self.ramp(x - self.reach), self.ramp(x + self.reach))


def search_behind_ramp(
    guard: Ensemble, ramp: Ramp, x: Array, y: Array, eps: float, seed: int
) -> Array:
    """The images within `eps` that come nearest to fooling a one-network guard with this ramp."""
    network = Ensemble(guard.classifier.layers[-1], [], min_margin=guard.min_margin)
    intervals = _Intervals(ramp.light - ramp.dark, np.inf, guard.bounds, ramp=ramp, reach=eps)
    best, margins = np.array(ramp(x)), np.full(len(x), -np.inf)
    rule, budget, random = (
        AcceptRule(network, best, guard.bounds),
        AuditBudget(),
        np.random.default_rng(seed),
    )
    run = partial(climb, rule.ascent(budget), intervals, budget, _STEPS)
    wanted = wanted_classes(y, rule.classes)

    def attack(images: Array, targets: Array) -> Array:
        start = intervals.project(x[images], random.random(x[images].shape, np.float32))
        arrays = x[images], wanted[images], targets, start
        found = Attempt(*map_batches(run, *arrays, batch_size=rule.batch_size, description="ramp"))
        for image, point, margin in zip(images, found.x_adv, found.margin, strict=True):
            if margin > margins[image]:
                best[image], margins[image] = point, margin
        return found.target_margin

    targets = likeliest_targets(rule.margins(best), wanted, budget.targets)
    reached = np.stack([attack(np.arange(len(x)), column) for column in targets.T], axis=1)
    reached[margins > 0] = -np.inf
    images, ranks = np.nonzero(reached > np.quantile(reached, 1 - _NEAR_SHARE, method="lower"))
    if len(images):
        attack(images.repeat(_RESTARTS), targets[images, ranks].repeat(_RESTARTS))
    pixels = np.interp(best, (ramp.dark, ramp.light), (ramp.start, ramp.end)).astype(np.float32)
    return Ball(eps, np.inf, guard.bounds).project(x, pixels)
