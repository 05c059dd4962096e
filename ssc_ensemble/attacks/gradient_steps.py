"""FGSM, BIM and PGD: cleverhans's step and projection, compiled together with the gradient."""

import keras
import numpy as np
import tensorflow as tf
from cleverhans.tf2.utils import clip_eta, optimize_linear
from numpy.typing import ArrayLike

from ..common.batches import map_batches
from ..common.checks import UNIT_RANGE, Array, Bounds, check_count, check_number
from ..models.graph import Tensor
from .adapter import CLASSES, Task, gradient, prepare, trace
from .ball import Ball


def fgsm(
    model: keras.Model,
    x: ArrayLike,
    y: ArrayLike | None = None,
    eps: float = 0.3,
    *,
    target: ArrayLike | None = None,
    norm: float | str = "inf",
    bounds: Bounds = UNIT_RANGE,
) -> Array:
    """One step of size `eps` up the loss (Goodfellow et al. 2015)."""
    ball = Ball.checked(eps, norm, bounds)
    task = prepare(model, x, y, target, bounds)
    return _iterate("FGSM", task, task.x, ball, steps=1, step_size=eps)


def bim(
    model: keras.Model,
    x: ArrayLike,
    y: ArrayLike | None = None,
    eps: float = 0.3,
    steps: int = 50,
    step_size: float | None = None,
    *,
    target: ArrayLike | None = None,
    norm: float | str = "inf",
    bounds: Bounds = UNIT_RANGE,
) -> Array:
    """Repeated small steps (Kurakin et al. 2017). `step_size` defaults to 2.5 * eps / steps."""
    ball = Ball.checked(eps, norm, bounds)
    task = prepare(model, x, y, target, bounds)
    return _iterate("BIM", task, task.x, ball, steps, step_size)


def pgd(
    model: keras.Model,
    x: ArrayLike,
    y: ArrayLike | None = None,
    eps: float = 0.3,
    steps: int = 50,
    step_size: float | None = None,
    seed: int = 0,
    *,
    target: ArrayLike | None = None,
    norm: float | str = "inf",
    bounds: Bounds = UNIT_RANGE,
) -> Array:
    """BIM from a random start within `eps` (Madry et al. 2018)."""
    ball = Ball.checked(eps, norm, bounds)
    task = prepare(model, x, y, target, bounds)
    start = ball.sample(task.x, np.random.default_rng(seed))
    return _iterate("PGD", task, start, ball, steps, step_size)


def loss_gradient(
    model: keras.Model, x: ArrayLike, y: ArrayLike | None = None, *, bounds: Bounds = UNIT_RANGE
) -> Array:
    """The direction, for each pixel, in which cross-entropy rises: a gradient map."""
    task = prepare(model, x, y, None, bounds)
    ascent = trace(lambda *batch: _ascent(task, *batch), task.network.images, CLASSES)
    size = task.network.batch_size
    return np.array(
        map_batches(ascent, task.x, task.classes, batch_size=size, description="gradient")
    )


def _ascent(task: Task, images: Tensor, classes: Tensor) -> Tensor:
    """Cross-entropy's gradient divided by 1 - p, so that it survives confident logits."""
    logits = task.network.logits(images)
    chosen = tf.one_hot(classes, task.network.head.classes)
    weights = tf.nn.softmax(tf.where(chosen > 0, -np.inf, logits)) - chosen
    return gradient(logits, images, -weights if task.targeted else weights)


def _iterate(
    name: str, task: Task, start: Array, ball: Ball, steps: int, step_size: float | None
) -> Array:
    check_count("steps", steps)
    size = check_number("step_size", 2.5 * ball.eps / steps if step_size is None else step_size)

    def advance(x: Tensor, classes: Tensor, x_adv: Tensor) -> Tensor:
        x_adv += optimize_linear(_ascent(task, x_adv, classes), size, ball.norm)
        x_adv = tf.clip_by_value(x_adv, *ball.bounds)
        return tf.clip_by_value(x + clip_eta(x_adv - x, ball.norm, ball.eps), *ball.bounds)

    step = trace(advance, task.network.images, CLASSES, task.network.images)

    def attack(*batch: Array) -> Tensor:
        x, classes, x_adv = map(tf.constant, batch)
        for _ in range(steps):
            x_adv = step(x, classes, x_adv)
        return x_adv

    return task.run(name, attack, start)
