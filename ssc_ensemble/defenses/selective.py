"""The SSC layer (SSCNets, arXiv 1811.01443)."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from ..common.checks import check_number
from ..models.graph import Tensor

KERNELS = {
    "filter1": np.array([[0, -1, 0], [-1, 4, -1], [0, -1, 0]]) / 4,
    "filter2": np.array([[-1, -1, -1], [-1, 8, -1], [-1, -1, -1]]) / 8,
}
_softness: ContextVar[Tensor] = ContextVar("softness", default=1.0)


@contextmanager
def softened(softness: Tensor) -> Iterator[None]:
    """Inside this block, every SSC layer's gate is `softness` times less steep."""
    token = _softness.set(softness)
    try:
        yield
    finally:
        _softness.reset(token)


@keras.saving.register_keras_serializable(package="ssc_ensemble")
class SSC(keras.Layer):
    """Keeps the pixels on strong edges and zeroes the rest.

    Input and output have the same shape, `(batch, height, width, channels)`.

    Args:
        kernel: `"filter1"`, `"filter2"` or a 2-D array, applied as Conv2D would (not flipped).
        threshold: the edge strength at which half of a pixel passes, in the input's units.
        steepness: how sharply the gate switches at the threshold.
        selective: if false, return each channel's edge map: the paper's conventional filtering.
        trainable_threshold: whether `fit` may move the threshold.
    """

    def __init__(
        self,
        kernel: str | ArrayLike = "filter2",
        threshold: float = 0.11,
        steepness: float = 500.0,
        selective: bool = True,
        trainable_threshold: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if isinstance(kernel, str) and kernel not in KERNELS:
            raise ValueError(f"kernel must be 'filter1', 'filter2' or a 2-D array, got {kernel!r}")
        taps = np.asarray(KERNELS[kernel] if isinstance(kernel, str) else kernel, np.float32)
        if taps.ndim != 2 or not taps.size or not np.isfinite(taps).all():
            raise ValueError(f"kernel must be a 2-D array of finite numbers, got {taps.shape}")
        if check_number("steepness", steepness) == 0:
            raise ValueError("steepness must be above 0")
        self._taps = taps
        self.kernel = kernel if isinstance(kernel, str) else tuple(map(tuple, taps.tolist()))
        self.initial_threshold = self.threshold = check_number("threshold", threshold)
        self.steepness = float(steepness)
        self.selective = selective
        self.trainable_threshold = trainable_threshold

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        if len(input_shape) != 4:
            raise ValueError(f"SSC needs (batch, height, width, channels), got {input_shape}")
        if self.selective and self.trainable_threshold:
            start = keras.initializers.Constant(self.initial_threshold)
            self.threshold = self.add_weight(shape=(), initializer=start, name="threshold")

    def call(self, images: Tensor) -> Tensor:
        images = ops.cast(images, self.compute_dtype)
        if not self.selective:
            return self._edges(images)
        excess = ops.abs(self._edges(ops.sum(images, axis=-1, keepdims=True))) - self.threshold
        steepness = ops.cast(self.steepness / _softness.get(), self.compute_dtype)
        return images * ops.sigmoid(steepness * excess)

    def _edges(self, images: Tensor) -> Tensor:
        taps = np.tile(self._taps[:, :, None, None], (1, 1, images.shape[-1], 1))
        taps = ops.cast(taps, self.compute_dtype)
        return ops.depthwise_conv(images, taps, padding="same", data_format="channels_last")

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "kernel": self.kernel if isinstance(self.kernel, str) else self._taps.tolist(),
            "threshold": self.initial_threshold,
            "steepness": self.steepness,
            "selective": self.selective,
            "trainable_threshold": self.trainable_threshold,
        }
