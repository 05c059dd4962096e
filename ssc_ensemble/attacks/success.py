"""When an attack may stop: the one margin against rounding."""

import numpy as np

from ..common.checks import Array

# Attacks steer on a rewritten graph, which rounds differently from the real model. A lead of this
# share of the logits' size survives that.
SAFE_MARGIN = 1e-4


def safe_lead(logits: Array) -> Array:
    """Per image, the least lead that counts."""
    return SAFE_MARGIN * np.sqrt(np.mean(np.square(logits), axis=1))


def has_succeeded(logits: Array, classes: Array, targeted: bool) -> Array:
    """Per image: its class safely leads if `targeted`, and safely trails if not."""
    chosen = np.arange(logits.shape[1]) == classes[:, None]
    lead = logits[chosen] - np.where(chosen, -np.inf, logits).max(axis=1)
    return (lead if targeted else -lead) > safe_lead(logits)
