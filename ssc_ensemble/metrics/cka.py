"""Linear centered kernel alignment (Kornblith et al. 2019)."""

import numpy as np
from numpy.linalg import norm
from numpy.typing import ArrayLike

from ..common.checks import Array


def linear_cka(activations_a: ArrayLike, activations_b: ArrayLike) -> float:
    """Similarity in [0, 1] of two layers' responses to the same inputs.

    Args:
        activations_a, activations_b: the responses, with a row for each input.
    """
    a, b = gram_matrix(activations_a), gram_matrix(activations_b)
    if len(a) != len(b):
        raise ValueError(f"CKA needs the same inputs on both sides, got {len(a)} and {len(b)} rows")
    return gram_cka(a, b)


def gram_cka(gram_a: Array, gram_b: Array) -> float:
    a, b = _centered(gram_a), _centered(gram_b)
    return float(np.clip(np.vdot(a, b) / (norm(a) * norm(b)), 0, 1))


def gram_matrix(activations: ArrayLike) -> Array:
    rows = np.array(activations, dtype=np.float64)
    if not np.isfinite(rows).all():
        raise ValueError("the activations contain NaN or infinite values")
    if len(rows) < 2 or (rows == rows[0]).all():
        raise ValueError("CKA is undefined for activations that are the same for every input")
    rows = rows.reshape(len(rows), -1)
    rows -= rows.mean(axis=0)  # a large common offset would drown the products
    return rows @ rows.T


def _centered(gram: Array) -> Array:
    means = gram.mean(axis=0)
    return gram - means - means[:, None] + means.mean()
