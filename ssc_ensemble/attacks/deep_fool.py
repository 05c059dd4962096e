"""DeepFool in the L2 norm (Moosavi-Dezfooli et al. 2016)."""

import keras
import numpy as np
from numpy.typing import ArrayLike

from ..common.checks import UNIT_RANGE, Array, Bounds, check_count, check_number
from .adapter import prepare, trace, trace_jacobian
from .ball import per_image
from .success import has_succeeded

_PAST_THE_BOUNDARY = 1e-4  # of the input range
_SHORTLIST = 2


def deepfool(
    model: keras.Model,
    x: ArrayLike,
    y: ArrayLike | None = None,
    steps: int = 50,
    overshoot: float = 0.02,
    candidates: int = 10,
    *,
    bounds: Bounds = UNIT_RANGE,
) -> Array:
    """Step to the nearest linearized boundary among the likeliest `candidates` classes.

    The first step measures every candidate's slope. Later steps measure again only the two that
    seem nearest. An image that is not fooled within `steps` comes back unchanged.

    Args:
        model: a Keras classifier that ends in logits, softmax or one sigmoid unit.
        x: the images.
        y: their true labels; the model's own predictions if left out.
        steps: the most steps to take.
        overshoot: the share by which the whole change is stretched, to cross the boundary.
        candidates: how many classes to consider, the label included.
        bounds: the range of the model's input.
    """
    check_count("steps", steps)
    overshoot = check_number("overshoot", overshoot)
    task = prepare(model, x, y, None, bounds)
    network, (low, high) = task.network, task.bounds
    rivals = min(check_count("candidates", candidates, least=2), network.head.classes) - 1
    forward, jacobian = trace(network.logits, network.images), trace_jacobian(network)
    one_hot = np.eye(network.head.classes, dtype=np.float32)

    def attack(x: Array, labels: Array) -> Array:
        logits = forward(x).numpy()
        likeliest = np.argsort(np.where(one_hot[labels], np.inf, -logits), axis=1)[:, :rivals]
        gap_weights = one_hot[likeliest] - one_hot[labels, None]
        x_adv, total, active = x.copy(), np.zeros_like(x), np.arange(len(x))
        slopes = np.ones((len(x), rivals), np.float32)
        for step in range(steps):
            standing = ~has_succeeded(logits, labels[active], targeted=False)
            active, logits = active[standing], logits[standing]
            if not len(active):
                break
            gaps = np.abs(np.einsum("nrc,nc->nr", gap_weights[active], logits))
            chosen = np.argsort(gaps / slopes[active], axis=1)[:, : _SHORTLIST if step else None]
            measured = active[:, None], chosen
            normals = jacobian(x_adv[active], gap_weights[measured])[1]
            slopes[measured] = np.linalg.norm(normals.reshape(*chosen.shape, -1), axis=2) + 1e-20
            distances = np.take_along_axis(gaps, chosen, axis=1) / slopes[measured]
            nearest = np.arange(len(active)), distances.argmin(axis=1)
            length = distances[nearest] + _PAST_THE_BOUNDARY * (high - low)
            direction = normals[nearest] / per_image(slopes[measured][nearest], x)
            total[active] += per_image(length, x) * direction
            x_adv[active] = np.clip(x[active] + (1 + overshoot) * total[active], low, high)
            logits = forward(x_adv[active]).numpy()
        return x_adv

    return task.keep_successes(task.run("DeepFool", attack))
