"""A share that remembers its count."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv


class Rate(float):
    """`count / total` as a float, with an exact (Clopper-Pearson) 95% interval `low`, `high`.

    With a total of zero the value is NaN and the interval is [0, 1].

    Args:
        count: how many events there were.
        total: out of how many images.
    """

    count: int
    total: int
    low: float
    high: float

    def __new__(cls, count: int, total: int) -> Self:
        if not 0 <= count <= total:
            raise ValueError(f"count must be between 0 and total, got {count} of {total}")
        rate = super().__new__(cls, count / total if total else np.nan)
        rate.count, rate.total = int(count), int(total)
        rate.low = float(betaincinv(count, total - count + 1, 0.025)) if count else 0.0
        rate.high = float(betaincinv(count + 1, total - count, 0.975)) if count < total else 1.0
        return rate

    @classmethod
    def of(cls, events: ArrayLike) -> Self:
        """The share of true values."""
        return cls(int(np.count_nonzero(events)), np.size(events))

    def __getnewargs__(self) -> tuple[int, int]:  # type: ignore[override]
        return self.count, self.total

    def __repr__(self) -> str:
        if not self.total:
            return "undefined (no images)"
        return f"{self:.1%} ({self.count}/{self.total}; 95% CI {self.low:.1%} to {self.high:.1%})"
