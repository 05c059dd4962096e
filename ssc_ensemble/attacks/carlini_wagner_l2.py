"""Carlini and Wagner's (2017) L2 attack: cleverhans's loss inside our own compiled search."""

import math
from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from cleverhans.tf2.attacks.carlini_wagner_l2 import clip_tanh, loss_fn
from numpy.typing import ArrayLike

from ..common.checks import UNIT_RANGE, Array, Bounds, check_count, check_number
from ..models.graph import Tensor
from .adapter import CLASSES, NUMBERS, Task, gradient, prepare, trace
from .success import safe_lead

_CHECKS = 20  # looks for stalled images in one descent
_LEAST_PROGRESS = 3e-3
# tanh is flat at black and white. Starting just inside saves hundreds of steps of climbing out.
_START_INSIDE = 0.999


class _Descent(NamedTuple):
    """Adam's state and the best results so far, one row for each image."""

    position: Tensor
    mean: Tensor
    variance: Tensor
    closest: Tensor
    closest_distance: Tensor
    lowest_loss: Tensor


def carlini_wagner(
    model: keras.Model,
    x: ArrayLike,
    y: ArrayLike | None = None,
    const: float = 0.1,
    confidence: float = 0.2,
    steps: int = 1000,
    search_steps: int = 5,
    *,
    learning_rate: float = 0.03,
    target: ArrayLike | None = None,
    bounds: Bounds = UNIT_RANGE,
) -> Array:
    """The closest image found that is misclassified by a logit margin of `confidence`.

    It minimizes |x_adv - x|^2 + c * max(confidence - margin, 0), with distances measured on [0, 1]
    whatever the `bounds`. A failed image comes back unchanged.

    Args:
        model: a Keras classifier that ends in logits, softmax or one sigmoid unit.
        x: the images.
        y: their true labels; the model's own predictions if left out.
        const: the first c of a binary search.
        confidence: the paper's kappa, in logits.
        steps: the most Adam steps for each c.
        search_steps: how many values of c to try.
        learning_rate: Adam's.
        target: one class, or one for each image, to aim at.
        bounds: the range of the model's input.
    """
    check_count("steps", steps)
    check_count("search_steps", search_steps)
    if check_number("const", const) == 0 or check_number("learning_rate", learning_rate) == 0:
        raise ValueError("const and learning_rate must be above 0")
    task = prepare(model, x, y, target, bounds)
    advance = _trace_descent(task, check_number("confidence", confidence), float(learning_rate))
    low, high = task.bounds

    def attack(x: Array, classes: Array) -> Array:
        centred = (2 * (x - low) / (high - low) - 1).clip(-1, 1)
        best, best_distance = x.copy(), np.full(len(x), np.inf)
        constants = np.full(len(x), const, np.float32)
        too_small, enough = np.zeros_like(constants), np.full_like(constants, np.inf)
        for _ in range(search_steps):
            closest, distance = _descend(advance, centred, classes, constants, steps)
            closer = distance < best_distance
            best[closer], best_distance[closer] = closest[closer], distance[closer]
            found = np.isfinite(distance)
            enough = np.where(found, constants, enough)
            too_small = np.where(found, too_small, constants)
            constants = np.where(np.isfinite(enough), (too_small + enough) / 2, 10 * constants)
        return best

    return task.keep_successes(task.run("CW", attack))


def _descend(
    advance: Callable[..., _Descent], centred: Array, classes: Array, constants: Array, steps: int
) -> tuple[Array, Array]:
    """One descent. An image leaves the batch once its loss stops falling."""
    origin = np.arctanh(centred * 0.999999)
    position = np.arctanh(centred.clip(-_START_INSIDE, _START_INSIDE))
    zeros = [np.zeros_like(origin) for _ in range(3)]
    state = _Descent(position, *zeros, *np.full((2, len(origin)), np.inf, np.float32))
    active, stride = np.arange(len(origin)), max(math.ceil(steps / _CHECKS), 25)
    for done in range(0, steps, stride):
        before = _Descent(*(column[active] for column in state))
        span = np.float32(done), np.float32(min(done + stride, steps))
        after = advance(before, origin[active], classes[active], constants[active], *span)
        for column, values in zip(state, after, strict=True):
            column[active] = values
        active = active[state.lowest_loss[active] < (1 - _LEAST_PROGRESS) * before.lowest_loss]
        if not len(active):
            break
    return state.closest, state.closest_distance


def _trace_descent(task: Task, confidence: float, learning_rate: float) -> Callable[..., _Descent]:
    network, (low, high) = task.network, task.bounds
    confidence = float(safe_lead(network.real_logits(task.x)).max(initial=confidence))

    def advance(
        state: _Descent,
        origin: Tensor,
        classes: Tensor,
        constants: Tensor,
        done: Tensor,
        stop: Tensor,
    ) -> _Descent:
        chosen = tf.one_hot(classes, network.head.classes)

        def step(done: Tensor, state: _Descent) -> tuple[Tensor, _Descent]:
            unit = clip_tanh(state.position, 0.0, 1.0)
            images = low + (high - low) * unit
            logits = network.logits(images)
            # cleverhans masks the chosen class with -10,000, which needs the rival near zero.
            rival = tf.reduce_max(tf.where(chosen > 0, -np.inf, logits), axis=1, keepdims=True)
            logits -= tf.stop_gradient(rival)
            loss, distance = loss_fn(
                origin, unit, chosen, logits, confidence, constants, task.targeted
            )
            lead = tf.reduce_sum(chosen * logits, axis=1)
            shortfall = tf.nn.relu(confidence - (lead if task.targeted else -lead))
            closer = (shortfall == 0) & (distance < state.closest_distance)

            slope = gradient(loss, state.position)
            mean = 0.9 * state.mean + 0.1 * slope
            variance = 0.999 * state.variance + 0.001 * tf.square(slope)
            done += 1
            rate = learning_rate * tf.sqrt(1 - 0.999**done) / (1 - 0.9**done)
            return done, _Descent(
                state.position - rate * mean / (tf.sqrt(variance) + 1e-8),
                mean,
                variance,
                tf.raw_ops.Select(condition=closer, x=images, y=state.closest),
                tf.where(closer, distance, state.closest_distance),
                tf.minimum(state.lowest_loss, distance + constants * shortfall),
            )

        return tf.while_loop(lambda done, _: done < stop, step, (done, state))[1]

    images, number = network.images, tf.TensorSpec([])
    state = _Descent(images, images, images, images, NUMBERS, NUMBERS)
    return trace(advance, state, images, CLASSES, NUMBERS, number, number)
