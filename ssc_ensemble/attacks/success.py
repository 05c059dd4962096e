"""When an attack may stop."""

import numpy as np

from ..common.checks import Array

_LEAST_LEAD = 1e-5  # of the largest logit, so that a success survives the real model's rounding


def has_succeeded(logits: Array, classes: Array, targeted: bool) -> Array:
    """Per image: its class clearly leads if `targeted`, and clearly trails if not."""
    chosen = np.arange(logits.shape[1]) == classes[:, None]
    lead = logits[chosen] - np.where(chosen, -np.inf, logits).max(axis=1)
    return (lead if targeted else -lead) > _LEAST_LEAD * np.abs(logits).max(axis=1)
