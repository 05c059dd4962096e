"""Square search (Andriushchenko et al. 2020): random squares, kept if they help. No gradients."""

import math
from functools import partial

import keras
import numpy as np
from numpy.typing import ArrayLike

from ..attacks.ball import Ball, lengths
from ..common.batches import map_batches
from ..common.checks import Array, Bounds, check_count
from .climb import SAFE_MARGIN, Attempt
from .ledger import Ledger
from .opponent import Opponent, confront, wrong_margins

_SHORT_QUERIES = 150
_LONG_QUERIES = 5000
_KEEPS_UP = 0.1  # in units of the logits' spread
_REACH = 10  # the most that a long search is expected to add, in short searches' gains
_PAYS = 0.002  # of the standing images
# The squares' area halves at each of these shares of the run.
_HALVINGS = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)


def square_attack(
    model: keras.Model,
    x: ArrayLike,
    y: ArrayLike | None = None,
    eps: float = 0.3,
    queries: int = _LONG_QUERIES,
    *,
    norm: float | str = "inf",
    bounds: Bounds | None = None,
    seed: int = 0,
) -> Array:
    """Square search alone, on a model or an Ensemble: the best image found for each of `x`."""
    opponent, images, labels, ball = confront(model, x, y, eps, norm, bounds)
    run = partial(_search, opponent, ball, check_count("queries", queries))
    seeds = np.random.default_rng(seed).integers(2**32, size=len(images))
    return map_batches(
        run, images, labels, seeds, batch_size=opponent.batch_size, description="square"
    )[0]


def square_search(
    ledger: Ledger, opponent: Opponent, clean: Array, blind: Array, effort: float
) -> None:
    """A short search on every standing image, and a long one where gradients seem to fail.

    On a model with honest gradients, a short search ends far behind the gradient stages. The
    images on which it keeps up get the long search, and if that pays, so do all the others.
    """

    def search(chosen: Array, queries: int, effort: float = effort) -> Array:
        """Return the margins reached."""
        margins = np.full(len(chosen), -np.inf)
        if len(images := np.flatnonzero(chosen & ledger.standing)):
            run = partial(_search, opponent, ledger.ball, math.ceil(queries * effort))
            result = ledger.attempt(
                "square", run, images, ledger.random.integers(2**32, size=len(images))
            )
            margins[images] = result.margin
            if queries == _LONG_QUERIES:
                ledger.note_late_successes("square", images, result)
        return margins

    standing, by_gradients = ledger.standing, ledger.best_margin.copy()
    reached = search(standing, _SHORT_QUERIES)
    gains = reached - wrong_margins(clean, ledger.y).max(axis=1)
    # With more effort, the short search leaves less for the long one to add.
    in_reach = -reached <= _REACH / max(effort, 1) * gains
    suspect = in_reach & (blind | (reached > by_gradients - _KEEPS_UP))
    search(suspect, _LONG_QUERIES)
    if (standing & ~ledger.standing).sum() > _PAYS * standing.sum():
        search(~suspect, _LONG_QUERIES, min(effort, 1))  # extra effort is for the suspects


def _search(
    opponent: Opponent, ball: Ball, queries: int, x: Array, y: Array, seeds: Array
) -> Attempt:
    random, shape = np.random.default_rng(seeds), x.shape[1:]
    x = x.reshape(len(x), *{1: (1, -1, 1), 2: (*shape, 1)}.get(len(shape), (*shape[:2], -1)))
    count, height, width, channels = x.shape

    def margin_of(images: Array, labels: Array) -> Array:
        return wrong_margins(opponent.margins(images.reshape(-1, *shape)), labels).max(axis=1)

    stripes = _signs(random, (count, 1, width, channels)).repeat(height, axis=1)
    x_adv = ball.project(
        x, x + ball.eps * (stripes / lengths(stripes) if ball.norm == 2 else stripes)
    )
    margin, found_at = margin_of(x_adv, y), np.zeros(count)
    propose = _move_mass if ball.norm == 2 else _flip_square
    for query in range(1, queries):
        (active,) = (~(margin > SAFE_MARGIN)).nonzero()
        if not len(active):
            break
        area = 0.8 * height * width / 2 ** np.searchsorted(_HALVINGS, query / queries)
        size = np.clip(round(math.sqrt(area)), 1, (height, width))
        proposal = propose(ball, x[active], x_adv[active], size, random)
        new_margin = margin_of(proposal, y[active])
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
    # Gentle moves as well as bold ones, so that the search can settle.
    boldness = np.float32(random.random() ** 2)
    square = boldness * bump / lengths(bump) + (1 - boldness) * change[taker] / lengths(
        change[taker]
    )
    change[giver] *= 1 - boldness
    change[taker] = 0
    unspent = np.sqrt(np.maximum(ball.eps**2 - lengths(change) ** 2, 0))
    change[taker] = unspent * square / lengths(square)
    return ball.project(x, x + change)


def _window(x: Array, size: Array, random: np.random.Generator) -> tuple[slice, ...]:
    corner = random.integers(x.shape[1:3] - size + 1)
    return slice(None), *map(slice, corner, corner + size)


def _signs(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return random.integers(2, size=shape).astype(np.float32) * 2 - 1
