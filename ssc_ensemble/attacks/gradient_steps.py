"""FGSM, BIM and PGD: cleverhans's `fast_gradient_method` and projection, traced as one step."""

from unittest.mock import patch

import keras
import numpy as np
import tensorflow as tf
from cleverhans.tf2.attacks import fast_gradient_method as cleverhans_fgm
from cleverhans.tf2.utils import clip_eta, compute_gradient
from numpy.typing import ArrayLike

from ..common.checks import UNIT_RANGE, Array, Bounds, check_count, check_number
from ..models.graph import Tensor
from .adapter import CLASSES, Task, prepare, require_gradient, trace, warn_of_zero_gradients
from .ball import Ball
from .losses import rival_log_odds


def fgsm(
    model: keras.Model,
    x: ArrayLike,
    y: ArrayLike | None = None,
    eps: float | None = None,
    *,
    target: ArrayLike | None = None,
    norm: float | str = "inf",
    bounds: Bounds = UNIT_RANGE,
) -> Array:
    """One step of size `eps` up the loss (Goodfellow et al. 2015)."""
    ball = Ball.checked(eps, norm, bounds)
    task = prepare(model, x, y, target, bounds)
    return _iterate("FGSM", task, task.x, ball, steps=1, step_size=ball.eps)


def bim(
    model: keras.Model,
    x: ArrayLike,
    y: ArrayLike | None = None,
    eps: float | None = None,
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
    eps: float | None = None,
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
    slopes = task.loss_gradient(task.x, task.classes)
    warn_of_zero_gradients("The loss", slopes, len(slopes))
    return slopes


def _iterate(
    name: str, task: Task, start: Array, ball: Ball, steps: int, step_size: float | None
) -> Array:
    check_count("steps", steps)
    ball.warn_if_too_small(name, task.x)
    size = check_number("step_size", 2.5 * ball.eps / steps if step_size is None else step_size)

    def advance(x: Tensor, classes: Tensor, x_adv: Tensor) -> Tensor:
        x_adv = cleverhans_fgm.fast_gradient_method(
            task.network.logits,
            x_adv,
            size,
            ball.norm,
            loss_fn=rival_log_odds,
            clip_min=ball.bounds[0],
            clip_max=ball.bounds[1],
            y=classes,
            targeted=task.targeted,
        )
        return tf.clip_by_value(x + clip_eta(x_adv - x, ball.norm, ball.eps), *ball.bounds)

    with patch.object(cleverhans_fgm, "compute_gradient", _inlined_gradient):
        step = trace(advance, task.network.images, CLASSES, task.network.images)

    def attack(*batch: Array) -> Tensor:
        x, classes, x_adv = map(tf.constant, batch)
        for _ in range(steps):
            x_adv = step(x, classes, x_adv)
        return x_adv

    return task.run(name, attack, start)


def _inlined_gradient(*arguments: object) -> Tensor:
    """cleverhans's gradient, without the global `tf.function` that retraces for every model."""
    return require_gradient(compute_gradient.python_function(*arguments))
