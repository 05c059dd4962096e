"""The one place where attacks meet a Keras model: logits, labels, bounds and batches."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from ..common.batches import map_batches
from ..common.checks import Array, Bounds, check_bounds, check_images, check_labels, check_targets
from ..models.graph import Tensor, flatten
from ..models.interface import (
    Head,
    inference_only,
    never_alone,
    only_output,
    probe_images,
    read_head,
    shaped_for,
)
from ..models.joining import as_predicted
from .losses import rival_log_odds
from .rewrite import cheapest_graph

CLASSES = tf.TensorSpec([None], tf.int64)
NUMBERS = tf.TensorSpec([None], tf.float32)
_PASS_THROUGH_OPS = ("Identity", "Cast", "Reshape", "Squeeze")
_ROUNDING = 1e-6  # of the largest pixel value
log = logging.getLogger(__name__)


class Network:
    """A model's logits for images of one shape, valid for the weights that it has now."""

    def __init__(self, model: keras.Model, shape: tuple[int, ...], bounds: Bounds) -> None:
        if keras.backend.backend() != "tensorflow":
            raise ValueError(
                "attacks need Keras's TensorFlow backend: set KERAS_BACKEND=tensorflow"
            )
        probes = shaped_for(model, probe_images(shape, bounds))
        with inference_only(model):
            outputs = only_output(model(tf.constant(probes), training=False))
        self.model = model
        self.head = read_head(outputs)
        self.images = tf.TensorSpec([None, *shape], tf.float32)
        self.probes = tf.constant(probes[:2])
        self._model_shape = probes.shape[1:]
        self.batch_size = flatten(model).batch_size(shape)
        self.graph = cheapest_graph(model, self.head, self.probes)

    def logits(self, images: Tensor) -> Tensor:
        """Logits inside a traced function."""
        return never_alone(lambda batch: self.logits_in(self.outputs(batch)), images)

    def outputs(self, images: Tensor, graph: Callable[[Tensor], Any] | None = None) -> Tensor:
        return only_output((graph or self.graph)(tf.reshape(images, [-1, *self._model_shape])))

    def logits_in(self, outputs: Tensor) -> Tensor:
        """The logits behind traced `outputs`, read from before any final softmax or sigmoid."""
        source = origin(outputs)
        if source.op.type in ("Softmax", "Sigmoid"):
            return Head(self.head.units, probabilities=False).logits(source.op.inputs[0])
        return self.head.logits(outputs)

    def real_logits(self, images: Array) -> Array:
        """From the model itself, and not from the rewritten graph."""

        def logits(batch: Array) -> Array:
            shaped = tf.reshape(batch, [-1, *self._model_shape])
            outputs = never_alone(partial(self.model, training=False), shaped)
            return self.head.logits(outputs).numpy()

        if not len(images):
            return np.zeros((0, self.head.classes), np.float32)
        return map_batches(logits, images, batch_size=self.batch_size, description="predict")

    def predict(self, images: Array) -> Array:
        return self.real_logits(images).argmax(axis=1)


@dataclass
class Task:
    """An attack's checked arguments. `classes` are targets if `targeted`, else true labels."""

    network: Network
    x: Array
    classes: Array
    targeted: bool
    bounds: Bounds

    def run(self, name: str, attack: Callable[..., Any], *start: Array) -> Array:
        """Apply `attack(x, classes)`, or `attack(x, classes, start)`, to every batch."""
        if not len(self.x):
            return self.x.copy()
        size = self.network.batch_size
        x_adv = map_batches(attack, self.x, self.classes, *start, batch_size=size, description=name)
        x_adv = np.clip(np.asarray(x_adv), *self.bounds)
        self.warn_if_stuck(name, x_adv, start[0] if start else self.x, np.arange(len(x_adv)))
        return x_adv

    def warn_if_stuck(self, name: str, x_adv: Array, start: Array, rows: Array) -> None:
        """Only an image that went nowhere can have had no gradient, so the rest cost nothing."""
        change = np.abs(x_adv - start).max(axis=tuple(range(1, x_adv.ndim)))[rows]
        if len(stuck := rows[~(change > _ROUNDING * max(map(abs, self.bounds)))]):
            slopes = self.loss_gradient(np.nan_to_num(x_adv[stuck]), self.classes[stuck])
            warn_of_zero_gradients(name, slopes, len(x_adv))

    def loss_gradient(self, images: Array, classes: Array) -> Array:
        def slope(images: Tensor, classes: Tensor) -> Tensor:
            return gradient(rival_log_odds(classes, self.network.logits(images)), images)

        ascent, size = trace(slope, self.network.images, CLASSES), self.network.batch_size
        return np.array(
            map_batches(ascent, images, classes, batch_size=size, description="gradient")
        )

    def keep_successes(self, x_adv: Array) -> Array:
        """Put back the original wherever the real model is not fooled."""
        failed = (self.network.predict(x_adv) == self.classes) != self.targeted
        x_adv[failed] = self.x[failed]
        return x_adv


