"""Square search (Andriushchenko et al. 2020): random squares, kept if they help. No gradients."""

import math
from functools import partial

import keras
import numpy as np
from numpy.typing import ArrayLike

from ..attacks.ball import Ball, lengths
from ..attacks.success import SAFE_MARGIN
from ..common.batches import map_batches
from ..common.checks import Array, Bounds, check_count
from .budget import AuditBudget
from .climb import Attempt
from .result import Stage
from .rule import AcceptRule, best_margins, prepare_attack, wanted_classes
from .state import AuditState

# The paper's schedule: the squares' area halves at each of these shares of the run.
_HALVINGS = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)


def square_attack(
    model: keras.Model,
    x: ArrayLike,
    y: ArrayLike | None = None,
    eps: float | None = None,
    queries: int = AuditBudget.long_queries,
    *,
    norm: float | str = "inf",
    bounds: Bounds | None = None,
    seed: int = 0,
) -> Array:
    """Square search alone: the best image found for each of `x`.

    Args:
        model: a Keras classifier or an `Ensemble`.
        x: the images.
        y: their true labels; the model's own predictions if left out.
        eps: the budget, in the units of `bounds`; 0.3 of that range by default.
        queries: the most calls of the model for each image.
        norm: "inf" or 2.
        bounds: the range of the model's input: an Ensemble's own, or else (0, 1).
        seed: for the squares.
    """
    rule, images, labels, ball = prepare_attack(model, x, y, eps, norm, bounds)
    ball.warn_if_too_small("Square", images)
    run = partial(_search, rule, ball, check_count("queries", queries))
    seeds = np.random.default_rng(seed).integers(2**32, size=len(images))
    wanted, size = wanted_classes(labels, rule.classes), rule.batch_size
    return map_batches(run, images, wanted, seeds, batch_size=size, description="square")[0]


def square_search(state: AuditState, clean: Array, no_gradient: Array) -> Array:
    """A short search on a sample, and more wherever gradients seem to fail.

    Unless gradients are masked, a short search gains far less margin than the gradient stages. If
    it gains about as much on any of the sample, every image gets one. The images on which it does
    get the long search, and if that breaks some, so do all the others.
    Returns the images whose margin never moved.
    """
    budget = state.budget

    def search(chosen: Array, queries: int) -> Array:
        """Return the margins reached."""
        margins = np.full(len(chosen), -np.inf)
        if len(images := np.flatnonzero(chosen & state.pending)):
            run = partial(_search, state.rule, state.ball, queries)
            result = state.attempt(Stage.SQUARE, run, images, state.seeds(len(images)))
            margins[images] = result.margin
            if queries != budget.scaled(budget.short_queries):
                state.note_late_successes(Stage.SQUARE, images, result)
        return margins

    pending, start = state.pending, best_margins(clean, state.wanted)
    with np.errstate(invalid="ignore"):  # an image with no wanted class has no margin
        by_gradients = np.fmax(state.best_margin - start, 0)
        sample = pending & (no_gradient | _least(-state.best_margin, pending, budget.square_sample))
        sample |= _least(by_gradients, pending, budget.square_sample)
        reached = search(sample, budget.scaled(budget.short_queries))
        if np.any(sample & (reached - start >= budget.square_gain_ratio * by_gradients)):
            reached = np.fmax(reached, search(~sample, budget.scaled(budget.short_queries)))
        gains = reached - start
    # With more effort, the short search leaves less for the long one to add.
    in_reach = -reached <= budget.square_reach / max(budget.effort, 1) * gains
    suspect = in_reach & (gains >= budget.square_gain_ratio * by_gradients)
    search(suspect, budget.scaled(budget.long_queries))
    flat = pending & (np.abs(gains) < SAFE_MARGIN)
    if (pending & ~state.standing).sum() > budget.square_success_share * pending.sum():
        # Extra effort is for the suspects.
        search(~suspect & ~flat, min(budget.long_queries, budget.scaled(budget.long_queries)))
    return flat


