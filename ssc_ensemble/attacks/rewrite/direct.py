"""A convolution as TensorFlow computes it, and its geometry."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import tensorflow as tf

from ...common.checks import Array
from ...models.graph import Tensor

Convolution = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Axis:
    """One axis of a convolution: y[j] = sum over taps t of w[t] * x[j * stride + t - before]."""

    size: int
    taps: int
    stride: int
    padding: str

    @property
    def outputs(self) -> int:
        positions = self.size if self.padding == "same" else self.size - self.taps + 1
        return math.ceil(positions / self.stride)

    @property
    def before(self) -> int:
        """The zeros that pad the input's start."""
        return max((self.outputs - 1) * self.stride + self.taps - self.size, 0) // 2


def direct(kernel: Array, strides: tuple[int, int], padding: str) -> Convolution:
    return partial(tf.nn.conv2d, filters=fixed(kernel), strides=strides, padding=padding.upper())


def fixed(values: Array) -> Tensor:
    """Weights that a traced function takes by reference. As constants, they are slow to compile."""
    with tf.init_scope():
        return tf.constant(values, tf.float32)
