"""FGSM, BIM and PGD: cleverhans's `fast_gradient_method` and projection, traced as one step."""

from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import keras
import numpy as np
import tensorflow as tf
from cleverhans.tf2.attacks import fast_gradient_method as cleverhans_fgm
from cleverhans.tf2.utils import clip_eta, compute_gradient
from numpy.typing import ArrayLike

from ..common.batches import map_batches
from ..common.checks import UNIT_RANGE, Array, Bounds, check_count, check_number
from ..common.progress import track
from ..models.graph import Tensor
from .adapter import CLASSES, Task, prepare, require_gradient, trace, warn_of_zero_gradients
from .ball import Ball
from .losses import rival_log_odds
from .success import has_succeeded

# From the images, their classes, an iterate and a step size: the next iterate, and the logits of
# the one given.
Step = Callable[[Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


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
    """One step up the loss: x + eps * sign(gradient) (Goodfellow et al. 2015).

    Args:
        model: a Keras classifier that ends in logits, softmax or one sigmoid unit.
        x: the images.
        y: their true labels; the model's own predictions if left out.
        eps: the budget, in the units of `bounds`; 0.3 of that range by default.
        target: one class, or one for each image, to aim at.
        norm: "inf" or 2.
        bounds: the range of the model's input.
    """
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
    stop_early: bool = False,
) -> Array:
    """Small FGSM steps, each projected back to within `eps` (Kurakin et al. 2017).

    Args:
        model: a Keras classifier that ends in logits, softmax or one sigmoid unit.
        x: the images.
        y: their true labels; the model's own predictions if left out.
        eps: the budget, in the units of `bounds`; 0.3 of that range by default.
        steps: how many steps to take.
        step_size: in the units of `eps`. By default it is 2.5 * eps / steps or, with `stop_early`,
            2 * eps / t at step t.
        target: one class, or one for each image, to aim at.
        norm: "inf" or 2.
        bounds: the range of the model's input.
        stop_early: leave each image as soon as it fools the model, which is faster. The default is
            the last iterate, which transfers better to other models.
    """
    ball = Ball.checked(eps, norm, bounds)
    task = prepare(model, x, y, target, bounds)
    return _iterate("BIM", task, task.x, ball, steps, step_size, stop_early)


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
    stop_early: bool = False,
) -> Array:
    """BIM from a random start within `eps` (Madry et al. 2018).

    Args:
        model: a Keras classifier that ends in logits, softmax or one sigmoid unit.
        x: the images.
        y: their true labels; the model's own predictions if left out.
        eps: the budget, in the units of `bounds`; 0.3 of that range by default.
        steps: how many steps to take.
        step_size: in the units of `eps`. By default it is 2.5 * eps / steps or, with `stop_early`,
            2 * eps / t at step t.
        seed: for the start.
        target: one class, or one for each image, to aim at.
        norm: "inf" or 2.
        bounds: the range of the model's input.
        stop_early: leave each image as soon as it fools the model, which is faster. The default is
            the last iterate, which transfers better to other models.
    """
    ball = Ball.checked(eps, norm, bounds)
    task = prepare(model, x, y, target, bounds)
    start = ball.sample(task.x, np.random.default_rng(seed))
    return _iterate("PGD", task, start, ball, steps, step_size, stop_early)


def loss_gradient(
    model: keras.Model, x: ArrayLike, y: ArrayLike | None = None, *, bounds: Bounds = UNIT_RANGE
) -> Array:
    """The direction, for each pixel, in which cross-entropy rises: a gradient map.

    Args:
        model: a Keras classifier that ends in logits, softmax or one sigmoid unit.
        x: the images.
        y: their true labels; the model's own predictions if left out.
        bounds: the range of the model's input.
    """
    task = prepare(model, x, y, None, bounds)
    slopes = task.loss_gradient(task.x, task.classes)
    warn_of_zero_gradients("The loss", slopes, len(slopes))
    return slopes


def _iterate(
    name: str,
    task: Task,
    start: Array,
    ball: Ball,
    steps: int,
    step_size: float | None,
    stop_early: bool = False,
) -> Array:
    check_count("steps", steps)
    ball.warn_if_too_small(name, task.x)
    if step_size is not None:
        sizes = np.full(steps, check_number("step_size", step_size), np.float32)
    elif stop_early:
        # Long steps break most images at once, and short ones the near misses.
        sizes = 2 * ball.eps / np.arange(1, steps + 1, dtype=np.float32)
    else:
        sizes = np.full(steps, 2.5 * ball.eps / steps, np.float32)
    step = _trace_step(task, ball)
    if stop_early:
        return _until_fooled(name, task, step, start, sizes)

    def last_iterate(*batch: Array) -> Tensor:
        x, classes, x_adv = map(tf.constant, batch)
        for size in sizes:
            x_adv, _ = step(x, classes, x_adv, size)
        return x_adv

    return task.run(name, last_iterate, start)


def _until_fooled(name: str, task: Task, step: Step, start: Array, sizes: Array) -> Array:
    """Each step takes all the images that still stand, so that the batches stay full."""
    x_adv, active = start.copy(), np.arange(len(start))
    batch_size = task.network.batch_size

    def advance(size: float, rows: Array) -> Array:
        moved, logits = step(task.x[rows], task.classes[rows], x_adv[rows], size)
        stands = ~has_succeeded(logits.numpy(), task.classes[rows], task.targeted)
        x_adv[rows[stands]] = moved.numpy()[stands]
        return rows[stands]

    for size in track(sizes, name, len(sizes), "step"):
        if len(active):
            run = partial(advance, size)
            active = map_batches(run, active, batch_size=batch_size, description=name)
    task.warn_if_stuck(name, x_adv, start, active)
    return x_adv.clip(*task.bounds)


def _trace_step(task: Task, ball: Ball) -> Step:
    """x_adv <- project(x_adv + size * sign(gradient)), or the unit gradient under L2."""

    def step(x: Tensor, classes: Tensor, x_adv: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
        logits = []

        def model_fn(images: Tensor) -> Tensor:
            logits.append(task.network.logits(images))
            return logits[0]

        x_adv = cleverhans_fgm.fast_gradient_method(
            model_fn,
            x_adv,
            size,
            ball.norm,
            loss_fn=rival_log_odds,
            clip_min=ball.bounds[0],
            clip_max=ball.bounds[1],
            y=classes,
            targeted=task.targeted,
        )
        x_adv = x + clip_eta(x_adv - x, ball.norm, ball.eps)
        return tf.clip_by_value(x_adv, *ball.bounds), logits[0]

    images = task.network.images
    with patch.object(cleverhans_fgm, "compute_gradient", _inlined_gradient):
        return trace(step, images, CLASSES, images, tf.TensorSpec([]))


def _inlined_gradient(*arguments: object) -> Tensor:
    """cleverhans's gradient, without the global `tf.function` that retraces for every model."""
    return require_gradient(compute_gradient.python_function(*arguments))
