"""Ray search (RayS, Chen and Gu 2020), for a defense that shows only its decision.

It looks for the signs s for which x + r * s fools the defense at the least radius r.
"""

import math
from functools import partial

import numpy as np

from ..attacks.ball import Ball, per_image
from ..common.batches import map_batches
from ..common.checks import Array
from .result import Stage
from .state import AuditState

_TOLERANCE = 1e-3  # the least share by which a radius is worth shrinking


def ray_search(state: AuditState, images: Array, labels: Array) -> None:
    """One search toward any wanted class, then more on the near misses, toward each class.

    A search keeps to the first class that it meets. The later ones start from the shapes of other
    images, to which the defense gave these `labels`.
    """
    budget, ball, x = state.budget, state.ball, state.x
    goal = ball.eps / math.sqrt(x[0].size) if ball.norm == 2 else ball.eps
    widest, nearest = ball.bounds[1] - ball.bounds[0], np.full(len(x), np.inf)

    def search(
        images: Array, wanted: Array, signs: Array, radius: Array | float, queries: int
    ) -> tuple[Array, Array]:
        run = partial(_search, state, goal, budget.scaled(queries))
        arrays = x[images], wanted, signs, np.full(len(images), radius, np.float32)
        signs, radii = map_batches(
            run, *arrays, batch_size=state.rule.batch_size, description=Stage.DECISION
        )
        np.fmin.at(nearest, images, radii)
        fell, firsts = np.unique(images[radii <= goal], return_index=True)
        rows = np.flatnonzero(radii <= goal)[firsts]
        state.submit(Stage.DECISION, fell, _along(ball, x[fell], signs[rows], radii[rows]))
        return signs, radii

    search(images, state.wanted[images], np.ones_like(x[images]), widest, budget.ray_queries)
    failed_rounds = 0
    for reach in budget.ray_reaches:
        images, guides = _guides(state, state.pending & (nearest < reach * goal), labels)
        if not len(images) or failed_rounds >= budget.scaled(budget.patience):
            return
        standing = state.standing.sum()
        wanted = labels[guides, None] == np.arange(state.rule.classes)
        signs = np.where(x[guides] > x.mean(), 1, -1).astype(np.float32)
        signs, radii = search(images, wanted, signs, widest, budget.ray_scan_queries)
        order = np.lexsort((radii, images))
        ranks = np.arange(len(order)) - np.searchsorted(images[order], images[order])
        if len(best := order[(ranks < budget.ray_targets) & state.pending[images[order]]]):
            search(images[best], wanted[best], signs[best], radii[best], budget.ray_queries)
        failed_rounds = 0 if state.standing.sum() < standing else failed_rounds + 1


def _guides(state: AuditState, chosen: Array, labels: Array) -> tuple[Array, Array]:
    """Pairs of a chosen image and a random one of a wanted class, for up to nine classes each."""
    pairs = []
    for image in np.flatnonzero(chosen):
        others = state.random.permutation(np.flatnonzero(state.wanted[image, labels]))
        firsts = np.sort(np.unique(labels[others], return_index=True)[1])
        pairs += [(image, guide) for guide in others[firsts[: state.budget.targets]]]
    images, guides = np.array(pairs, np.intp).reshape(-1, 2).T
    return images, guides


def _search(
    state: AuditState,
    goal: float,
    queries: int,
    x: Array,
    wanted: Array,
    signs: Array,
    radius: Array,
) -> tuple[Array, Array]:
    """Return better signs, and the radius at which they fool the defense.

    Each query either flips one block of an image's signs, and keeps that if it fools the defense
    at a slightly smaller radius, or tries to shrink the radius after a kept flip.
    """
    signs, radius = signs.reshape(len(x), -1).copy(), radius.copy()
    size, places = x[0].size, np.arange(x[0].size)
    blocks, turn, shrinkage = _blocks(size), np.zeros(len(x), np.intp), np.full(len(x), 0.5)
    for _ in range(queries):
        if not len(rows := np.flatnonzero(radius > goal)):
            break
        flipping = shrinkage[rows] < _TOLERANCE
        first, end = blocks[turn[rows] % len(blocks)].T
        flips = (places >= first[:, None]) & (places < (end * flipping)[:, None])
        new_signs = np.where(flips, -signs[rows], signs[rows])
        new_radius = np.fmax(radius[rows] * (1 - np.fmax(shrinkage[rows], _TOLERANCE)), goal)
        margins = state.rule.margins(_along(state.ball, x[rows], new_signs, new_radius))
        fooled = wanted[rows, margins.argmax(axis=1)] & (margins.max(axis=1) >= 0)

        signs[rows[fooled]], radius[rows[fooled]] = new_signs[fooled], new_radius[fooled]
        turn[rows] += flipping
        shrinkage[rows] = np.where(
            flipping,
            fooled * np.fmin(2 * (end - first) / size, 0.25),
            shrinkage[rows] / np.where(fooled, 1, 4),
        )
    return signs.reshape(x.shape), radius


def _along(ball: Ball, x: Array, signs: Array, radius: Array) -> Array:
    change = per_image(radius.astype(np.float32), x) * signs.reshape(x.shape)
    return ball.snap(x, np.clip(x + change, *ball.bounds))


def _blocks(size: int) -> Array:
    """The (first, end) of the whole, its halves, its quarters, and so on down to single values."""
    parts = [min(2**level, size) for level in range(math.ceil(math.log2(size)) + 1)]
    edges = [np.linspace(0, size, each + 1).astype(int) for each in parts]
    return np.concatenate([np.stack([each[:-1], each[1:]], axis=1) for each in edges])
