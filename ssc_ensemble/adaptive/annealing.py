"""Long runs on the near misses, on a smoothed objective that sharpens as they go.

A piecewise linear network has many local maxima. Gradients that are taken at noisy points, or
through smoothed ReLUs, follow the broad slope to a high one; a random bias picks another each time.
Distant parts of an image have their maxima nearly apart, so some runs perturb only a few regions,
and keep what the others have gained.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.ndimage import gaussian_filter

from ..attacks.ball import Ball, lengths, per_image
from ..attacks.success import SAFE_MARGIN
from ..common.checks import Array
from .budget import AuditBudget
from .climb import Attempt
from .joint import JointSearch
from .result import Stage
from .rule import Ascent, best_margins
from .state import AuditState


def anneal_far_misses(state: AuditState, search: JointSearch) -> None:
    """On a robust model where restarts gain much, a low margin may be a poor local maximum."""
    budget = state.budget
    if (
        search.restart_gain < budget.least_restart_gain
        or state.pending.mean() < budget.robust_above
    ):
        return
    margins, reach = search.reached.max(axis=1), budget.far_reach * search.restart_gain
    (far,) = (state.pending & (-reach < margins) & (margins < -budget.near_miss)).nonzero()
    count = budget.scaled(round(budget.far_share * state.pending.sum()))
    if len(images := far[np.argsort(-margins[far])[:count]].repeat(budget.far_runs)):
        ranks = search.reached[images].argmax(axis=1)
        noise = np.full(len(images), budget.anneal_noise[1], np.float32)
        _attempt(state, search, search.ascent, images, ranks, noise, np.zeros(len(images), bool))


def anneal_near_misses(
    state: AuditState, search: JointSearch, smoothed: Callable[[], Ascent]
) -> None:
    """Rounds of runs from each near miss's best point, for as long as they get anywhere.

    The more of the result hangs on near misses, the more rounds there may be. What the rounds have
    gained so far sets how near a miss must be for the next.
    """
    budget, before = state.budget, state.best_margin.copy()
    in_doubt = np.mean(state.pending & (before > -budget.near_miss))
    reach, runs = np.full(len(before), budget.near_miss), budget.first_anneal_runs
    search.note_best_points()
    tried, failed_rounds = np.zeros(len(before), bool), 0
    for turn in range(budget.scaled(max(1, round(budget.anneal_rounds * in_doubt)))):
        images, ranks = np.nonzero(state.pending[:, None] & (search.reached > -reach[:, None]))
        if not len(images) or failed_rounds >= budget.scaled(budget.anneal_patience):
            return
        images, ranks, standing = images.repeat(runs), ranks.repeat(runs), state.standing.sum()
        ascent = smoothed() if turn % 2 else search.ascent
        low, high = budget.anneal_noise
        noise = low * (high / low) ** state.random.random(len(images), np.float32)
        # Every other run is at full noise, and forgets where it started.
        is_local = np.arange(len(images)) % runs >= budget.global_runs
        noise[::2] = noise[is_local] = high
        _attempt(state, search, ascent, images, ranks, noise, is_local)
        tried[images] = True
        gains = np.fmin(state.best_margin[tried], 0) - before[tried]
        reach[:] = budget.near_miss + 2 * search.restart_gain
        reach[tried] = budget.anneal_reach * np.quantile(gains, 0.75)
        reach, runs = reach * max(budget.effort, 1) ** 0.5, budget.anneal_runs
        failed_rounds = 0 if state.standing.sum() < standing else failed_rounds + 1


def _attempt(
    state: AuditState,
    search: JointSearch,
    ascent: Ascent,
    images: Array,
    ranks: Array,
    noise: Array,
    is_local: Array,
) -> None:
    """One run for each entry of `images`, at its target of that rank."""
    run = partial(_anneal, ascent, state.ball, state.budget)
    extra = search.targets[images, ranks], state.best[images], noise, is_local
    result = state.attempt(Stage.ANNEALED, run, images, *extra, state.seeds(len(images)))
    np.fmax.at(search.reached, (images, ranks), result.target_margin)


def _anneal(
    ascent: Ascent,
    ball: Ball,
    budget: AuditBudget,
    x: Array,
    wanted: Array,
    targets: Array,
    x_adv: Array,
    noise: Array,
    is_local: Array,
    seeds: Array,
) -> Attempt:
    """One run. `noise` is each image's first deviation, in units of eps."""
    random, steps = np.random.default_rng(seeds), budget.anneal_steps
    best = Attempt(x_adv.copy(), *np.full((3, len(x)), -np.inf))
    is_outside = per_image(is_local, x) & (_smooth_noise(x.shape, random) < budget.region_threshold)
    noise = per_image(noise, x) * np.where(is_outside, np.float32(budget.outside_noise), 1)
    deviation = noise * np.float32(ball.eps / (x[0].size ** 0.5 if ball.norm == 2 else 1))
    is_biased = per_image(random.random(len(x)) < budget.biased_share, x)
    bias, velocity = is_biased * budget.bias * _smooth_noise(x.shape, random), np.zeros_like(x)
    for step in range(steps + 1):
        progress = step / steps
        cooled = min(1.0, progress / budget.cooling_share)
        probe = x_adv
        if cooled < 1:
            shift = random.standard_normal(x.shape, np.float32) + bias
            probe = ball.project(x, x_adv + (1 - cooled) * deviation * shift)
        probe = ball.snap(x, probe)
        margins, _, slope = ascent(probe, targets, cooled)
        margin = best_margins(margins, wanted)
        better = margin > best.margin
        best.x_adv[better], best.margin[better] = probe[better], margin[better]
        np.fmax(best.target_margin, margins[np.arange(len(x)), targets], out=best.target_margin)
        if (best.margin > SAFE_MARGIN).all():
            break
        velocity = budget.anneal_momentum * velocity + slope / lengths(slope)
        step_size = noise * ball.eps / 2 * (1 - progress) ** 2
        x_adv = ball.project(x, x_adv + step_size * ball.steepest(x_adv, velocity))
    return best


def _smooth_noise(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """Noise of deviation 1 that varies over about a tenth of an image's side."""
    widths = [0, *(side / 16 for side in shape[1:3]), 0][: len(shape)]
    field = gaussian_filter(random.standard_normal(shape, np.float32), widths)
    return np.asarray(field / field.std())
