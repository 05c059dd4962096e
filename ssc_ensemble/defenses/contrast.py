"""Training a detector without its classifier's significant neurons."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike

from ..common.checks import Array
from ..models.graph import flatten

NOTHING_TO_CONTRAST = (
    "the kernels of the last Dense layers are frozen, quantized or under LoRA, so contrast has no "
    "weights to hold at zero; use a shuffle detector for this model"
)


class ContrastSignificantFeatures(keras.callbacks.Callback):
    """Holds the masked neurons' weights at zero throughout `fit`.

    A frozen kernel, such as a pretrained backbone's or one under LoRA, is left as it is.

    Args:
        masks: from `significant_weights`: one boolean vector for each of the model's last Dense
            layers, true for the rows of its kernel that stay zero.
    """

    def __init__(self, masks: Sequence[ArrayLike]) -> None:
        super().__init__()
        self.masks = [np.asarray(mask, dtype=bool) for mask in masks]
        if not self.masks or any(mask.ndim != 1 for mask in self.masks):
            raise ValueError("masks must be the list of vectors that significant_weights returns")

    def on_train_begin(self, logs: Any = None) -> None:
        dense = flatten(self.model).steps_of(keras.layers.Dense)[-len(self.masks) :]
        have, need = [step.input_shape[-1] for step in dense], [len(mask) for mask in self.masks]
        if have != need:
            raise ValueError(
                f"the masks are for Dense layers with {need} inputs, but this model's have {have}; "
                "the detector needs the classifier's architecture, starting with a keras.Input"
            )
        self._held = [
            (step.layer.kernel, mask)
            for step, mask in zip(dense, self.masks, strict=True)
            if kernel_trains(step.layer, self.model)
        ]
        if not self._held:
            raise ValueError(NOTHING_TO_CONTRAST)
        self._zero()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._zero()

    def on_train_end(self, logs: Any = None) -> None:
        self._zero()

    def _zero(self) -> None:
        for kernel, mask in self._held:
            kernel.assign(np.where(mask[:, None], 0, kernel.numpy()))


def kernel_trains(dense: keras.layers.Dense, model: keras.Model) -> bool:
    """Under LoRA or quantization, `kernel` is computed from weights that are frozen."""
    return any(weight is dense.kernel for weight in model.trainable_weights)


def random_masks(masks: Sequence[ArrayLike], seed: int = 0) -> list[Array]:
    """The control: masks that silence as many neurons in each layer, chosen at random.

    Args:
        masks: from `significant_weights`.
        seed: for the choice.
    """
    random = np.random.default_rng(seed)
    return [random.permutation(mask) for mask in masks]
