"""Arrays as people save them: any usual scale, axis order and label form."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..common.checks import Array, Bounds, check_labels
from .dataset import Shape, Split, check_decoded_size

_CHANNEL_COUNTS = (1, 3, 4)
_SURELY_BYTES = 32  # floats that reach this far cannot be an overshoot of [0, 1]
_KEYS = {
    "train": [
        ("x_train", "y_train"),
        ("train_images", "train_labels"),
        ("x", "y"),
        ("images", "labels"),
    ],
    "test": [("x_test", "y_test"), ("test_images", "test_labels")],
}


def read_split(x: ArrayLike, y: ArrayLike, shape: Shape | None, bounds: Bounds) -> Split:
    images = np.asarray(x)
    if images.dtype.kind not in "biuf":
        raise ValueError(f"images must be numbers, got dtype {images.dtype}")
    if not images.size:
        raise ValueError("there are no images")
    check_decoded_size(images.size, "x")
    images = _unit_scale(_channels_last(images, shape), bounds)
    if shape and images.shape[-1] == 1 and shape[-1] == 3:
        images = images.repeat(3, axis=-1)
    if shape and images.shape[1:] != shape:
        raise ValueError(f"the images have shape {images.shape[1:]}, but the model takes {shape}")
    return images, check_labels(y, len(images))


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


def read_npz(
    path: Path, shape: Shape | None, bounds: Bounds
) -> tuple[Split | None, Split | None, list[str] | None]:
    """The training split, the test split and the class names that the file holds."""
    try:
        with zipfile.ZipFile(path) as archive:
            return _read_archive(archive, shape, bounds)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(
            f"{path}: the file is truncated, corrupt or not an .npz ({error})"
        ) from error
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from error


def _read_archive(
    archive: zipfile.ZipFile, shape: Shape | None, bounds: Bounds
) -> tuple[Split | None, Split | None, list[str] | None]:
    entries = {name.lower().removesuffix(".npy"): name for name in archive.namelist()}
    if len(entries) != len(archive.namelist()):
        raise ValueError("two keys differ only in letter case; keep one of them")
    found = {}
    for split, spellings in _KEYS.items():
        present = [pair for pair in spellings if entries.keys() & set(pair)]
        if len(present) > 1:
            raise ValueError(f"both {present[0]} and {present[1]} could be the {split} split")
        if present and (missing := set(present[0]) - entries.keys()):
            raise ValueError(f"the key {missing.pop()} is missing")
        if present:
            found[split] = present[0]
    if not found:
        raise ValueError(
            f"expected the keys x_train, y_train, x_test, y_test or x, y; found {sorted(entries)}"
        )
    used = [key for key in (*sum(found.values(), ()), "class_names") if key in entries]
    check_decoded_size(
        sum(_declared_size(archive, entries[key]) for key in used), "its header says"
    )

    def read(key: str) -> Array:
        with archive.open(entries[key]) as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    splits = {split: read_split(read(x), read(y), shape, bounds) for split, (x, y) in found.items()}
    names = read("class_names").astype(str).tolist() if "class_names" in entries else None
    return splits.get("train"), splits.get("test"), names


def _declared_size(archive: zipfile.ZipFile, name: str) -> int:
    """An array's size in float32 values, from its header alone."""
    with archive.open(name) as file:
        old = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, _, dtype = read(file)
    if dtype.hasobject:
        raise ValueError(f"{name} holds pickled Python objects, which are never loaded")
    return math.prod(shape) * (1 if dtype.kind in "biuf" else dtype.itemsize)


def _channels_last(images: Array, shape: Shape | None) -> Array:
    if images.ndim == 3:
        return images[..., None]
    if images.ndim != 4:
        raise ValueError(
            f"images must have 3 or 4 axes, (N, height, width[, channels]); got {images.shape}"
        )
    readings = [images, np.moveaxis(images, 1, -1)]
    fitting = [reading for reading in readings if reading.shape[1:] == shape]
    fitting = fitting or [reading for reading in readings if reading.shape[-1] in _CHANNEL_COUNTS]
    if len(fitting) != 1:
        raise ValueError(f"it is ambiguous which axis of {images.shape} holds the channels")
    return fitting[0]


def _unit_scale(images: Array, bounds: Bounds) -> Array:
    low, high = float(images.min()), float(images.max())
    whole = images.dtype.kind in "iu"
    if not np.isfinite([low, high]).all():
        raise ValueError("the images contain NaN or infinite pixels")
    if whole and (low, high) == (0, 1):
        raise ValueError(
            "the pixels are integers that reach only 1, so it is ambiguous whether 1 is white; "
            "save them as floats in 0-1, or as 0-255"
        )
    if low >= 0 and high <= 1 + 1e-6 and not whole:
        start, span = 0.0, 1.0
    elif low >= 0 and high <= 255 + 1e-4 and (whole or high >= _SURELY_BYTES):
        start, span = 0.0, 255.0
    elif bounds[0] <= low and high <= bounds[1]:
        start, span = bounds[0], bounds[1] - bounds[0]
    else:
        raise ValueError(
            f"the pixels run from {low:g} to {high:g}, so their scale is ambiguous; "
            "save them in 0-1 or 0-255"
        )
    scaled = images.astype(np.float32, order="C")
    scaled -= start
    scaled /= span
    return scaled.clip(0, 1, out=scaled)
