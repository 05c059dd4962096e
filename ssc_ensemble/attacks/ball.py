"""The set of images that an attacker may choose from."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..common.checks import Array, Bounds, check_bounds, check_norm, check_number


@dataclass(frozen=True)
class Ball:
    """Images within `eps` of the original, in the L2 or L-infinity norm, and inside `bounds`."""

    eps: float
    norm: float
    bounds: Bounds

    @classmethod
    def checked(cls, eps: float, norm: float | str, bounds: Bounds) -> Self:
        return cls(check_number("eps", eps), check_norm(norm), check_bounds(bounds))

    def project(self, x: Array, x_adv: Array) -> Array:
        change = np.clip(x_adv, *self.bounds) - x
        if self.norm == 2:
            change *= np.minimum(1, self.eps / lengths(change))
        else:
            np.clip(change, -self.eps, self.eps, out=change)
        return np.clip(x + change, *self.bounds)

    def steepest(self, x_adv: Array, gradient: Array) -> Array:
        """The unit step that gains most along `gradient`."""
        if self.norm != 2:
            return np.sign(gradient)
        # Pushing on a pixel that already rests on a bound would waste the step's length.
        blocked = np.where(gradient > 0, x_adv >= self.bounds[1], x_adv <= self.bounds[0])
        free = np.where(blocked, 0, gradient)
        return free / lengths(free)

    def sample(self, x: Array, random: np.random.Generator) -> Array:
        """A uniform draw from the ball, clipped to the bounds."""
        if self.norm == 2:
            noise = random.standard_normal(x.shape, np.float32)
            radius = random.random(len(x), np.float32) ** (1 / math.prod(x.shape[1:]))
            noise *= per_image(radius, x) / lengths(noise)
        else:
            noise = 2 * random.random(x.shape, np.float32) - 1
        return np.clip(x + self.eps * noise, *self.bounds)

    def contains(self, x: Array, x_adv: Array) -> Array:
        """Per image, allowing only for float32 rounding."""
        pixels = tuple(range(1, x.ndim))
        change = np.subtract(x_adv, x, dtype=np.float64)
        distance = lengths(change).ravel() if self.norm == 2 else np.abs(change).max(pixels)
        low, high = np.array(self.bounds, np.float32)
        inside = ((x_adv >= low) & (x_adv <= high)).all(pixels)
        return inside & (distance <= self.eps * (1 + 1e-5) + 1e-6 * max(abs(low), abs(high)))


def lengths(vectors: Array) -> Array:
    """Each image's L2 norm, shaped to divide the images, and never zero."""
    squares = np.square(vectors).sum(tuple(range(1, vectors.ndim)), keepdims=True)
    return np.maximum(np.sqrt(squares), 1e-30)


def per_image(values: Array, images: Array) -> Array:
    """One value for each image, shaped to multiply the images."""
    return values.reshape(-1, *[1] * (images.ndim - 1))
