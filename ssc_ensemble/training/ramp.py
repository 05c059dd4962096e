"""An input ramp for images that are nearly all ink and paper, such as digits.

    ramp(x) = dark + (light - dark) * clip((x - start) / (end - start), 0, 1)

No attack moves a pixel that lies more than eps outside [start, end].
"""

from dataclasses import astuple, dataclass
from typing import Self

import keras
import numpy as np
import tensorflow as tf

from ..common.checks import Array, Bounds
from ..data.dataset import to_bounds
from ..models.graph import Tensor

_SAMPLE_VALUES = 2**22
_NEAR_LEVEL = 0.1  # of the distance between the two levels
_TWO_LEVEL_SHARE = 0.8  # of the pixels lie that near to one: 0.91 in MNIST, 0.17 in CIFAR-10
_SHARE_BEYOND = 0.01  # of a level's pixels may lie over eps outside the two
_FLAT_BUDGETS = 1.5  # each flat end reaches this many eps past its level,
_WIDEST_FLAT = 0.45  # but leaves a tenth of the distance between them for the slope


@dataclass(frozen=True)
class Ramp:
    """The two grey levels, and where the slope between them starts and ends."""

    dark: float
    light: float
    start: float
    end: float

    @classmethod
    def from_histogram(cls, images: Array, eps: float) -> Self | None:
        """The ramp for an L-infinity budget, or None if the pixels do not gather at two levels."""
        pixels = images[: max(1, _SAMPLE_VALUES // images[0].size)].ravel()
        is_light = pixels > (pixels.min() + pixels.max()) / 2
        if not is_light.any():
            return None
        dark, light = (float(np.median(pixels[side])) for side in (~is_light, is_light))
        distance = np.abs(pixels - np.where(is_light, light, dark))
        two_level = np.mean(distance < _NEAR_LEVEL * (light - dark)) >= _TWO_LEVEL_SHARE
        # A sparse object on black passes that test too, but the ramp would erase its shading.
        beyond = (pixels < dark - eps) | (pixels > light + eps)
        at_the_ends = max(beyond[is_light].mean(), beyond[~is_light].mean()) < _SHARE_BEYOND
        flat = min(_FLAT_BUDGETS * eps, _WIDEST_FLAT * (light - dark))
        if two_level and at_the_ends and eps < flat:
            return cls(dark, light, dark + flat, light - flat)
        return None

    def within(self, bounds: Bounds) -> Self:
        """This ramp for pixels in [0, 1], stretched to another range."""
        return type(self)(*to_bounds(np.array(astuple(self)), bounds).tolist())

    def __call__(self, x: Tensor) -> Tensor:
        height = tf.clip_by_value((x - self.start) / (self.end - self.start), 0, 1)
        return self.dark + (self.light - self.dark) * height

    def layers(self) -> list[keras.Layer]:
        """The same function as built-in layers, which any Keras opens."""
        slope = 1 / (self.end - self.start)
        return [
            keras.layers.Rescaling(slope, -slope * self.start),
            keras.layers.ReLU(max_value=1.0),
            keras.layers.Rescaling(self.light - self.dark, self.dark),
        ]
