"""Cheaper ways to compute a convolution with a fixed kernel, and its input gradient."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import tensorflow as tf

from ..common.checks import Array
from ..models.graph import Tensor

Convolution = Callable[[Tensor], Tensor]
_BLOCK = 4  # 4 x 4 pixels fill the widest vector registers
_POINTS = (0, 1, -1, 2, -0.5, 0.5)  # and infinity; more would lose float32's precision
_LEAST_SAVING = 2  # in multiplications; the transposes eat anything less
_LARGEST_KERNEL = 2**22  # floats, once transformed; beyond it, memory sets the pace


def convolution(
    kernel: Array, shape: tuple[int | None, ...], strides: tuple[int, int], padding: str
) -> Convolution:
    """The cheapest form of a convolution over inputs of `shape`, (height, width, channels)."""
    if None in shape:
        return _direct(kernel, strides, padding)
    rows, columns = (
        _Axis(*each, padding) for each in zip(shape[:2], kernel.shape[:2], strides, strict=True)
    )
    channels, filters = kernel.shape[2:]
    if padding == "valid" and shape[:2] == kernel.shape[:2]:
        matrix = fixed(kernel.reshape(-1, filters))
        flat = [-1, kernel.size // filters]
        return lambda x: tf.reshape(tf.reshape(x, flat) @ matrix, [-1, 1, 1, filters])
    if channels == 1 and _BLOCK % rows.stride == _BLOCK % columns.stride == 0:
        return _with_blocked_gradient(_direct(kernel, strides, padding), kernel, rows, columns)
    if _winograd_pays(kernel, rows, columns):
        return _winograd(kernel, rows, columns)
    return _direct(kernel, strides, padding)


def fixed(values: Array) -> Tensor:
    """Weights that a traced function takes by reference. As constants, they are slow to compile."""
    with tf.init_scope():
        return tf.constant(values, tf.float32)


class _Axis:
    """One axis of a convolution: output j reads input j * stride + tap - before."""

    def __init__(self, size: int | None, extent: int, stride: int, padding: str) -> None:
        assert size is not None
        self.size, self.extent, self.stride = size, extent, stride
        self.outputs = math.ceil((size if padding == "same" else size - extent + 1) / stride)
        self.before = max((self.outputs - 1) * stride + extent - size, 0) // 2
        # Split into `stride` interleaved phases, it is a convolution at stride 1.
        self.phase_size, self.phase_extent = math.ceil(size / stride), math.ceil(extent / stride)
        self.points = self.outputs + self.phase_extent - 1


def _direct(kernel: Array, strides: tuple[int, int], padding: str) -> Convolution:
    return partial(tf.nn.conv2d, filters=fixed(kernel), strides=strides, padding=padding.upper())


def _with_blocked_gradient(
    direct: Convolution, kernel: Array, rows: _Axis, columns: _Axis
) -> Convolution:
    """A one-channel gradient uses one vector lane. This computes 4 x 4 pixels as 16 channels.

    The forward pass stays as it is, so that max-pooling settles ties as the real model does.
    """
    taps, pads, blocks = [], [], []
    for axis in (rows, columns):
        first = -((axis.extent - 1 - axis.before) // axis.stride)
        offsets = np.arange(first, (_BLOCK - 1 + axis.before) // axis.stride + 1)
        tap = np.arange(_BLOCK) + axis.before - axis.stride * offsets[:, None]
        taps.append(tap[..., None] == np.arange(axis.extent))
        blocks.append(math.ceil(axis.size / _BLOCK))
        reach = (blocks[-1] - 1) * _BLOCK // axis.stride + offsets[-1] + 1
        pads.append([-first, int(reach - axis.outputs)])
    blocked = np.einsum("iah,jbw,hwf->ijfab", *taps, kernel[:, :, 0], optimize=True)
    blocked = fixed(blocked.reshape(*blocked.shape[:3], -1))
    strides = [_BLOCK // axis.stride for axis in (rows, columns)]

    def backward(upstream: Tensor) -> Tensor:
        pixels = tf.nn.conv2d(upstream, blocked, strides, [[0, 0], *pads, [0, 0]])
        pixels = tf.transpose(tf.reshape(pixels, [-1, blocks[1], _BLOCK, _BLOCK]), [0, 2, 1, 3])
        pixels = tf.reshape(pixels, [-1, _BLOCK * blocks[0], _BLOCK * blocks[1], 1])
        return tf.slice(pixels, [0, 0, 0, 0], [-1, rows.size, columns.size, 1])

    return tf.custom_gradient(lambda x: (direct(x), backward))


def _winograd_pays(kernel: Array, rows: _Axis, columns: _Axis) -> bool:
    for axis in (rows, columns):
        if axis.points > len(_POINTS) + 1 or axis.size % axis.stride or axis.before % axis.stride:
            return False
    channels, filters = kernel.shape[2] * rows.stride * columns.stride, kernel.shape[3]
    inputs, outputs = rows.phase_size * columns.phase_size, rows.outputs * columns.outputs
    points = rows.points * columns.points
    cost = points * (inputs * channels + channels * filters + filters * outputs)
    fits = points * channels * filters <= _LARGEST_KERNEL
    return fits and _LEAST_SAVING * cost <= outputs * kernel.size


def _winograd(kernel: Array, rows: _Axis, columns: _Axis) -> Convolution:
    """Winograd's minimal filtering (Lavin and Gray 2016), with a small feature map as one tile."""
    spread, lift, collect = (
        np.kron(*pair).astype(np.float32)
        for pair in zip(_toom_cook(rows), _toom_cook(columns), strict=True)
    )
    channels, filters = kernel.shape[2:]
    kernel = np.pad(
        kernel, [*((0, -axis.extent % axis.stride) for axis in (rows, columns)), (0, 0), (0, 0)]
    )
    kernel = kernel.reshape(rows.phase_extent, rows.stride, columns.phase_extent, -1).swapaxes(1, 2)
    points, depth = len(lift), channels * rows.stride * columns.stride
    lifted = fixed((lift @ kernel.reshape(lift.shape[1], -1)).reshape(points, depth, filters))
    phases = [-1, rows.phase_size, rows.stride, columns.phase_size, columns.stride * channels]

    def convolve(x: Tensor) -> Tensor:
        x = tf.transpose(tf.reshape(x, phases), [1, 3, 0, 2, 4])
        x = tf.matmul(spread, tf.reshape(x, [spread.shape[1], -1]))
        x = tf.reshape(x, [points, -1, depth]) @ lifted
        x = tf.matmul(collect, tf.reshape(x, [points, -1]))
        x = tf.transpose(tf.reshape(x, [len(collect), -1, filters]), [1, 0, 2])
        return tf.reshape(x, [-1, rows.outputs, columns.outputs, filters])

    return convolve


def _toom_cook(axis: _Axis) -> tuple[Array, Array, Array]:
    """Matrices for which collect @ ((spread @ inputs) * (lift @ taps)) is the convolution."""

    def evaluate(terms: int) -> Array:
        finite = np.vander(_POINTS[: axis.points - 1], terms, increasing=True)
        return np.vstack([finite, np.eye(terms)[-1]])

    placed = np.eye(axis.points, axis.phase_size, -(axis.before // axis.stride))
    spread = np.linalg.solve(evaluate(axis.points).T, placed)
    return spread, evaluate(axis.phase_extent), evaluate(axis.outputs).T
