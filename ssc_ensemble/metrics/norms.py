"""How far an attack moved each image."""

import numpy as np
from numpy.typing import ArrayLike

from ..common.checks import Array


def perturbation_norms(x: ArrayLike, x_adv: ArrayLike) -> dict[str, Array]:
    """Per image: `l0` (changed values), `l2`, `linf`, and SSCNets' `sum_of_squares`.

    Args:
        x: the original images.
        x_adv: the attacked ones.
    """
    if np.shape(x) != np.shape(x_adv):
        raise ValueError(f"x has shape {np.shape(x)}, but x_adv has shape {np.shape(x_adv)}")
    change = np.abs(np.subtract(x_adv, x, dtype=np.float64))
    pixels = tuple(range(1, change.ndim))
    sum_of_squares = np.square(change).sum(pixels)
    return {
        "l0": (change > 0).sum(pixels),
        "l2": np.sqrt(sum_of_squares),
        "linf": change.max(pixels),
        "sum_of_squares": sum_of_squares,
    }
