"""An attacker's budget in grey levels, which mean the same for any input range."""

import math

from .checks import Bounds, check_number

_DEFAULT_SHARE = 0.3  # of the input range
_FEWEST_LEVELS = 0.1  # for each pixel
_ENOUGH_L2_LEVELS = 10.0  # in all: on a large image, an L2 attack needs only a few pixels


def grey_levels(eps: float, bounds: Bounds) -> float:
    """`eps` on a scale where black is 0 and white is 255."""
    return 255 * eps / (bounds[1] - bounds[0])


def describe_budget(eps: float, bounds: Bounds) -> str:
    return f"{eps:.4g} ({grey_levels(eps, bounds):.4g} grey levels of 255)"


def budget_or_default(eps: float | None, bounds: Bounds) -> float:
    return _DEFAULT_SHARE * (bounds[1] - bounds[0]) if eps is None else check_number("eps", eps)


def check_budget(
    eps: float | None, bounds: Bounds, norm: float = math.inf, pixels: int = 1
) -> float:
    """A budget that can tell a robust model from a fragile one. `pixels` matters only for L2."""
    eps = budget_or_default(eps, bounds)
    if problem := too_small(eps, bounds, norm, pixels) or _too_large(eps, bounds, norm, pixels):
        raise ValueError(problem)
    return eps


def too_small(eps: float, bounds: Bounds, norm: float, pixels: int) -> str | None:
    """What is wrong with a budget that no image would show. Zero is taken to be deliberate."""
    fewest = min(_FEWEST_LEVELS * _length(norm, pixels), _ENOUGH_L2_LEVELS)
    if not 0 < grey_levels(eps, bounds) < fewest * (1 - 1e-6):
        return None
    span = bounds[1] - bounds[0]
    remedy = f"use at least {fewest * span / 255:.4g}"
    if grey_levels(eps * span, bounds) >= fewest:
        remedy = f"for {255 * eps:.4g} grey levels, use {eps * span:.4g}"
    return (
        f"{_stated(eps, bounds)} is under a tenth of a grey level for each pixel, "
        f"so any model would look robust; {remedy}"
    )


def _too_large(eps: float, bounds: Bounds, norm: float, pixels: int) -> str | None:
    span = bounds[1] - bounds[0]
    limit = span / 2 * _length(norm, pixels)
    if eps < limit:
        return None
    remedy = f"use less than {limit:.4g}"
    if 1 <= eps < limit * 255 / span:
        meant = f"{eps:g}/255" if span == 1 else f"{eps * span / 255:.4g}"
        remedy = f"for {eps:g} grey levels, use {meant}"
    return f"{_stated(eps, bounds)} can turn every image the same grey; {remedy}"


def _length(norm: float, pixels: int) -> float:
    """The norm of a change of 1 in every pixel."""
    return math.sqrt(pixels) if norm == 2 else 1.0


def _stated(eps: float, bounds: Bounds) -> str:
    return f"on inputs from {bounds[0]:g} to {bounds[1]:g}, eps = {describe_budget(eps, bounds)}"
