"""A measured number with its interval, and arithmetic that keeps the interval honest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..common.checks import Array
from ..experiments.catalog import METRICS, Scale
from ..metrics import Rate
from ..metrics.jackknife import Estimate
from .page import Cell

ONE_SEED = "†"
_NORMAL_QUANTILE = 1.96


@dataclass(frozen=True, eq=False)
class Number:
    """NaN stands for whatever is unknown.

    Attributes:
        n: the images that one trained defense was measured on.
        hits: a rate's count, if it comes from one trained defense.
        seeds: how many seeds trained the networks behind it.
        per_seed: the value for each seed's own networks.
        luck: for one seed, the largest deviation between seeds of such a number in this run.
        covers_training: whether the interval allows for the luck of training.
        on_side_schedule: for each network behind it, whether it had only the short schedule.
    """

    metric: str
    value: float = np.nan
    low: float = np.nan
    high: float = np.nan
    n: float = np.nan
    hits: float = np.nan
    seeds: int = 0
    per_seed: tuple[float, ...] = ()
    estimate: Estimate | None = None
    luck: float = np.nan
    covers_training: bool = False
    is_difference: bool = False
    on_side_schedule: frozenset[bool] = frozenset()

    @property
    def is_unequal(self) -> bool:
        """Whether it mixes networks that trained for different lengths."""
        return len(self.on_side_schedule) > 1

    @property
    def short(self) -> str:
        if np.isnan(self.value):
            return "–"
        unit = (" points" if self.is_difference else "%") if self._is_percent else ""
        return self._digits(self.value) + unit

    @property
    def cell(self) -> Cell:
        if np.isnan(self.value):
            return Cell(self.short)
        notes = []
        if np.isfinite([self.low, self.high]).all():
            notes.append(f"[{self._digits(self.low)}, {self._digits(self.high)}]")
        if np.isfinite(self.hits):
            notes.append(f"{self.hits:.0f}/{self.n:.0f}")
        return Cell(self.short + ONE_SEED * (self.seeds == 1), tuple(notes))

    def __str__(self) -> str:
        return str(self.cell)

    @property
    def _is_percent(self) -> bool:
        return METRICS[self.metric].scale is Scale.RATE or self.metric == "masked"

    def _digits(self, value: float) -> str:
        if self._is_percent:
            # Accuracies on clean images differ by hundredths of a point.
            value, digits = 100 * value, 2 if self.n >= 5000 else 1
        else:
            digits = 3 if METRICS[self.metric].scale is Scale.UNIT else 2
        return f"{value:z.{digits}f}".replace("-", "−")


def difference(a: Number, b: Number) -> Number:
    return derive(lambda values: values[0] - values[1], [a, b], is_difference=True)


def mean(parts: Sequence[Number]) -> Number:
    return derive(np.mean, parts)


def derive(
    function: Callable[[Array], float], parts: Sequence[Number], is_difference: bool = False
) -> Number:
    """`function` of several numbers from one run, in the units of the first.

    Their seeds and images stay paired. Where a part has only one seed, the interval of a
    difference also takes in the luck that other networks of the run have shown.
    """
    first, seeds = parts[0], min(part.seeds for part in parts)
    value = float(function(np.array([part.value for part in parts])))
    alike = [part for part in parts if part.metric == first.metric]
    images, luck = np.min([part.n for part in alike]), np.max([part.luck for part in alike])
    estimates = [part.estimate for part in parts if part.estimate]
    if len(estimates) < len(parts) or np.isnan(value):
        return Number(first.metric, value, n=images, seeds=seeds, is_difference=is_difference)

    estimate = Estimate.derived(function, estimates)
    margin, covers_training = estimate.margin, seeds > 1
    is_rate = METRICS[first.metric].scale is Scale.RATE
    if is_rate:
        # No spread at all, as when both rates are 100%, is no proof that they are equal.
        margin = np.maximum(margin, Rate(0, round(images)).high)
    if seeds == 1 and is_difference and np.isfinite(luck):
        margin, covers_training = np.hypot(margin, _NORMAL_QUANTILE * np.sqrt(2) * luck), True
    low, high = value - margin, value + margin
    if is_rate:
        low, high = np.clip([low, high], -1, 1) if is_difference else estimate.rate_interval(images)
    return Number(
        first.metric,
        value,
        low,
        high,
        images,
        seeds=seeds,
        estimate=estimate,
        luck=luck,
        covers_training=covers_training,
        is_difference=is_difference,
        on_side_schedule=frozenset().union(*(part.on_side_schedule for part in parts)),
    )