def origin(tensor: Tensor) -> Tensor:
    """A traced tensor as it was before any change of only its shape or precision."""
    while tensor.op.type in _PASS_THROUGH_OPS and tensor.dtype.is_floating:
        tensor = tensor.op.inputs[0]
    return tensor


def prepare(
    model: keras.Model, x: ArrayLike, y: ArrayLike | None, target: ArrayLike | None, bounds: Bounds
) -> Task:
    bounds = check_bounds(bounds)
    images = check_images(x, bounds)
    model = as_predicted(model, images.shape[1:])
    shaped_for(model, images)
    network = Network(model, images.shape[1:], bounds)
    count, known = len(images), network.head.classes
    labels = None if y is None else check_labels(y, count, known)
    if (targets := check_targets(target, count, known)) is not None:
        return Task(network, images, targets, True, bounds)
    return Task(
        network, images, network.predict(images) if labels is None else labels, False, bounds
    )


def warn_of_zero_gradients(name: str, slopes: Array, total: int) -> None:
    """Zeros in some pixels are ordinary. An image with nothing else cannot be attacked."""
    if no_gradient := np.sum(~(np.abs(slopes) > 0).any(axis=tuple(range(1, slopes.ndim)))):
        log.warning(
            "%s: zero gradients on %d of %d images. An attack that fails there shows nothing "
            "about the model; `audit` does not rely on gradients.",
            *(name, no_gradient, total),
        )


def trace(function: Callable[..., Any], *specs: Any) -> Callable[..., Any]:
    """`function` as one TensorFlow graph. XLA stays off: on CPUs it is several times slower."""
    return tf.function(lambda *inputs: function(*inputs), autograph=False).get_concrete_function(
        *specs
    )


def gradient(value: Tensor, images: Tensor, weights: Tensor | None = None) -> Tensor:
    """The gradient of the weighted sum of `value`, inside a traced function."""
    (slope,) = tf.gradients(value, images, weights)
    return require_gradient(slope)


def require_gradient(slope: Tensor | None) -> Tensor:
    if slope is None:
        raise ValueError(
            "the model has no gradient with respect to its input, so this attack cannot run; "
            "`audit` handles such models"
        )
    return tf.convert_to_tensor(slope)


def trace_jacobian(network: Network) -> Callable[[Array, Array], tuple[Array, Array]]:
    """From images and weights (N, rows, classes): the logits, and each weighted sum's gradient."""

    # Two rows to a call. Inside a traced loop, max-pooling's gradient loses oneDNN's fast kernel.
    def two_rows(images: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, ...]:
        logits = network.logits(images)
        return logits, gradient(logits, images, first), gradient(logits, images, second)

    row = tf.TensorSpec([None, network.head.classes])
    compiled = trace(two_rows, network.images, row, row)

    def jacobian(images: Array, weights: Array) -> tuple[Array, Array]:
        count, slopes = weights.shape[1], []
        for index in range(0, count, 2):
            logits, *pair = compiled(images, weights[:, index], weights[:, (index + 1) % count])
            slopes += pair
        return logits.numpy(), np.stack(slopes[:count], axis=1)

    return jacobian
