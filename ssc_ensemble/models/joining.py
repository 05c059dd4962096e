"""The function that a user runs is `predict`, and the one that attacks follow is the call."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from typing import Any

import keras
import numpy as np
from keras import ops
from scipy.special import expit, softmax

from ..common.checks import Array
from .interface import inference_only, input_shape, only_output

_PREDICTING_METHODS = ("predict", "predict_step", "make_predict_function")
_PROBE_SIDE = 64  # where the model takes any size
_TOLERANCE = 0.01


def as_predicted(model: keras.Model, shape: tuple[int, ...] | None = None) -> keras.Model:
    """A model whose call computes what `model.predict` does. An ordinary one is returned itself.

    A KerasHub classifier applies its `preprocessor` only in `predict`, so the two are joined.
    `shape` is one image's, for a model that leaves it open.
    """
    declared = input_shape(model)
    # Keras's own `predict` is the call, a batch at a time, so it needs no comparison.
    if not overridden(model, keras.Model, _PREDICTING_METHODS):
        return _without_dicts(model)
    preprocessor = getattr(model, "preprocessor", None)
    taken = _shape_to_predict(declared or built_shape(model), preprocessor, shape)
    noise = np.random.default_rng(0).random((4, *(size or _PROBE_SIDE for size in taken)), "f4")
    noise[2:] *= 255
    # An override may not take `verbose`, so its progress bar is caught.
    with inference_only(model), redirect_stdout(io.StringIO()):
        predicted = model.predict(noise)
    if callable(preprocessor):
        # A preprocessor that leaves Keras's graph cannot be joined, and fails in its own way.
        with suppress(Exception):
            images = keras.Input(taken)
            joined = keras.Model(images, only_output(model(preprocessor(images))))
            if _computes(joined, noise, predicted):
                return joined
    with suppress(ValueError):  # the bare call may take another shape
        if _computes(model, noise, predicted):
            return _without_dicts(model)
    raise ValueError(
        "the model's `predict` computes something other than its call, so an attack would not "
        "measure what you run; move the extra steps of `predict` into the model, as layers"
    )


def built_shape(model: keras.Model) -> tuple[int | None, ...] | None:
    """One input's shape in a subclassed model's first call."""
    shape = (model.get_build_config() or {}).get("input_shape")
    return tuple(shape[1:]) if shape else None


def overridden(model: keras.Model, base: type, methods: Sequence[str]) -> list[str]:
    """Those of `base`'s methods that the model replaces, in its class or on itself."""
    return [
        name
        for name in methods
        if getattr(getattr(model, name), "__func__", None) is not getattr(base, name)
    ]


def _shape_to_predict(
    declared: tuple[int | None, ...] | None, preprocessor: Any, given: tuple[int, ...] | None
) -> tuple[int | None, ...]:
    declared = declared or given or (None, None, 3)
    if given and len(given) == len(declared):
        return tuple(given)
    size = getattr(preprocessor, "image_size", None)
    return (*size, declared[-1]) if isinstance(size, tuple | list) else declared


def _without_dicts(model: keras.Model) -> keras.Model:
    is_graph = isinstance(model, keras.Function)
    if is_graph and any(isinstance(end, dict) for end in (model.input, model.output)):
        return keras.Model(model.inputs[0], model.outputs[0])
    return model


def _computes(model: keras.Model, images: Array, predicted: Any) -> bool:
    """Whether `predicted` is the model's output, or the probabilities drawn from it."""
    outputs = only_output(model(ops.convert_to_tensor(images), training=False))
    scores = ops.convert_to_numpy(ops.cast(outputs, "float32"))
    expected = np.asarray(only_output(predicted), np.float32)
    if expected.shape != scores.shape:
        return False
    if expected.min() < 0 or expected.max() > 1:
        return bool(np.abs(scores - expected).max() <= _TOLERANCE * np.abs(expected).max())
    # Probabilities near 0 differ only in their logarithms.
    return any(
        np.allclose(np.log(form.clip(1e-30)), np.log(expected.clip(1e-30)), _TOLERANCE, _TOLERANCE)
        for form in (scores, softmax(scores, axis=-1), expit(scores))
    )
