"""When a sample shows that an alternative set-up is better. `right` holds one flag per image."""

import numpy as np
from scipy.special import bdtrc

from ..common.checks import Array

_LEAST_GAIN = 0.05  # in accuracy
_CHANCE = 0.001  # of a gain as large from an alternative that is no better
_FEWEST_IMAGES = 4


def clearly_better(right: Array, right_now: Array) -> bool:
    """Whether an alternative gains more accuracy than the luck of the sample explains."""
    gained, lost = int(np.sum(right & ~right_now)), int(np.sum(right_now & ~right))
    if not right_now.any() and gained >= max(_FEWEST_IMAGES, len(right) / 2):
        return True  # a handful of photos can show this much
    return bool(gained - lost >= _LEAST_GAIN * len(right) and luck(right, right_now) < _CHANCE)


def working_accuracy(classes: int) -> float:
    """What an alternative must reach. Some change always helps a model that has barely learned."""
    chance = 1 / classes
    return min(chance + 0.3 * (1 - chance), 3 * chance + 0.1)


def luck(right: Array, other: Array) -> float:
    """The sign test: the chance that `right` leads `other` by as much, if neither is better."""
    gained, lost = int(np.sum(right & ~other)), int(np.sum(other & ~right))
    return float(bdtrc(gained - 1, gained + lost, 0.5)) if gained else 1.0
