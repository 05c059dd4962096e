"""The form that every source is brought into."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from ..common.checks import UNIT_RANGE, Array, Bounds

Split = tuple[Array, Array]
Shape = tuple[int, ...]
HELD_OUT_SHARE = 0.2
MAX_DECODED_BYTES = 4 * 2**30


@dataclass(frozen=True, eq=False)
class Dataset:
    """Float32 NHWC images in [0, 1] and integer labels, ordered by their content and a seed.

    `held_out` is true if the source had no test split, so that one was taken from its images.
    """

    x_train: Array = field(repr=False)
    y_train: Array = field(repr=False)
    x_test: Array = field(repr=False)
    y_test: Array = field(repr=False)
    name: str = "arrays"
    source: str = "arrays"
    class_names: tuple[str, ...] | None = None
    held_out: bool = False

    @property
    def classes(self) -> int:
        if self.class_names:
            return len(self.class_names)
        return int(max(self.y_train.max(initial=0), self.y_test.max(initial=0))) + 1

    @property
    def image_shape(self) -> Shape:
        return self.x_test.shape[1:]

    @cached_property
    def fingerprint(self) -> str:
        """SHA-256 of the images and labels: equal for equal data, whatever the source."""
        digest = hashlib.sha256()
        for array in (self.x_train, self.y_train, self.x_test, self.y_test):
            digest.update(str(array.shape).encode())
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def subset(self, train: int | None = None, test: int | None = None) -> Self:
        """The first images of each split. The order is random, so they are a random sample."""
        return replace(
            self,
            x_train=self.x_train[:train],
            y_train=self.y_train[:train],
            x_test=self.x_test[:test],
            y_test=self.y_test[:test],
        )


def to_bounds(images: Array, bounds: Bounds) -> Array:
    """Images in [0, 1], stretched to a model's input range."""
    if bounds == UNIT_RANGE:
        return images
    stretched = images * (bounds[1] - bounds[0])
    stretched += bounds[0]
    return stretched.clip(*bounds, out=stretched)


def check_decoded_size(values: int, source: object) -> None:
    if 4 * values > MAX_DECODED_BYTES:
        raise ValueError(
            f"{source}: the images would take {4 * values / 2**30:.1f} GiB once decoded, and the "
            f"limit is {MAX_DECODED_BYTES // 2**30} GiB; use fewer or smaller images"
        )


def assemble(
    train: Split | None,
    test: Split | None,
    name: str,
    source: str,
    class_names: Sequence[str] | None,
    seed: int,
) -> Dataset:
    """Order the splits, and hold out a stratified test split if there is none."""
    if train is None:
        assert test is not None
        train = test[0][:0], test[1][:0]
    held_out = test is None
    train_order = _content_order(*train, seed)
    if test is None:
        test, chosen = train, stratified_share(train[1][train_order], HELD_OUT_SHARE)
        train_order, test_order = train_order[~chosen], train_order[chosen]
    else:
        test_order = _content_order(*test, seed)
    if not len(test_order):
        raise ValueError(f"{source}: there are too few images to test on")
    if train[0].shape[1:] != test[0].shape[1:]:
        raise ValueError(
            f"{source}: training images have shape {train[0].shape[1:]}, "
            f"but test images {test[0].shape[1:]}"
        )
    x_train, y_train = (array[train_order] for array in train)
    x_test, y_test = (array[test_order] for array in test)
    names = None if class_names is None else tuple(class_names)
    return Dataset(x_train, y_train, x_test, y_test, name, source, names, held_out)


def stratified_share(labels: Array, share: float) -> Array:
    """A mask of the first `share` of each class. It never takes a class's last image."""
    chosen = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        (members,) = (labels == label).nonzero()
        chosen[members[: min(math.ceil(share * len(members)), len(members) - 1)]] = True
    return chosen


def _content_order(images: Array, labels: Array, seed: int) -> Array:
    keys = [
        hashlib.sha256(
            f"{seed} {label} ".encode() + np.rint(255 * image).astype("u1").tobytes()
        ).digest()
        for image, label in zip(images, labels, strict=True)
    ]
    return np.argsort(np.array(keys, "S32"), kind="stable")
