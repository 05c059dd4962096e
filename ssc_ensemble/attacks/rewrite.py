"""A cheaper graph that computes the same function, for steering attacks.

Batch normalization is folded into the kernel before it, pooling moves ahead of the bias and
ReLU, and a convolution over one channel is regrouped into 2 x 2 blocks. The weights are copied,
and every other layer runs as it is.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from ..common.checks import Array
from ..models.graph import Graph, Step, Tensor


@dataclass
class _Block:
    """A Conv2D or Dense layer and what has been merged into it."""

    first: Step
    kernel: Array
    bias: Array
    relu: bool
    pool: layers.MaxPooling2D | None = None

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
        x = tf.cast(x, tf.float32)
        x = self._convolve(x) if self.kernel.ndim == 4 else x @ self.kernel
        if self.pool:
            pool = self.pool
            x = tf.nn.max_pool2d(x, pool.pool_size, pool.strides, pool.padding.upper())
        x = tf.nn.bias_add(x, self.bias)
        return tf.nn.relu(x) if self.relu else x

    def _convolve(self, x: Tensor) -> Tensor:
        conv = self.first.layer
        if conv.padding == "valid" and tuple(x.shape[1:3]) == self.kernel.shape[:2]:
            # One output pixel: a matrix product, whose gradient is far cheaper.
            matrix = self.kernel.reshape(-1, conv.filters)
            return tf.reshape(tf.reshape(x, [-1, len(matrix)]) @ matrix, [-1, 1, 1, conv.filters])
        if self.kernel.shape[2] == 1 and conv.strides in ((1, 1), (2, 2)):
            return _thin_convolution(x, self.kernel, conv.strides[0], conv.padding)
        return tf.nn.conv2d(x, self.kernel, conv.strides, conv.padding.upper())


def rewrite(graph: Graph) -> Graph:
    readers = Counter([graph.output, *(slot for step in graph.steps for slot in step.reads)])
    steps: dict[int, Step] = {}  # by the first slot that each writes
    for step in graph.steps:
        source = steps.get(step.reads[0])
        block = source.run if source and readers[step.reads[0]] == 1 else None
        if isinstance(block, _Block) and block.absorb(step.layer):
            step = replace(step, run=block, reads=steps.pop(step.reads[0]).reads, rewritten=True)
        elif block := _start_block(step):
            step = replace(step, run=block, rewritten=True)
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


def _thin_convolution(x: Tensor, kernel: Array, stride: int, padding: str) -> Tensor:
    """A convolution over one channel, regrouped into 2 x 2 blocks to fill the vector lanes."""
    if stride == 2:
        return _over_blocks(x, kernel, stride, padding)

    # At stride 1, each pixel of a block sums in another order. That would settle max-pooling's
    # ties on flat ground differently from the real model, so only the gradient uses blocks.
    @tf.custom_gradient
    def convolve(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        def backward(upstream: Tensor) -> Tensor:
            even = [(0, 0), *((0, side % 2) for side in upstream.shape[1:3]), (0, 0)]
            return tf.gradients(_over_blocks(x, kernel, 1, padding), x, tf.pad(upstream, even))[0]

        return tf.nn.conv2d(x, kernel, 1, padding.upper()), backward

    return convolve(x)


def _over_blocks(x: Tensor, kernel: Array, stride: int, padding: str) -> Tensor:
    """The convolution through `space_to_depth`. At stride 1, odd sides are rounded up."""
    phases = 2 // stride  # outputs per block, along one axis
    size, extent = np.array(x.shape[1:3]), np.array(kernel.shape[:2])
    channels, filters = kernel.shape[2:]
    output = -(-size // stride) if padding == "same" else (size - extent) // stride + 1
    before = np.maximum((output - 1) * stride + extent - size, 0) // 2
    taps = (extent + phases) // 2
    needed = 2 * (-(-output // phases) + taps - 1)

    wide = np.zeros((*2 * taps, channels, phases, phases, filters), np.float32)
    for row, column in np.ndindex(phases, phases):
        wide[row : row + extent[0], column : column + extent[1], :, row, column] = kernel
    blocked = wide.reshape(taps[0], 2, taps[1], 2, channels, -1).swapaxes(1, 2)

    after = needed - size - before
    x = tf.pad(x, [(0, 0), *zip(before, np.maximum(after, 0), strict=True), (0, 0)])
    if (after < 0).any():
        x = tf.slice(x, [0, 0, 0, 0], [-1, *needed, -1])
    x = tf.nn.conv2d(
        tf.nn.space_to_depth(x, 2), blocked.reshape(*taps, 4 * channels, -1), 1, "VALID"
    )
    return tf.nn.depth_to_space(x, 2) if phases == 2 else x
