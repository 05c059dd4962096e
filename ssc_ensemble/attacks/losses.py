"""The loss that untargeted attacks climb."""

import numpy as np
import tensorflow as tf

from ..models.graph import Tensor


def rival_log_odds(labels: Tensor, logits: Tensor) -> Tensor:
    """log((1 - p) / p), where p is the probability of each image's label.

    Cross-entropy is the softplus of this, so both gradients point the same way, but this one
    does not vanish on confident logits.
    """
    chosen = tf.one_hot(labels, logits.shape[1], on_value=True, off_value=False)
    rivals = tf.reduce_logsumexp(tf.where(chosen, -np.inf, logits), axis=1)
    return rivals - tf.reduce_sum(tf.where(chosen, logits, 0.0), axis=1)
