"""Preprocessing inside the model, so that attacks and their budgets stay in pixel space."""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from ..common.checks import Array
from ..common.wording import for_reader
from .interface import input_shape, only_output
from .joining import as_predicted, built_shape

_LAYER_NAME = "ssc_preprocessing"


@dataclass(frozen=True)
class Preprocessing:
    """(pixels - mean) / std, for RGB pixels in [0, 1]. Then, if `bgr`, the channels reversed."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False

    @property
    def needs_colour(self) -> bool:
        return self.bgr or len(self.mean) > 1 or len(self.std) > 1

    def __call__(self, pixels: Array) -> Array:
        scaled = ((pixels - np.array(self.mean)) / np.array(self.std)).astype(np.float32)
        return scaled[..., ::-1] if self.bgr else scaled


# Keras's three, as in `keras.applications.imagenet_utils.preprocess_input`, and a bare swap.
MODES = {
    "tf": Preprocessing((0.5,), (0.5,)),
    "torch": Preprocessing((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "caffe": Preprocessing((123.68 / 255, 116.779 / 255, 103.939 / 255), (1 / 255,), bgr=True),
    "bgr": Preprocessing(bgr=True),
}


def with_preprocessing(
    model: keras.Model,
    mode: str | None = None,
    *,
    mean: ArrayLike | None = None,
    std: ArrayLike | None = None,
) -> keras.Model:
    """A model that takes RGB pixels in [0, 1], and prepares them as `model` expects.

    It shares `model`'s weights and adds only built-in layers, so it opens in safe mode.

    Args:
        model: a Keras classifier.
        mode: "caffe", "torch" or "tf", as in `keras.applications`; or "bgr", which reverses the
            channels after any `mean` and `std`.
        mean: subtracted from pixels in [0, 1]: one number, or one for each channel.
        std: divides the result: one number, or one for each channel.
    """
    model = as_predicted(model)
    if without_preprocessing(model) is not model:
        raise ValueError("the model holds its preprocessing already, and takes pixels in 0 to 1")
    shape = input_shape(model) or built_shape(model) or (None, None, 3)
    channels = shape[-1] if len(shape) == 3 else 1
    steps = _chosen(mode, mean, std, channels or 3)
    if steps.needs_colour and channels == 1:
        raise ValueError(f"the {mode} preprocessing needs three channels, but the model takes one")

    scale = 1 / np.array(steps.std)
    offset = -np.array(steps.mean) * scale
    rescale = keras.layers.Rescaling(
        scale.squeeze().tolist(), offset.squeeze().tolist(), dtype="float32", name=_LAYER_NAME
    )
    pixels = keras.Input(shape)
    prepared = ops.flip(rescale(pixels), axis=-1) if steps.bgr else rescale(pixels)
    return keras.Model(pixels, only_output(model(prepared)))


def without_preprocessing(model: keras.Model) -> keras.Model:
    """The model inside `with_preprocessing`'s result. Any other comes back as it is."""
    is_wrapped = len(model.layers) == 3 and model.layers[1].name == _LAYER_NAME
    return model.layers[-1] if is_wrapped else model


def _chosen(mode: str | None, mean: Any, std: Any, channels: int) -> Preprocessing:
    if mode is not None and not (isinstance(mode, str) and mode in MODES):
        raise ValueError(f"the preprocessing must be one of {', '.join(MODES)}; got {mode!r}")
    if mean is None and std is None:
        if mode is None:
            raise ValueError(f"name a mode ({', '.join(MODES)}), or give mean and std")
        return MODES[mode]
    if mode not in (None, "bgr"):
        raise ValueError(f"{mode} has a mean and std of its own; give either the mode or those")
    means = _per_channel("mean", 0 if mean is None else mean, channels)
    stds = _per_channel("std", 1 if std is None else std, channels)
    if min(stds) <= 0:
        raise ValueError(f"std must be above 0, got {std}")
    if max(means) > 1 or max(stds) > 16:
        meant = [",".join(f"{value / 255:.4g}" for value in values) for values in (means, stds)]
        remedy = for_reader(
            python=f"mean=[{meant[0]}], std=[{meant[1]}]",
            command=f"--mean {meant[0]} --std {meant[1]}",
        )
        raise ValueError(
            f"mean and std are for pixels in 0 to 1; if yours are for 0 to 255, use {remedy}"
        )
    return Preprocessing(means, stds, bgr=mode == "bgr")


def _per_channel(name: str, given: Any, channels: int) -> tuple[float, ...]:
    values = np.ravel(given)
    if values.dtype.kind not in "iuf":
        raise TypeError(f"{name} must be a number or a list of numbers, got {given!r}")
    if len(values) not in (1, channels) or not np.isfinite(values).all():
        raise ValueError(
            f"{name} must be one finite number, or one for each of the model's {channels} "
            f"channels; got {given}"
        )
    return tuple(values.astype(float).tolist())
