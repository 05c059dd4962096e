"""The difference between two rates that were measured on the same images."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from ..common.checks import Array


@dataclass(frozen=True)
class PairedDifference:
    """The first rate minus the second.

    Attributes:
        value: the difference.
        low, high: its 95% interval.
        first_worse, second_worse: the discordant pairs: images on which that one errs more.
        total: all the images.
    """

    value: float
    low: float
    high: float
    first_worse: int
    second_worse: int
    total: int

    def __repr__(self) -> str:
        value, low, high = (f"{100 * share:+z.1f}" for share in (self.value, self.low, self.high))
        return f"{value} points (paired 95% CI {low} to {high}, on {self.total} images)"


def paired_difference(first: ArrayLike, second: ArrayLike) -> PairedDifference:
    """Compare two defenses by Bonett and Price's (2012) adjusted Wald interval.

    Args:
        first, second: a number for every image, in one order: 1 for an error and 0 for none, or the
            share of random draws that erred. An audit's `error_share` is such an array.
    """
    errors, others = _shares("first", first), _shares("second", second)
    if len(errors) != len(others):
        raise ValueError(
            f"first has {len(errors)} images and second {len(others)}; "
            "measure both on the same images, in the same order"
        )
    gaps = errors - others
    # One added pair in each direction keeps the interval open when few images are discordant.
    adjusted = np.append(gaps, [1, -1])
    margin = ndtri(0.975) * adjusted.std() / np.sqrt(len(adjusted))
    low, high = np.clip([adjusted.mean() - margin, adjusted.mean() + margin], -1, 1).tolist()
    return PairedDifference(
        float(gaps.mean()), low, high, int(np.sum(gaps > 0)), int(np.sum(gaps < 0)), len(gaps)
    )


def _shares(name: str, values: ArrayLike) -> Array:
    shares = np.asarray(values)
    if shares.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold numbers, such as an audit's error_share")
    if shares.ndim != 1 or not len(shares) or not ((shares >= 0) & (shares <= 1)).all():
        raise ValueError(f"{name} must have one number from 0 to 1 for each image")
    return shares.astype(float)
