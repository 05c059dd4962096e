"""Choosing the cheapest form of a convolution with a fixed kernel."""

from typing import Any

from ...common.checks import Array
from .blocked_gradient import suits_blocked_gradient, with_blocked_gradient
from .direct import Axis, Convolution, direct
from .winograd import suits_winograd, winograd


def convolution(
    kernel: Array, shape: tuple[Any, ...], strides: tuple[int, int], padding: str
) -> Convolution:
    """The convolution over inputs of `shape`, (height, width, channels)."""
    if None in shape:
        return direct(kernel, strides, padding)
    rows, columns = (Axis(shape[i], kernel.shape[i], strides[i], padding) for i in (0, 1))
    if suits_blocked_gradient(kernel, rows, columns):
        return with_blocked_gradient(direct(kernel, strides, padding), kernel, rows, columns)
    if suits_winograd(kernel, rows, columns):
        return winograd(kernel, rows, columns)
    return direct(kernel, strides, padding)
