"""A backward pass for ReLU that also sees the units that are nearly on, or nearly off."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import tensorflow as tf

from ..models.graph import Tensor

_NAME = "SscEnsembleSmoothRelu"
_width: ContextVar[Tensor] = ContextVar("width")


@contextmanager
def smooth_relus(first_width: float, progress: Tensor) -> Iterator[None]:
    """ReLUs traced and differentiated in this block have the slope sigmoid(z / s).

    s starts at `first_width` times the layer's root mean square, and fades to zero over a run.
    """
    token = _width.set(first_width * (1 - progress))
    try:
        with progress.graph.gradient_override_map({"Relu": _NAME} if first_width else {}):
            yield
    finally:
        _width.reset(token)


@tf.RegisterGradient(_NAME)
def _smooth_gradient(relu: tf.Operation, upstream: Tensor) -> Tensor:
    z = tf.cast(relu.inputs[0], tf.float32)
    size = tf.sqrt(tf.reduce_mean(tf.square(z), tuple(range(1, len(z.shape))), keepdims=True))
    slope = tf.sigmoid(z * (1 / (_width.get() * size + 1e-12)))
    return upstream * tf.cast(slope, upstream.dtype)
