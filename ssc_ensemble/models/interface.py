"""What goes into a classifier and what comes out: input shape, classes, logits."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from ..common.checks import Array, Bounds
from .graph import Tensor, all_layers

_SMALLEST_PROBABILITY = 1e-37
_KERAS_2_MODULES = ("tf_keras.", "tensorflow.python.keras.")


@dataclass(frozen=True)
class Head:
    """How a model's output encodes its answer."""

    units: int
    probabilities: bool

    @property
    def classes(self) -> int:
        return max(self.units, 2)

    def logits(self, outputs: Tensor) -> Tensor:
        """One logit per class, up to a shift. A single unit stands for class 1 against class 0."""
        outputs = ops.reshape(ops.cast(only_output(outputs), "float32"), (-1, self.units))
        if self.units == 1:
            first = 1 - outputs if self.probabilities else ops.zeros_like(outputs)
            outputs = ops.concatenate([first, outputs], axis=1)
        return ops.log(outputs + _SMALLEST_PROBABILITY) if self.probabilities else outputs


def only_output(outputs: Any) -> Tensor:
    """A model's scores, out of any dict or list that holds nothing else."""
    scores, *others = keras.tree.flatten(outputs)
    if others:
        raise TypeError(
            "the model must return one array of class scores; "
            "for an Ensemble, use `ensemble.classifier` or call `audit`"
        )
    return scores


def input_shape(model: keras.Model) -> tuple[int | None, ...] | None:
    """The shape of one input, or None for a model that does not declare it."""
    if any(kind.__module__.startswith(_KERAS_2_MODULES) for kind in type(model).__mro__):
        raise TypeError(
            "this is a Keras 2 (tf_keras) model, and Keras 3 is needed; convert it with "
            "model.save('model.h5') and then keras.saving.load_model('model.h5')"
        )
    if not isinstance(model, keras.Model):
        raise TypeError(f"expected a Keras model, got {type(model).__name__}")
    inputs = getattr(model, "inputs", None)
    if not inputs:
        return getattr(model, "image_shape", None)
    if len(inputs) != 1 or len(model.outputs) != 1:
        raise ValueError(
            f"the model has {len(inputs)} inputs and {len(model.outputs)} outputs; "
            "a classifier needs one image input and one output of class scores"
        )
    return tuple(inputs[0].shape[1:])


def image_shape(model: keras.Model) -> tuple[int, ...] | None:
    """The (height, width, channels) that a model takes, or None if it takes any size."""
    shape: Any = input_shape(model)
    return None if shape is None or None in shape else declared_shape(model)


def declared_shape(model: keras.Model) -> Any:
    """(height, width, channels) with None for each open size, or None if nothing is declared."""
    shape = input_shape(model)
    if shape is None:
        return None
    shape = (*shape, 1) if len(shape) == 2 else shape
    if len(shape) != 3 or (shape[-1] or 0) > 4:
        raise ValueError(f"the model takes shape {shape}, which is not a channels-last image")
    return shape


def shaped_for(model: keras.Model, images: Array) -> Array:
    """`images` with a channel axis added or dropped, if that is all that the model needs."""
    expected = input_shape(model)
    if expected is None:
        return images
    given = images.shape[1:]
    for shape in (given, (*given, 1), given[:-1] if given[-1] == 1 else given):
        if len(shape) == len(expected) and all(
            size in (None, actual) for size, actual in zip(expected, shape, strict=True)
        ):
            return images.reshape(len(images), *shape)
    raise ValueError(f"the model takes a batch of shape {(None, *expected)}, got {images.shape}")


def never_alone(function: Callable[[Tensor], Any], images: Tensor) -> Any:
    """`function(images)`, with a blank image beside a single one.

    On AVX2, oneDNN has no fast convolution for a batch of one, and takes 400 times as long.
    """
    count = tf.shape(images)[0]
    blanks = [[0, tf.nn.relu(2 - count)], *[[0, 0]] * (len(images.shape) - 1)]
    return keras.tree.map_structure(lambda rows: rows[:count], function(tf.pad(images, blanks)))


def probe_images(shape: tuple[int, ...], bounds: Bounds) -> Array:
    """Two fixed noise images inside the range, then two far outside it."""
    noise = np.random.default_rng(0).uniform(*bounds, size=(2, *shape))
    return np.concatenate(
        [noise, 30 * (noise[:1] - noise[1:]), 30 * (noise[1:] - noise[:1])]
    ).astype(np.float32)


@contextmanager
def inference_only(model: keras.Model) -> Iterator[None]:
    """Refuse a model whose batch normalization trains inside this block, and undo the change."""
    norms = [
        each for each in all_layers(model) if isinstance(each, keras.layers.BatchNormalization)
    ]
    before = [(norm, norm.get_weights()) for norm in norms if norm.built]
    yield
    changed = [
        (norm, weights)
        for norm, weights in before
        if not all(map(partial(np.array_equal, equal_nan=True), weights, norm.get_weights()))
    ]
    for norm, weights in changed:
        norm.set_weights(weights)
    if changed:
        raise ValueError(
            f"the layer {changed[0][0].name!r} trains during inference, so an attack would "
            "overwrite its statistics. Keras can pass one layer's `training=True` on to the layers "
            "after it; set `trainable = False` on the BatchNormalization layers or, if they are "
            "meant to use each batch's statistics, `momentum = 1.0`"
        )


def read_head(outputs: Tensor) -> Head:
    """Tell probabilities from logits, given a model's outputs on `probe_images`.

    The images outside the range push a lone logit out of [0, 1], which a sigmoid never leaves.
    """
    values = ops.convert_to_numpy(ops.cast(only_output(outputs), "float32"))
    if values.ndim > 2 and values[0].size != values.shape[-1]:
        raise ValueError(f"the model returns shape {values.shape[1:]}, not one score per class")
    values = values.reshape(len(values), -1)
    if not np.isfinite(values[:2]).all():
        raise ValueError("the model returns NaN or infinite scores; check its weights")
    values = values[np.isfinite(values).all(axis=1)]
    units = values.shape[1]
    sums_to_one = units == 1 or np.allclose(values.sum(axis=1), 1, atol=0.02)
    return Head(units, bool(sums_to_one and values.min() >= 0 and values.max() <= 1))


def head_of(model: keras.Model, shape: tuple[int, ...], bounds: Bounds) -> Head:
    images = ops.convert_to_tensor(shaped_for(model, probe_images(shape, bounds)))
    with inference_only(model):
        outputs = model(images, training=False)
    return read_head(outputs)
