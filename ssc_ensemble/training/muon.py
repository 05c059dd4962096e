"""An optimizer that trains a deep, plain stack of convolutions in a few epochs."""

import math
from typing import Any

import keras
from keras import ops

from ..models.graph import Tensor

_MOMENTUM = 0.85
# Jordan et al.'s quintic, which drives every singular value of a matrix towards 1.
_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 3


class ConvolutionMuon(keras.optimizers.Adam):
    """Muon (Jordan et al. 2024) for convolution kernels, and Adam for all other weights.

    Keras's own Muon leaves convolutions to Adam. Here each kernel is held at a fixed norm, so it
    must feed a normalization layer, and it moves by `ratio` times the learning rate of that norm.
    """

    def __init__(self, learning_rate: Any, ratio: float, **options: Any) -> None:
        super().__init__(learning_rate, **options)
        self.ratio = ratio

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        if len(variable.shape) != 4:
            super().update_step(gradient, variable, learning_rate)
            return
        stored = self._momentums[self._get_variable_index(variable)]
        momentum = _MOMENTUM * stored + gradient
        self.assign(stored, momentum)
        filters = variable.shape[-1]
        direction = _orthogonalized(ops.reshape(gradient + _MOMENTUM * momentum, (-1, filters)))
        step = self.ratio * learning_rate * ops.reshape(direction, variable.shape)
        self.assign(variable, math.sqrt(filters) * _unit(variable) - step)


def _orthogonalized(matrix: Tensor) -> Tensor:
    (a, b, c), matrix = _QUINTIC, _unit(matrix)
    for _ in range(_ITERATIONS):
        gram = ops.transpose(matrix) @ matrix
        matrix = a * matrix + matrix @ (b * gram + c * gram @ gram)
    return matrix


def _unit(values: Tensor) -> Tensor:
    return values / (ops.sqrt(ops.sum(ops.square(values))) + 1e-12)
