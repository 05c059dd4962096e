"""The one place where attacks meet a Keras model: logits, labels, bounds and batches."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from ..common.batches import map_batches
from ..common.checks import Array, Bounds, check_bounds, check_images, check_labels
from ..models.graph import Graph, Tensor, flatten, whole
from ..models.interface import Head, never_alone, probe_images, read_head, shaped_for
from .rewrite import rewrite

CLASSES = tf.TensorSpec([None], tf.int64)
NUMBERS = tf.TensorSpec([None], tf.float32)
_PASS_THROUGH_OPS = ("Identity", "Cast", "Reshape", "Squeeze")


class Network:
    """A model's logits for images of one shape, valid for the weights that it has now."""

    def __init__(self, model: keras.Model, shape: tuple[int, ...], bounds: Bounds) -> None:
        if keras.backend.backend() != "tensorflow":
            raise ValueError(
                "attacks need Keras's TensorFlow backend: set KERAS_BACKEND=tensorflow"
            )
        probes = shaped_for(model, probe_images(shape, bounds))
        outputs = model(tf.constant(probes), training=False)
        self.model = model
        self.head = read_head(outputs)
        self.images = tf.TensorSpec([None, *shape], tf.float32)
        self.probes = tf.constant(probes[:2])
        self._model_shape = probes.shape[1:]
        exact = flatten(model)
        self.batch_size = exact.batch_size(shape)
        cheap = rewrite(exact)
        agrees = _close(self.head, cheap(self.probes), outputs[:2])
        self.graph = cheap if agrees else whole(model)

    def logits(self, images: Tensor, graph: Graph | None = None) -> Tensor:
        """Logits inside a traced function, read from before any final softmax or sigmoid."""
        return never_alone(partial(self._logits, graph or self.graph), images)

    def _logits(self, graph: Graph, images: Tensor) -> Tensor:
        outputs = graph(tf.reshape(images, [-1, *self._model_shape]))
        source = outputs
        while source.op.type in _PASS_THROUGH_OPS:
            source = source.op.inputs[0]
        if source.op.type in ("Softmax", "Sigmoid"):
            return Head(self.head.units, probabilities=False).logits(source.op.inputs[0])
        return self.head.logits(outputs)

    def predict(self, images: Array) -> Array:
        """The real model's labels."""

        def labels(batch: Array) -> Array:
            shaped = tf.reshape(batch, [-1, *self._model_shape])
            outputs = never_alone(partial(self.model, training=False), shaped)
            return np.argmax(self.head.logits(outputs), axis=1)

        if not len(images):
            return np.zeros(0, np.int64)
        return map_batches(labels, images, batch_size=self.batch_size, description="predict")


@dataclass
class Task:
    """An attack's checked arguments. `classes` are targets if `targeted`, else true labels."""

    network: Network
    x: Array
    classes: Array
    targeted: bool
    bounds: Bounds

    def run(self, name: str, attack: Callable[..., Any], *extra: Array) -> Array:
        """Apply `attack(x, classes, *extra)` to every batch."""
        if not len(self.x):
            return self.x.copy()
        size = self.network.batch_size
        x_adv = map_batches(attack, self.x, self.classes, *extra, batch_size=size, description=name)
        return np.clip(np.asarray(x_adv), *self.bounds)

    def keep_successes(self, x_adv: Array) -> Array:
        """Put back the original wherever the real model is not fooled."""
        failed = (self.network.predict(x_adv) == self.classes) != self.targeted
        x_adv[failed] = self.x[failed]
        return x_adv


def prepare(
    model: keras.Model, x: ArrayLike, y: ArrayLike | None, target: ArrayLike | None, bounds: Bounds
) -> Task:
    bounds = check_bounds(bounds)
    images = check_images(x, bounds)
    shaped_for(model, images)
    network = Network(model, images.shape[1:], bounds)
    count, known = len(images), network.head.classes
    labels = None if y is None else check_labels(y, count, known)
    if target is not None:
        targets = np.full(count, target) if np.ndim(target) == 0 else target
        return Task(network, images, check_labels(targets, count, known, "target"), True, bounds)
    return Task(
        network, images, network.predict(images) if labels is None else labels, False, bounds
    )


def trace(function: Callable[..., Any], *specs: Any) -> Callable[..., Any]:
    """`function` as one TensorFlow graph. XLA stays off: on CPUs it is several times slower."""
    return tf.function(lambda *inputs: function(*inputs), autograph=False).get_concrete_function(
        *specs
    )


def gradient(value: Tensor, images: Tensor, weights: Tensor | None = None) -> Tensor:
    """The gradient of the weighted sum of `value`, inside a traced function."""
    (slope,) = tf.gradients(value, images, weights)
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


def _close(head: Head, outputs: Tensor, expected: Tensor) -> bool:
    logits, reference = head.logits(outputs).numpy(), head.logits(expected).numpy()
    return np.allclose(logits, reference, atol=1e-3 * np.abs(reference).max())
