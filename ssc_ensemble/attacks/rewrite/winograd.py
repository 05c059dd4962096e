"""Winograd's minimal filtering (Lavin and Gray 2016), with a small feature map as one tile.

In their notation, y = A^T [(G w) * (B^T x)]: m outputs of an r-tap filter take m + r - 1 products
in place of m r. In two dimensions, each matrix is the Kronecker product of the two axes' own. A
strided convolution is first split into interleaved phases, which become channels at stride 1.
"""

import math

import numpy as np
import tensorflow as tf

from ...common.checks import Array
from ...models.graph import Tensor
from .direct import Axis, Convolution, fixed

_POINTS = (0, 1, -1, 2, -0.5, 0.5)  # and infinity; more would lose float32's precision
_LEAST_SAVING = 2  # in multiplications; the transposes eat anything less
_LARGEST_KERNEL = 2**22  # floats, once transformed; beyond it, memory sets the pace


def suits_winograd(kernel: Array, rows: Axis, columns: Axis) -> bool:
    """Whether the feature map fits one tile, and the transforms cost less than they save."""
    for axis in (rows, columns):
        if _products(axis) > len(_POINTS) + 1:
            return False
        if axis.size % axis.stride or axis.before % axis.stride:
            return False
    channels, filters = kernel.shape[2] * rows.stride * columns.stride, kernel.shape[3]
    inputs, outputs = _phase_size(rows) * _phase_size(columns), rows.outputs * columns.outputs
    products = _products(rows) * _products(columns)
    cost = products * (inputs * channels + channels * filters + filters * outputs)
    fits = products * channels * filters <= _LARGEST_KERNEL
    return fits and _LEAST_SAVING * cost <= outputs * kernel.size


def winograd(kernel: Array, rows: Axis, columns: Axis) -> Convolution:
    a_t, g, b_t = (
        np.kron(*pair).astype(np.float32)
        for pair in zip(_toom_cook(rows), _toom_cook(columns), strict=True)
    )
    products, filters = len(g), kernel.shape[3]
    channels = kernel.shape[2] * rows.stride * columns.stride
    to_whole_strides = [(0, -axis.taps % axis.stride) for axis in (rows, columns)]
    w = np.pad(kernel, [*to_whole_strides, (0, 0), (0, 0)])
    w = w.reshape(_phase_taps(rows), rows.stride, _phase_taps(columns), -1).swapaxes(1, 2)
    g_w = fixed((g @ w.reshape(g.shape[1], -1)).reshape(products, channels, filters))
    phases = [-1, _phase_size(rows), rows.stride, _phase_size(columns), channels // rows.stride]

    def convolve(x: Tensor) -> Tensor:
        # Pixels go first, so that each transform is one matrix product.
        x = tf.reshape(tf.transpose(tf.reshape(x, phases), [1, 3, 0, 2, 4]), [b_t.shape[1], -1])
        product = tf.reshape(tf.matmul(b_t, x), [products, -1, channels]) @ g_w
        y = tf.matmul(a_t, tf.reshape(product, [products, -1]))
        y = tf.transpose(tf.reshape(y, [len(a_t), -1, filters]), [1, 0, 2])
        return tf.reshape(y, [-1, rows.outputs, columns.outputs, filters])

    return convolve


def _toom_cook(axis: Axis) -> tuple[Array, Array, Array]:
    """A^T, G and B^T for one axis. A and G evaluate a polynomial, and B interpolates one."""
    products = _products(axis)

    def vandermonde(terms: int) -> Array:
        finite = np.vander(_POINTS[: products - 1], terms, increasing=True)
        return np.vstack([finite, np.eye(terms)[-1]])

    zero_padding = np.eye(products, _phase_size(axis), -(axis.before // axis.stride))
    b_t = np.linalg.solve(vandermonde(products).T, zero_padding)
    return vandermonde(axis.outputs).T, vandermonde(_phase_taps(axis)), b_t


def _phase_size(axis: Axis) -> int:
    return math.ceil(axis.size / axis.stride)


def _phase_taps(axis: Axis) -> int:
    return math.ceil(axis.taps / axis.stride)


def _products(axis: Axis) -> int:
    return axis.outputs + _phase_taps(axis) - 1
