"""The forms that every source is brought into."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from ..common.checks import UNIT_RANGE, Array, Bounds
from .reading import Reading
from .sources import Shape


@dataclass(frozen=True, eq=False)
class Dataset:
    """Float32 NHWC images in [0, 1] and integer labels, ordered by their content and a seed.

    Attributes:
        x_train, y_train: the images to train on, and their labels.
        x_test, y_test: those to test on.
        name: the name or path that was loaded.
        source: the kind of place that it came from.
        class_names: a name for each label, if the source has them.
        held_out: true if the source had no test split, so that one was taken from its images.
        reading: what was read from the source, and what was left out.
    """

    x_train: Array = field(repr=False)
    y_train: Array = field(repr=False)
    x_test: Array = field(repr=False)
    y_test: Array = field(repr=False)
    name: str = "arrays"
    source: str = "arrays"
    class_names: tuple[str, ...] | None = None
    held_out: bool = False
    reading: Reading | None = field(default=None, repr=False)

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


@dataclass(frozen=True, eq=False)
class AuditImages:
    """Images to test a model on, as in a Dataset. `y` is None if they have no labels."""

    x: Array = field(repr=False)
    y: Array | None = field(repr=False)
    name: str
    class_names: tuple[str, ...] | None
    reading: Reading = field(repr=False)


def to_bounds(images: Array, bounds: Bounds) -> Array:
    """Images in [0, 1], stretched to a model's input range."""
    if bounds == UNIT_RANGE:
        return images
    stretched = images * (bounds[1] - bounds[0])
    stretched += bounds[0]
    return stretched.clip(*bounds, out=stretched)
