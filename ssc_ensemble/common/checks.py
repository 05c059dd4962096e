"""Argument checks. Each returns the value in the one form that the library works with."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Bounds = tuple[float, float]
UNIT_RANGE: Bounds = (0.0, 1.0)


def check_bounds(bounds: ArrayLike) -> Bounds:
    pair = np.asarray(bounds, dtype=float)
    if pair.shape != (2,) or not np.isfinite(pair).all() or pair[0] >= pair[1]:
        raise ValueError(f"bounds must be a finite (low, high) with low < high, got {bounds!r}")
    return float(pair[0]), float(pair[1])


def check_images(x: ArrayLike, bounds: Bounds) -> Array:
    """A float32 batch whose pixels are finite and inside `bounds`."""
    images = np.asarray(x, dtype=np.float32)
    if images.ndim < 2:
        raise ValueError(f"x must be a batch of images, got shape {images.shape}")
    if images.size == 0:
        return images
    low, high = images.min(), images.max()
    if not np.isfinite([low, high]).all():
        raise ValueError("x contains NaN or infinite pixels")
    if low < np.float32(bounds[0]) or high > np.float32(bounds[1]):
        raise ValueError(
            f"x has pixels from {low:g} to {high:g}, outside bounds {bounds}; "
            "rescale x, or pass the model's input range as bounds"
        )
    return images


def check_labels(y: ArrayLike, count: int, classes: int | None = None, name: str = "y") -> Array:
    """Integer labels from a vector, a column or one-hot rows."""
    labels = np.asarray(y)
    if labels.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold class numbers, got dtype {labels.dtype}")
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2:
        if not (np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()):
            raise ValueError(f"{name} has shape {labels.shape}, but its rows are not one-hot")
        if classes is not None and labels.shape[1] != classes:
            raise ValueError(f"{name} is one-hot over {labels.shape[1]} classes, not {classes}")
        labels = labels.argmax(axis=1)
    if labels.shape != (count,):
        raise ValueError(
            f"{name} must have length {count}, one label for each image; got shape {np.shape(y)}"
        )
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == labels.round())).all():
        raise ValueError(f"{name} must hold whole class numbers, without NaN")
    labels = labels.astype(np.int64)
    if count and labels.min() < 0:
        raise ValueError(f"{name} has the label {labels.min()}, out of range: classes start at 0")
    if count and classes is not None and labels.max() >= classes:
        raise ValueError(f"{name} has the label {labels.max()}, out of range for {classes} classes")
    return labels


def check_targets(target: ArrayLike | None, count: int, classes: int) -> Array | None:
    """A target class for each image, from one for all or from labels. None stays None."""
    if target is None:
        return None
    targets = np.full(count, target) if np.ndim(target) == 0 else target
    return check_labels(targets, count, classes, "target")


def check_number(name: str, value: float, low: float = 0.0, high: float = np.inf) -> float:
    """A finite number in [low, high]."""
    if not isinstance(value, int | float | np.number):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not (np.isfinite(value) and low <= value <= high):
        allowed = "finite and not negative" if (low, high) == (0, np.inf) else f"in [{low}, {high}]"
        raise ValueError(f"{name} must be {allowed}, got {value}")
    return float(value)


def check_count(name: str, value: int, least: int = 1) -> int:
    if not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be a whole number, got {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    return int(value)


def check_norm(norm: float | str) -> float:
    """2 or infinity, from any usual spelling."""
    spelling = str(norm).lower().removeprefix("l").removesuffix(".0")
    if spelling not in ("2", "inf"):
        raise ValueError(f"norm must be 'inf' or 2, got {norm!r}")
    return float(spelling)
