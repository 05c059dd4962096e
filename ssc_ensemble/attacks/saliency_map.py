"""JSMA: Papernot et al.'s (2016) attack on pairs of pixels."""

from collections.abc import Callable

import keras
import numpy as np
from numpy.typing import ArrayLike

from ..common.checks import UNIT_RANGE, Array, Bounds, check_number
from ..models.graph import Tensor
from .adapter import CLASSES, Network, gradient, prepare, trace, trace_jacobian
from .losses import rival_log_odds
from .saliency_pairs import best_pairs
from .success import has_succeeded

# From images, their targets and the change that each feature can still make: the logits, the
# images that have a useful pair of features, and those pairs.
PairRule = Callable[[Array, Array, Array], tuple[Array, Array, Array]]


def jsma(
    model: keras.Model,
    x: ArrayLike,
    y: ArrayLike | None = None,
    *,
    target: ArrayLike | None = None,
    theta: float = 1.0,
    gamma: float = 0.1,
    paper_rule: bool = False,
    bounds: Bounds = UNIT_RANGE,
) -> Array:
    """Change the two most salient features at a time, until `target` wins.

    A failed image comes back unchanged.

    Args:
        model: a Keras classifier that ends in logits, softmax or one sigmoid unit.
        x: the images.
        y: their true labels; the model's own predictions if left out.
        target: one class, or one for each image; the likeliest other than `y` by default.
        theta: the change to a feature, as a share of the input range. Each changes once.
        gamma: the largest share of the features to change.
        paper_rule: choose pairs as the paper does, by the product of the target's slope and the
            other classes'. The default is the pair that most raises the target's log-odds.
        bounds: the range of the model's input.
    """
    theta, gamma = check_number("theta", theta, -1, 1), check_number("gamma", gamma, high=1)
    if theta == 0:
        raise ValueError("theta must not be 0: it is the change made to each feature")
    task = prepare(model, x, y, target, bounds)
    network, (low, high) = task.network, task.bounds
    choose = _paper_rule(network, theta) if paper_rule else _log_odds_rule(network)

    def attack(x: Array, classes: Array) -> Array:
        x_adv, active = x.copy(), np.arange(len(x))
        features = x_adv.reshape(len(x), -1)
        changed = (features + theta * (high - low)).clip(low, high)
        room, targets = changed - features, classes
        if not task.targeted:
            logits = choose(x, classes, room)[0]
            is_label = np.arange(network.head.classes) == classes[:, None]
            targets = np.where(is_label, -np.inf, logits).argmax(axis=1)
        for _ in range(int(features.shape[1] * gamma / 2)):
            logits, rows, pairs = choose(x_adv[active], targets[active], room[active])
            going = ~has_succeeded(logits, classes[active], task.targeted)[rows]
            if not len(active := active[rows[going]]):
                break
            chosen = active[:, None], pairs[going]
            features[chosen], room[chosen] = changed[chosen], 0
        return x_adv

    return task.keep_successes(task.run("JSMA", attack))


def _log_odds_rule(network: Network) -> PairRule:
    """saliency = d log(p / (1 - p)) / dx * the change that x can make, for the target's p."""

    def ascent(images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        logits = network.logits(images)
        return logits, gradient(-rival_log_odds(targets, logits), images)

    traced = trace(ascent, network.images, CLASSES)

    def choose(images: Array, targets: Array, room: Array) -> tuple[Array, Array, Array]:
        logits, slope = (each.numpy() for each in traced(images, targets))
        saliency = slope.reshape(room.shape) * room
        saliency[(room == 0) | np.isnan(saliency)] = -np.inf
        every, first = np.arange(len(room)), saliency.argmax(axis=1)
        (rows,) = (saliency[every, first] > 0).nonzero()
        saliency[every, first] = -np.inf
        second = saliency.argmax(axis=1)
        second = np.where(saliency[every, second] > 0, second, first)
        return logits, rows, np.column_stack([first, second])[rows]

    return choose


def _paper_rule(network: Network, theta: float) -> PairRule:
    """The pair with the largest alpha * |beta|, among those with alpha > 0 and beta < 0."""
    jacobian, one_hot = trace_jacobian(network), np.eye(network.head.classes)

    def choose(images: Array, targets: Array, room: Array) -> tuple[Array, Array, Array]:
        weights = np.stack([one_hot[targets], one_hot[targets] - 1], axis=1) * np.sign(theta)
        if network.head.units == 1:
            # A lone unit fixes class 0's logit at zero; each class takes half of the difference.
            weights = (weights - weights[..., ::-1]) / 2
        logits, slopes = jacobian(images, weights.astype(np.float32))
        gain, harm = slopes.reshape(len(images), 2, -1).swapaxes(0, 1)
        return logits, *best_pairs(gain, harm, room != 0)

    return choose
