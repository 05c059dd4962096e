"""Linear centered kernel alignment (Kornblith et al. 2019)."""

import numpy as np
from numpy.typing import ArrayLike

from ..common.checks import Array


def linear_cka(activations_a: ArrayLike, activations_b: ArrayLike) -> float:
    """Similarity in [0, 1] of two layers' responses to the same inputs, one input per row."""
    a, b = _unit_gram(activations_a), _unit_gram(activations_b)
    if len(a) != len(b):
        raise ValueError(f"CKA needs the same inputs on both sides, got {len(a)} and {len(b)} rows")
    return float(np.clip(np.vdot(a, b), 0, 1))


def _unit_gram(activations: ArrayLike) -> Array:
    rows = np.array(activations, dtype=np.float64)
    if not np.isfinite(rows).all():
        raise ValueError("the activations contain NaN or infinite values")
    if len(rows) < 2 or (rows == rows[0]).all():
        raise ValueError("CKA is undefined for activations that are the same for every input")
    rows = rows.reshape(len(rows), -1)
    rows -= rows.mean(axis=0)
    gram = rows @ rows.T
    return gram / np.linalg.norm(gram)
