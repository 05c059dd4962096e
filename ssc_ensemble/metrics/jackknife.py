"""95% intervals that cover the luck of training and the choice of test images together.

The method is a two-way cluster jackknife. A figure is recomputed without each training seed, and
without each of twenty groups of images. The two variances are added, which counts their
interaction twice and so errs on the wide side. The degrees of freedom are Welch-Satterthwaite's.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, stdtrit

from ..common.checks import Array

IMAGE_GROUPS = 20
Interval = tuple[float, float]


def image_subsets(count: int) -> Array:
    """Boolean rows: all the images, and then all but each group."""
    return np.arange(count) % IMAGE_GROUPS != np.arange(-1, IMAGE_GROUPS)[:, None]


class Tally(NamedTuple):
    """A mean over images as a sum and a count, for each of the `image_subsets`."""

    sums: Array
    counts: Array

    @classmethod
    def of(cls, values: Array, among: Array | None = None) -> Self:
        kept = image_subsets(len(values)) & (True if among is None else among)
        return cls(np.where(kept, values, 0).sum(axis=1, dtype=float), kept.sum(axis=1))

    @classmethod
    def single(cls, values: ArrayLike) -> Self:
        """A figure that is no mean: one value, or one for each subset. Only finite ones count."""
        each = np.broadcast_to(np.asarray(values, float), 1 + IMAGE_GROUPS)
        present = np.isfinite(each)
        return cls(np.where(present, each, 0), present.astype(int))


@dataclass(frozen=True, eq=False)
class Estimate:
    """A figure and its jackknife replicates. With one seed, `without_seed` is empty."""

    value: float
    without_seed: Array
    without_images: Array

    @classmethod
    def pooled(cls, tallies: Sequence[Tally], seeds: Sequence[Collection[int]]) -> Self:
        """The mean over several trials. `seeds[i]` trained the networks of trial i."""
        sums, counts = np.array(tallies).transpose(1, 0, 2)
        every = sorted({seed for used in seeds for seed in used})
        kept = np.array([[seed not in used for used in seeds] for seed in every])
        with np.errstate(invalid="ignore"):  # a mean of no images is NaN
            value, *without_images = sums.sum(axis=0) / counts.sum(axis=0)
            without_seed = (kept @ sums[:, 0]) / (kept @ counts[:, 0])
        return cls(value, without_seed if len(every) > 1 else np.zeros(0), np.array(without_images))

    @classmethod
    def derived(cls, function: Callable[[Array], float], parts: Sequence[Self]) -> Self:
        """A function of several figures from one run. Their seeds and images stay paired."""

        def each(replicates: list[Array]) -> Array:
            if len({len(one) for one in replicates}) > 1:
                return np.zeros(0)
            return np.array([function(column) for column in np.transpose(replicates)])

        return cls(
            function(np.array([part.value for part in parts])),
            each([part.without_seed for part in parts]),
            each([part.without_images for part in parts]),
        )

    @property
    def margin(self) -> float:
        """Half the width of the t interval; NaN if leaving something out leaves nothing."""
        samples = [each for each in (self.without_seed, self.without_images) if len(each)]
        freedoms = np.array([len(each) - 1 for each in samples])
        variances = freedoms * np.array([each.var() for each in samples])
        if (total := variances.sum()) < 1e-24:
            return 0.0
        freedom = total**2 / np.sum(variances**2 / freedoms)
        return float(stdtrit(freedom, 0.975) * np.sqrt(total))

    def rate_interval(self, images: float) -> Interval:
        """Korn and Graubard's: Clopper-Pearson's interval at the effective number of images."""
        rate, margin = self.value, self.margin
        if len(self.without_seed) and 0 < rate < 1 and margin != 0:
            if np.isnan(margin):
                return 0.0, 1.0
            quantile = stdtrit(max(images - 1, 1), 0.975)
            images = min(images, rate * (1 - rate) * (quantile / margin) ** 2)
        if np.isnan(rate):
            return 0.0, 1.0
        hits, misses = rate * images, (1 - rate) * images
        return (
            float(betaincinv(hits, misses + 1, 0.025)) if rate > 0 else 0.0,
            float(betaincinv(hits + 1, misses, 0.975)) if rate < 1 else 1.0,
        )

    def positive_interval(self) -> Interval:
        """The t interval on a log scale, so that a norm's is never negative."""
        with np.errstate(invalid="ignore", divide="ignore"):
            factor = np.exp(np.divide(self.margin, self.value))
        return self.value / factor, self.value * factor
