"""JSMA: Papernot et al.'s (2016) pixel-pair attack, on logits."""

import keras
import numpy as np
from numpy.typing import ArrayLike

from ..common.checks import UNIT_RANGE, Array, Bounds, check_number
from .adapter import prepare, trace_jacobian

_PAIRS_AT_ONCE = 2**16


def jsma(
    model: keras.Model,
    x: ArrayLike,
    y: ArrayLike | None = None,
    *,
    target: ArrayLike | None = None,
    theta: float = 1.0,
    gamma: float = 0.1,
    bounds: Bounds = UNIT_RANGE,
) -> Array:
    """Change two features at a time, by `theta` times the input range, until `target` wins.

    Each feature changes once, and at most the share `gamma` of them do. Without `target`, the
    attack aims at the likeliest class other than `y`. A failed image comes back unchanged.
    """
    theta, gamma = check_number("theta", theta, -1, 1), check_number("gamma", gamma, high=1)
    if theta == 0:
        raise ValueError("theta must not be 0: it is the change made to each feature")
    task = prepare(model, x, y, target, bounds)
    network, (low, high) = task.network, task.bounds
    jacobian = trace_jacobian(network)
    one_hot = np.eye(network.head.classes, dtype=np.float32)

    def attack(x: Array, classes: Array) -> Array:
        targets = classes
        if not task.targeted:
            logits = jacobian(x, one_hot[classes, None])[0]
            targets = np.where(one_hot[classes], -np.inf, logits).argmax(axis=1)
        # Row 0 is alpha, and row 1 is minus beta, so that more is better in both.
        weights = np.stack([one_hot[targets], one_hot[targets] - 1], axis=1) * np.sign(theta)
        if network.head.units == 1:
            # A lone unit fixes class 0's logit at zero; each class takes half of the difference.
            weights = (weights - weights[..., ::-1]) / 2
        x_adv = x.copy()
        features = x_adv.reshape(len(x), -1)
        free = features < high if theta > 0 else features > low
        active = np.arange(len(x))
        for _ in range(int(features.shape[1] * gamma / 2)):
            logits, saliency = jacobian(x_adv[active], weights[active].astype(np.float32))
            saliency = saliency.numpy().reshape(len(active), 2, -1).swapaxes(0, 1)
            pairs, found = best_pairs(*np.where(free[active], saliency, -np.inf))
            going = found & ((logits.numpy().argmax(axis=1) == classes[active]) != task.targeted)
            active = active[going]
            if not len(active):
                break
            changed = active[:, None], pairs[going]
            features[changed] = (features[changed] + theta * (high - low)).clip(low, high)
            free[changed] = False
        return x_adv

    return task.keep_successes(task.run("JSMA", attack))


def best_pairs(gain: Array, harm: Array) -> tuple[Array, Array]:
    """Per row, the two columns that maximize sum(gain) * sum(harm), and whether both are positive.

    A feature that two others beat on both counts can always be swapped for one of them, so only
    the rest are paired. That avoids a matrix of all pairs. Minus infinity rules a feature out.
    """
    each = np.arange(len(gain))[:, None]
    total = gain + harm
    first = total.argmax(axis=1, keepdims=True)
    total[each, first] = -np.inf
    leaders = each, np.hstack([first, total.argmax(axis=1, keepdims=True)])
    unbeaten = gain >= gain[leaders].min(axis=1, keepdims=True)
    unbeaten |= harm >= harm[leaders].min(axis=1, keepdims=True)
    columns = np.broadcast_to(np.arange(gain.shape[1]), gain.shape)
    gain, harm, columns = _packed(unbeaten, gain, harm, columns)

    by_gain = each, np.argsort(-gain, axis=1)
    gain, harm, columns = gain[by_gain], harm[by_gain], columns[by_gain]
    highest = np.maximum.accumulate(harm, axis=1)
    second_highest = np.maximum.accumulate(np.minimum(harm[:, 1:], highest[:, :-1]), axis=1)
    unbeaten = np.ones(gain.shape, bool)
    unbeaten[:, 2:] = harm[:, 2:] > second_highest[:, :-1]
    gain, harm, columns = _packed(unbeaten, gain, harm, columns)

    best, pairs = np.zeros(len(gain)), np.zeros((len(gain), 2), np.intp)
    width, block = gain.shape[1], max(1, _PAIRS_AT_ONCE // gain.size)
    for start in range(0, width, block):
        firsts = np.arange(start, min(start + block, width))
        scores = np.maximum(gain[:, firsts, None] + gain[:, None], 0)
        scores *= np.maximum(harm[:, firsts, None] + harm[:, None], 0)
        scores[:, firsts - start, firsts] = 0
        scores = scores.reshape(len(gain), -1)
        top = scores.max(axis=1)
        winners = np.stack(np.divmod(scores.argmax(axis=1), width), axis=1) + (start, 0)
        pairs[top > best] = columns[each[top > best], winners[top > best]]
        best = np.maximum(best, top)
    return pairs, best > 0


def _packed(keep: Array, *tables: Array) -> list[Array]:
    """The kept entries of each table, moved to the left and padded with minus infinity."""
    counts = keep.sum(axis=1, keepdims=True)
    filled = np.arange(max(counts.max(), 1)) < counts
    packed = np.full((len(tables), *filled.shape), -np.inf)
    packed[:, filled] = [table[keep] for table in tables]
    return list(packed)
