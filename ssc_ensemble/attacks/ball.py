"""The set of images that an attacker may choose from."""

import logging
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..common.budget import budget_or_default, too_small
from ..common.checks import Array, Bounds, check_bounds, check_norm

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Ball:
    """Images within `eps` of the original, in the L2 or L-infinity norm, and inside `bounds`.

    With `whole_numbers`, the model takes integer pixels, and only those are images.
    """

    eps: float
    norm: float
    bounds: Bounds
    whole_numbers: bool = False

    @classmethod
    def checked(cls, eps: float | None, norm: float | str, bounds: Bounds) -> Self:
        bounds = check_bounds(bounds)
        return cls(budget_or_default(eps, bounds), check_norm(norm), bounds)

    def warn_if_too_small(self, attack: str, x: Array) -> None:
        """An attack may be one point of a sweep, so unlike an audit it goes on."""
        if problem := too_small(self.eps, self.bounds, self.norm, math.prod(x.shape[1:])):
            log.warning("%s: %s", attack, problem)

    def project(self, x: Array, x_adv: Array) -> Array:
        change = np.clip(x_adv, *self.bounds) - x
        if self.norm == 2:
            change *= np.minimum(1, self.eps / lengths(change))
        else:
            np.clip(change, -self.eps, self.eps, out=change)
        return np.clip(x + change, *self.bounds)

    def snap(self, x: Array, x_adv: Array) -> Array:
        """An image in the ball near the point `x_adv`. The model would round down, out of it."""
        if not self.whole_numbers:
            return x_adv
        if self.norm == 2:
            return x.round() + np.trunc(x_adv - x.round())
        return np.clip(x_adv.round(), np.ceil(x - self.eps), np.floor(x + self.eps))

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
