"""JSMA: Papernot et al.'s (2016) pixel-pair attack, on logits."""

import keras
import numpy as np
from numpy.typing import ArrayLike

from ..common.checks import UNIT_RANGE, Array, Bounds, check_number
from .adapter import prepare, trace_jacobian

_PAIRS_AT_ONCE = 2**15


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
            going = (logits.argmax(axis=1) == classes[active]) != task.targeted
            gain, harm = saliency.reshape(len(active), 2, -1).swapaxes(0, 1)
            rows, pairs = best_pairs(gain, harm, free[active] & going[:, None])
            if not len(active := active[rows]):
                break
            changed = active[:, None], pairs
            features[changed] = (features[changed] + theta * (high - low)).clip(low, high)
            free[changed] = False
        return x_adv

    return task.keep_successes(task.run("JSMA", attack))


def best_pairs(gain: Array, harm: Array, free: Array) -> tuple[Array, Array]:
    """The rows that have two free features with both sums positive, and each one's best two.

    The best two maximize sum(gain) * sum(harm).
    """
    rows, features = _contenders(gain, harm, free & np.isfinite(gain + harm))
    gain, harm = (values[rows, features].astype(np.float64) for values in (gain, harm))
    best, pairs = np.zeros(len(free)), np.zeros((len(free), 2), np.intp)
    # Each contender is paired with the later ones of its row.
    partners = np.searchsorted(rows, rows, "right") - np.arange(len(rows)) - 1
    for block in np.array_split(np.arange(len(rows)), partners.sum() // _PAIRS_AT_ONCE + 1):
        counts = partners[block]
        first = block.repeat(counts)
        second = np.arange(len(first)) + (block + 1 + counts - counts.cumsum()).repeat(counts)
        scores = np.maximum(gain[first] + gain[second], 0) * (harm[first] + harm[second])
        owners = rows[first]
        np.maximum.at(best, owners, scores)
        (won,) = (scores == best[owners]).nonzero()
        pairs[owners[won]] = features[np.column_stack([first[won], second[won]])]
    return np.flatnonzero(best), pairs[best > 0]


def _contenders(gain: Array, harm: Array, free: Array) -> tuple[Array, Array]:
    """Rows and columns of the free features that fewer than two others beat on both counts.

    Any other feature can be swapped for one that beats it, so no matrix of all pairs is needed.
    """
    # Two features with large sums rule out most of the others, before any sorting.
    sums, every = np.where(free, gain + harm, -np.inf), np.arange(len(free))
    leader = sums.argmax(axis=1)
    sums[every, leader] = -np.inf
    leaders = every, np.stack([leader, sums.argmax(axis=1)])
    beaten = (gain < gain[leaders].min(0)[:, None]) & (harm < harm[leaders].min(0)[:, None])
    rows, features = np.divmod(np.flatnonzero(free & ~beaten), free.shape[1])

    # Complex numbers sort by real part first, so one running maximum serves every row.
    order = np.argsort(rows - 1j * gain[rows, features])
    rows, features = rows[order], features[order]
    harms = rows + 1j * harm[rows, features]
    highest = np.maximum.accumulate(harms)
    second_highest = np.maximum.accumulate(np.minimum(harms[1:], highest[:-1]))
    kept = np.ones(len(rows), bool)
    kept[2:] = harms[2:] > second_highest[:-1]
    return rows[kept], features[kept]
