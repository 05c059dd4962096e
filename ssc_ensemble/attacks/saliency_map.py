"""JSMA: Papernot et al.'s (2016) pixel-pair attack, on logits."""

import keras
import numpy as np
from numpy.typing import ArrayLike

from ..common.checks import UNIT_RANGE, Array, Bounds, check_number
from .adapter import prepare, trace_jacobian

_ROWS_AT_ONCE = 256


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
            going = (logits.numpy().argmax(axis=1) == classes[active]) != task.targeted
            active, saliency = active[going], saliency.numpy()[going]
            if not len(active):
                break
            moved = []
            for image, rows in zip(active, saliency.reshape(len(active), 2, -1), strict=True):
                (choices,) = free[image].nonzero()
                pair = choices[best_pair(rows[0, choices], rows[1, choices])]
                features[image, pair] = (features[image, pair] + theta * (high - low)).clip(
                    low, high
                )
                free[image, pair] = False
                moved.append(len(pair) > 0)
            active = active[moved]
            if not len(active):
                break
        return x_adv

    return task.keep_successes(task.run("JSMA", attack))


def best_pair(gain: Array, harm: Array) -> Array:
    """The two indices that maximize sum(gain) * sum(harm) with both sums positive, or none.

    A feature that two others beat on both counts can always be swapped for one of them, so only
    the rest are paired. That avoids a matrix of all pairs.
    """
    best, pair = 0.0, np.zeros(0, np.intp)
    if len(gain) < 2:
        return pair
    leaders = np.argpartition(gain + harm, -2)[-2:]
    (kept,) = ((gain >= gain[leaders].min()) | (harm >= harm[leaders].min())).nonzero()
    kept = kept[np.argsort(-gain[kept])]
    highest = np.maximum.accumulate(harm[kept])
    second_highest = np.maximum.accumulate(np.minimum(harm[kept[1:]], highest[:-1]))
    kept = np.concatenate([kept[:2], kept[2:][harm[kept[2:]] > second_highest[:-1]]])

    gain, harm = gain[kept].astype(np.float64), harm[kept].astype(np.float64)
    for start in range(0, len(kept), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        scores = np.maximum(gain[rows, None] + gain, 0) * np.maximum(harm[rows, None] + harm, 0)
        np.fill_diagonal(scores[:, start:], 0)
        row, column = divmod(int(scores.argmax()), len(kept))
        if scores[row, column] > best:
            best, pair = scores[row, column], kept[[start + row, column]]
    return pair