def _least(values: Array, among: Array, count: int) -> Array:
    """Marks the `count` smallest values `among` those marked."""
    return among & (np.where(among, values, np.inf).argsort(kind="stable").argsort() < count)


def _search(
    rule: AcceptRule, ball: Ball, queries: int, x: Array, wanted: Array, seeds: Array
) -> Attempt:
    random, shape = np.random.default_rng(seeds), x.shape[1:]
    x = x.reshape(len(x), *{1: (1, -1, 1), 2: (*shape, 1)}.get(len(shape), (*shape[:2], -1)))
    count, height, width, channels = x.shape

    def margin_of(images: Array, rows: Array) -> Array:
        snapped = ball.snap(x[rows], images).reshape(-1, *shape)
        return best_margins(rule.margins(snapped), wanted[rows])

    stripes = _signs(random, (count, 1, width, channels)).repeat(height, axis=1)
    x_adv = ball.project(
        x, x + ball.eps * (stripes / lengths(stripes) if ball.norm == 2 else stripes)
    )
    margin, found_at = margin_of(x_adv, np.arange(count)), np.zeros(count)
    propose = _move_mass if ball.norm == 2 else _flip_square
    for query in range(1, queries):
        (active,) = (~(margin > SAFE_MARGIN)).nonzero()
        if not len(active):
            break
        area = 0.8 * height * width / 2 ** np.searchsorted(_HALVINGS, query / queries)
        size = np.clip(round(math.sqrt(area)), 1, (height, width))
        proposal = propose(ball, x[active], x_adv[active], size, random)
        new_margin = margin_of(proposal, active)
        # Equal margins are accepted too, to cross the plateaus of a model that rounds.
        better = new_margin >= margin[active]
        x_adv[active[better]], margin[active[better]] = proposal[better], new_margin[better]
        found_at[active[better]] = query / queries
    return Attempt(x_adv.reshape(count, *shape), margin, found_at, margin)


def _flip_square(
    ball: Ball, x: Array, x_adv: Array, size: Array, random: np.random.Generator
) -> Array:
    window = _window(x, size, random)
    change = ball.eps * _signs(random, (len(x), 1, 1, x.shape[-1]))
    square, opposite = (np.clip(x[window] + sign * change, *ball.bounds) for sign in (1, -1))
    repeats = np.abs(square - x_adv[window]).max(axis=(1, 2, 3), keepdims=True) < 1e-3 * ball.eps
    x_adv[window] = np.where(repeats, opposite, square)
    return x_adv


def _move_mass(
    ball: Ball, x: Array, x_adv: Array, size: Array, random: np.random.Generator
) -> Array:
    """Spend one square's share of the L2 budget, and any unspent share, on a bump in another."""
    change = x_adv - x
    giver, taker = _window(x, size, random), _window(x, size, random)
    bump = np.outer(*(np.hanning(side + 2)[1:-1] for side in size)).astype(np.float32)[..., None]
    bump = bump * _signs(random, (len(x), 1, 1, x.shape[-1]))
    # Small moves as well as large ones, so that the search can settle.
    share = np.float32(random.random() ** 2)
    square = share * bump / lengths(bump) + (1 - share) * change[taker] / lengths(change[taker])
    change[giver] *= 1 - share
    change[taker] = 0
    unspent = np.sqrt(np.maximum(ball.eps**2 - lengths(change) ** 2, 0))
    change[taker] = unspent * square / lengths(square)
    return ball.project(x, x + change)


def _window(x: Array, size: Array, random: np.random.Generator) -> tuple[slice, ...]:
    corner = random.integers(x.shape[1:3] - size + 1)
    return slice(None), *map(slice, corner, corner + size)


def _signs(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return random.integers(2, size=shape).astype(np.float32) * 2 - 1
