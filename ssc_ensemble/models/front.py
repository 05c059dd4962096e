"""What a model's first layers say about the images that it expects."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from ..common.checks import Array
from .graph import Step, all_layers, flatten
from .interface import declared_shape

_SURELY_BYTES = 30  # no front for pixels in [0, 1] subtracts or divides by as much


def takes_bytes(model: keras.Model, shape: tuple[int, ...]) -> bool:
    """Whether the model begins by scaling or centring pixels that run from 0 to 255."""
    values = ops.stack([ops.full(shape, level, "float32") for level in (0, 1, 255)])
    for step in _front(model):
        values = step.run(values)
        black, one, white = ops.convert_to_numpy(ops.cast(values, "float32")).reshape(3, -1)
        gain = np.abs(white - black).max() / 255
        is_linear = gain > 0 and np.isclose(np.abs(one - black).max(), gain, rtol=0.5, atol=0)
        if is_linear and max(1, np.abs(black).max()) > _SURELY_BYTES * gain:
            return True
    return False


def own_size(model: keras.Model) -> tuple[int, int] | None:
    """The height and width to which the model resizes any image, if it does."""
    layer = _resizing(model)
    return layer and (layer.height, layer.width)


def shape_to_read(model: keras.Model) -> tuple[Any, ...]:
    """The model's input shape, or where that is open, the size that it resizes images to."""
    declared = declared_shape(model) or (None, None, None)
    size = own_size(model) if None in declared[:2] else None
    return (*(size or declared[:2]), declared[2])


def own_resize(model: keras.Model, shape: Any) -> Callable[[Array], Array] | None:
    """The model's way to bring one image to `shape`, which may crop where ours would stretch."""
    if not shape or own_size(model) != tuple(shape[:2]):
        return None
    return partial(_resize, _resizing(model))


def _resize(layer: keras.Layer, pixels: Array) -> Array:
    return ops.convert_to_numpy(ops.cast(layer(np.asarray(pixels, np.float32)), "float32"))


def _resizing(model: keras.Model) -> Any:
    outer = (step.layer for step in _front(model) if isinstance(step.layer, keras.Layer))
    layers = (inner for layer in outer for inner in all_layers(layer))
    return next((layer for layer in layers if isinstance(layer, keras.layers.Resizing)), None)


def _front(model: keras.Model) -> list[Step]:
    """The chain of steps that the pixels pass before anything that was learned."""
    chain: list[Step] = []
    for step in flatten(model).steps:
        follows = step.reads == (chain[-1].writes if chain else (0,)) and len(step.writes) == 1
        is_normalization = isinstance(step.layer, keras.layers.Normalization)
        learned = getattr(step.layer, "weights", None) and not is_normalization
        if learned or not follows or len(step.output_shape) < 2:
            break
        chain.append(step)
    return chain
