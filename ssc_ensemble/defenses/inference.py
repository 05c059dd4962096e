"""Running an ensemble's forward pass on arrays of any length."""

from collections.abc import Callable, Sequence
from functools import cached_property

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from ..common.batches import map_batches
from ..common.checks import Array
from ..metrics import Verdict
from ..models.graph import Tensor, flatten
from ..models.interface import never_alone

Forward = Callable[[Tensor], dict[str, Tensor]]
_LARGEST_BATCH = 256


class Inference:
    """Verdicts from `forward`, which runs `models` on images of `shape`."""

    def __init__(
        self, forward: Forward, models: Sequence[keras.Model], shape: tuple[int, ...]
    ) -> None:
        self.forward, self.models, self.shape = forward, models, shape

    def __call__(self, images: Array) -> Verdict:
        if not len(images):
            return Verdict(np.zeros(0, np.int64), np.zeros(0, bool), np.zeros(0, np.float32))
        compiled = self._compiled

        def judge(batch: Array) -> tuple[Array, ...]:
            outputs = Verdict(**compiled(ops.convert_to_tensor(batch)))
            label, flagged, score = map(ops.convert_to_numpy, outputs)
            return label.astype(np.int64), flagged, score

        size = self._batch_size
        return Verdict(*map_batches(judge, images, batch_size=size, description="detect"))

    @cached_property
    def _batch_size(self) -> int:
        return min(flatten(model).batch_size(self.shape, _LARGEST_BATCH) for model in self.models)

    @cached_property
    def _compiled(self) -> Forward:
        if keras.backend.backend() != "tensorflow":
            return self.forward
        # One graph for every batch size, where `predict` would trace again and set up a pipeline.
        traced = tf.function(lambda batch: never_alone(self.forward, batch), autograph=False)
        return traced.get_concrete_function(tf.TensorSpec((None, *self.shape)))
