"""The input gradient of a convolution over a grey image, 4 x 4 pixels at a time.

Vector registers run along the channels, so a one-channel gradient uses one lane. Along an axis, the
gradient at pixel a of block b is

    dx[4 b + a] = sum over offsets i of w[a + before - stride * i] * dy[4 b / stride + i],

which is itself a convolution over dy, with a channel for each pixel of the block.
"""

import math

import numpy as np
import tensorflow as tf

from ...common.checks import Array
from ...models.graph import Tensor
from .direct import Axis, Convolution, fixed

_BLOCK = 4  # 4 x 4 pixels fill the widest vector registers


def suits_blocked_gradient(kernel: Array, rows: Axis, columns: Axis) -> bool:
    return kernel.shape[2] == 1 and _BLOCK % rows.stride == _BLOCK % columns.stride == 0


def with_blocked_gradient(
    forward: Convolution, kernel: Array, rows: Axis, columns: Axis
) -> Convolution:
    """`forward` stays as it is, so that max-pooling settles ties as the real model does."""
    (row_taps, row_pads), (column_taps, column_pads) = _taps(rows), _taps(columns)
    blocked = np.einsum("iah,jbw,hwf->ijfab", row_taps, column_taps, kernel[:, :, 0], optimize=True)
    blocked = fixed(blocked.reshape(*blocked.shape[:3], -1))
    strides = [_BLOCK // axis.stride for axis in (rows, columns)]
    down, across = _blocks(rows), _blocks(columns)

    def backward(upstream: Tensor) -> Tensor:
        blocks = tf.nn.conv2d(upstream, blocked, strides, [[0, 0], row_pads, column_pads, [0, 0]])
        pixels = tf.transpose(tf.reshape(blocks, [-1, across, _BLOCK, _BLOCK]), [0, 2, 1, 3])
        pixels = tf.reshape(pixels, [-1, _BLOCK * down, _BLOCK * across, 1])
        return tf.slice(pixels, [0, 0, 0, 0], [-1, rows.size, columns.size, 1])

    return tf.custom_gradient(lambda x: (forward(x), backward))


def _blocks(axis: Axis) -> int:
    return math.ceil(axis.size / _BLOCK)


def _taps(axis: Axis) -> tuple[Array, list[int]]:
    """Marks the tap that joins each offset i to each pixel a, and gives the padding of dy."""
    first = -((axis.taps - 1 - axis.before) // axis.stride)
    offsets = np.arange(first, (_BLOCK - 1 + axis.before) // axis.stride + 1)
    tap = np.arange(_BLOCK) + axis.before - axis.stride * offsets[:, None]
    outputs_read = (_blocks(axis) - 1) * _BLOCK // axis.stride + offsets[-1] + 1
    return tap[..., None] == np.arange(axis.taps), [-first, int(outputs_read - axis.outputs)]
