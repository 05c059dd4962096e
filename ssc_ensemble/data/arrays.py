"""Arrays as people save them: any usual scale, axis order and label form."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..common.checks import Array, Bounds, check_labels
from .sources import Example, Needs, Shape, Split, check_decoded_size

_CHANNEL_COUNTS = (1, 3, 4)
_SURELY_BYTES = 32  # floats that reach this far cannot be an overshoot of [0, 1]
_VALUES_AT_ONCE = 2**20


@dataclass(frozen=True)
class Rows:
    """An array that is read a few rows at a time, so that it is never copied whole."""

    shape: Shape
    dtype: np.dtype
    batches: Callable[[], Iterator[Array]]

    @classmethod
    def of(cls, x: ArrayLike) -> Self:
        array = np.asarray(x)
        return cls(array.shape, array.dtype, lambda: (array[s] for s in batch_spans(array.shape)))


def batch_spans(shape: Shape) -> Iterator[slice]:
    step = math.ceil(_VALUES_AT_ONCE / math.prod(shape[1:]))
    return (slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step))


def read_split(name: str, x: Rows, y: ArrayLike, needs: Needs) -> Split:
    if x.dtype.kind not in "biuf":
        raise ValueError(f"images must be numbers, got dtype {x.dtype}")
    if not math.prod(x.shape):
        raise ValueError("there are no images")
    axis, stored = _channel_axis(x.shape, needs)
    shape = _coloured(stored, needs)
    if not needs.fits(shape):
        raise ValueError(f"the images have shape {shape}, but the model takes {needs.shape}")
    labels = check_labels(y, x.shape[0])
    start, span = _scale(x, needs.bounds)

    def unit_scaled(batch: Array) -> Array:
        images = np.moveaxis(batch, axis, -1).reshape(-1, *stored).astype(np.float32, order="C")
        images -= start
        images /= span
        return np.broadcast_to(images.clip(0, 1, out=images), (len(images), *shape))

    def examples() -> Iterator[Example]:
        images = itertools.chain.from_iterable(map(unit_scaled, x.batches()))
        return zip(images, labels.tolist(), strict=True)

    return Split(name, len(labels), shape, examples)


def read_tf_dataset(dataset: Any) -> tuple[Array, Array]:
    """The images and labels of a `tf.data.Dataset` of pairs, batched or not."""
    import tensorflow as tf

    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ValueError("the tf.data.Dataset repeats without end; pass it before .repeat()")
    if isinstance(dataset.element_spec, dict) and {"image", "label"} <= set(dataset.element_spec):
        dataset = dataset.map(lambda example: (example["image"], example["label"]))
    spec = dataset.element_spec
    if not (isinstance(spec, tuple) and len(spec) == 2):
        raise ValueError("a tf.data.Dataset must yield (image, label) pairs")
    image, label = (part.shape.as_list() for part in spec)
    # Three axes are one image, unless they are a batch of grey images with no channel axis.
    single = len(image) < 3 or not label or (len(image) == 3 and image[-1] in _CHANNEL_COUNTS)
    images, labels, values = [], [], 0
    for x, y in dataset.as_numpy_iterator():
        values += x.size
        check_decoded_size(values, "tf.data.Dataset")
        images.append(x[None] if single else x)
        labels.append(np.asarray(y)[None] if single else y)
    if len({batch.shape[1:] for batch in images}) != 1:
        raise ValueError("the tf.data.Dataset must yield images, all of one size; resize them")
    return np.concatenate(images), np.concatenate(labels)


def _channel_axis(shape: Shape, needs: Needs) -> tuple[int, Shape]:
    """Which axis of a batch holds the channels, and one image's shape once they are last."""
    if len(shape) == 3:
        return -1, (*shape[1:], 1)
    if len(shape) != 4:
        raise ValueError(
            f"images must have 3 or 4 axes, (N, height, width[, channels]); got {shape}"
        )
    readings = [(-1, shape[1:]), (1, (*shape[2:], shape[1]))]
    usual = [reading for reading in readings if reading[1][-1] in _CHANNEL_COUNTS]
    fitting = [r for r in readings if needs.shape[-1] and needs.fits(r[1])] or usual
    if len(fitting) != 1:
        raise ValueError(f"it is ambiguous which axis of {shape} holds the channels")
    return fitting[0]


def _coloured(shape: Shape, needs: Needs) -> Shape:
    return (*shape[:2], 3) if (shape[-1], needs.shape[-1]) == (1, 3) else shape


def _scale(x: Rows, bounds: Bounds) -> tuple[float, float]:
    """The value of black, and how far above it white is."""
    extremes = np.array([(batch.min(), batch.max()) for batch in x.batches()], float)
    low, high, whole = extremes.min(), extremes.max(), x.dtype.kind in "iu"
    if not np.isfinite([low, high]).all():
        raise ValueError("the images contain NaN or infinite pixels")
    if whole and (low, high) == (0, 1):
        raise ValueError(
            "the pixels are integers that reach only 1, so it is ambiguous whether 1 is white; "
            "save them as floats in 0-1, or as 0-255"
        )
    if low >= 0 and high <= 1 + 1e-6 and not whole:
        return 0.0, 1.0
    if low >= 0 and high <= 255 + 1e-4 and (whole or high >= _SURELY_BYTES):
        return 0.0, 255.0
    if bounds[0] <= low and high <= bounds[1]:
        return bounds[0], bounds[1] - bounds[0]
    raise ValueError(
        f"the pixels run from {low:g} to {high:g}, so their scale is ambiguous; "
        "save them in 0-1 or 0-255"
    )
