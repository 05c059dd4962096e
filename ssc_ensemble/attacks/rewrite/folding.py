"""Merging into each Conv2D and Dense layer what follows it.

Batch normalization becomes part of the kernel and bias, and pooling moves ahead of the bias and
ReLU. The weights are copied, and every other layer runs as it is.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from ...common.checks import Array
from ...models.graph import Graph, Step, Tensor
from .convolutions import convolution
from .direct import fixed


@dataclass
class _Block:
    """A Conv2D or Dense layer and what has been merged into it."""

    first: Step
    kernel: Array
    bias: Array
    relu: bool
    pool: layers.MaxPooling2D | None = None
    padder: Step | None = None

    def absorb_padding(self, before: Step) -> bool:
        """Merge the layer before, if it only spells out a convolution's "same" padding."""
        layer, conv = before.layer, self.first.layer
        if type(layer) is not layers.ZeroPadding2D or not _is_plain(layer) or self.kernel.ndim != 4:
            return False
        same = tuple(((size - 1) // 2, size // 2) for size in conv.kernel_size)
        if (layer.padding, conv.padding, conv.strides) == (same, "valid", (1, 1)):
            self.padder = before
        return self.padder is not None

    def absorb(self, layer: keras.Layer) -> bool:
        """Merge the next layer, if that leaves the function unchanged."""
        if not _is_plain(layer):
            return False
        if type(layer) is layers.BatchNormalization:
            last_axis = layer.axis in (-1, len(self.first.output_shape))
            if self.relu or not last_axis:
                return False
            scale = 1 / np.sqrt(layer.moving_variance.numpy() + layer.epsilon)
            scale = scale * (layer.gamma.numpy() if layer.scale else 1)
            if self.pool and (scale <= 0).any():  # a maximum commutes with positive factors only
                return False
            self.kernel = self.kernel * scale
            self.bias = (self.bias - layer.moving_mean.numpy()) * scale
            self.bias = self.bias + (layer.beta.numpy() if layer.center else 0)
        elif _is_relu(layer):
            self.relu = True
        elif type(layer) is layers.MaxPooling2D and self.pool is None and self.kernel.ndim == 4:
            self.pool = layer
        else:
            return False
        return True

    def __call__(self, x: Tensor) -> Tensor:
        x = self._apply_kernel(tf.cast(x, tf.float32))
        if self.pool:
            pool = self.pool
            x = tf.nn.max_pool2d(x, pool.pool_size, pool.strides, pool.padding.upper())
        x = tf.nn.bias_add(x, self.bias)
        return tf.nn.relu(x) if self.relu else x

    @cached_property
    def _apply_kernel(self) -> Callable[[Tensor], Tensor]:
        if self.kernel.ndim == 2:
            return partial(tf.matmul, b=fixed(self.kernel))
        conv = self.first.layer
        if self.padder:
            return convolution(self.kernel, self.padder.input_shape, conv.strides, "same")
        return convolution(self.kernel, self.first.input_shape, conv.strides, conv.padding)


def fold(graph: Graph) -> Graph:
    readers = Counter([graph.output, *(slot for step in graph.steps for slot in step.reads)])
    steps: dict[int, Step] = {}  # by the first slot that each writes
    for step in graph.steps:
        source = steps.get(step.reads[0]) if readers[step.reads[0]] == 1 else None
        block = source and source.run
        if isinstance(block, _Block) and block.absorb(step.layer):
            step = replace(step, run=block, reads=steps.pop(step.reads[0]).reads, rewritten=True)
        elif block := _start_block(step):
            first = steps.pop(step.reads[0]) if source and block.absorb_padding(source) else step
            step = replace(step, run=block, reads=first.reads, rewritten=True)
        steps[step.writes[0]] = step
    return Graph(tuple(steps.values()), graph.output)


def _start_block(step: Step) -> _Block | None:
    layer = step.layer
    if type(layer) is layers.Conv2D:
        supported = layer.groups == 1 and layer.dilation_rate == (1, 1)
    else:
        supported = type(layer) is layers.Dense and len(step.input_shape) == 1
    if not (supported and _is_plain(layer)):
        return None
    if layer.activation not in (keras.activations.linear, keras.activations.relu):
        return None
    kernel = np.asarray(layer.kernel)
    bias = layer.bias.numpy() if layer.use_bias else np.zeros(kernel.shape[-1], np.float32)
    return _Block(step, kernel, bias, relu=layer.activation is keras.activations.relu)


def _is_plain(layer: object) -> bool:
    return (
        isinstance(layer, keras.Layer)
        and layer.dtype_policy.name == "float32"
        and getattr(layer, "data_format", "channels_last") == "channels_last"
    )


def _is_relu(layer: keras.Layer) -> bool:
    if type(layer) is layers.ReLU:
        return layer.max_value is None and layer.negative_slope == layer.threshold == 0
    return type(layer) is layers.Activation and layer.activation is keras.activations.relu
