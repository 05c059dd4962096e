"""Steering on the scores before a head that is flat: a vote, a rounding, a saturated softmax."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import tensorflow as tf
from scipy.special import logit, softmax

from ..common.checks import Array
from ..models.graph import Tensor

# a network's inner scores, progress, temperature -> its leads, (N, classes) or (N, 1)
HeadReader = Callable[[Sequence[Tensor], Tensor, Tensor], Tensor]
_LEAST_AGREEMENT = 0.5  # with the model's labels, for scores to be the ones behind them
_LEAST_CORRELATION = 0.7


def leads(logits: Tensor) -> Tensor:
    """Each class's lead over the best other class."""
    first, second = tf.split(tf.math.top_k(logits, 2).values, 2, axis=-1)
    return logits - tf.where(logits == first, second, first)


def vote_reader(scores: Sequence[Array], labels: Array, classes: int) -> HeadReader | None:
    """For a member whose `labels` come from these inner scores, by any kind of vote or average."""
    spreads = {
        index: _spread(logits)
        for index, logits in enumerate(map(_as_logits, scores))
        if logits.shape[1] == classes
        and np.mean(logits.argmax(axis=1) == labels) >= _LEAST_AGREEMENT
    }
    return partial(_vote, spreads, len(spreads) // 2 + 1) if spreads else None


def detector_reader(
    scores: Sequence[Array], outputs: Array, threshold: float, classes: int
) -> HeadReader | None:
    """For a score detector whose `outputs` come from these inner scores."""
    every = [_as_logits(each) for each in scores]
    if len(every) == 1 and 0 < threshold < 1 and (column := _column(every[0], outputs)) is not None:
        slack = partial(_slack, column, float(logit(threshold)))
        scale = max(np.abs(slack(every[0])).mean() / 2, 1e-20)
        return lambda inner, *_: slack(_as_logits(inner[0])) / scale
    # A detector that compares predictions, as feature squeezing does, is quiet when all agree.
    spreads = {i: _spread(logits) for i, logits in enumerate(every) if logits.shape[1] == classes}
    return partial(_vote, spreads, len(spreads)) if spreads else None


def _vote(
    spreads: dict[int, float],
    needed: int,
    scores: Sequence[Tensor],
    progress: Tensor,
    temperature: Tensor,
) -> Tensor:
    """At first all voters' mean lead, and at last the least among the `needed` likeliest."""
    each = tf.stack([leads(_as_logits(scores[i])) / spread for i, spread in spreads.items()], -1)
    likeliest = tf.math.top_k(each, needed).values
    least = -temperature * tf.reduce_logsumexp(-likeliest / temperature, axis=-1)
    share = tf.minimum(2 * progress, 1)
    return (1 - share) * tf.reduce_mean(each, axis=-1) + share * least


def _column(logits: Array, outputs: Array) -> int | None:
    """The class whose probability the detector reports, if any."""
    if not np.ptp(outputs):  # a flat head; of two classes, the second is by custom the alarm
        return 1 if logits.shape[1] == 2 else None
    probabilities = softmax(np.asarray(logits, np.float64), axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        correlations = np.nan_to_num(np.corrcoef(outputs.ravel(), probabilities.T)[0, 1:])
    return int(correlations.argmax()) if correlations.max() > _LEAST_CORRELATION else None


def _slack(column: int, highest: float, logits: Tensor) -> Tensor:
    """How far one class's log-odds are under the `highest` that pass."""
    others = tf.where(np.arange(logits.shape[1]) == column, -np.inf, logits)
    return highest - (logits[:, column] - tf.reduce_logsumexp(others, axis=1))[:, None]


def _as_logits(scores: Tensor) -> Tensor:
    """(N, classes). A single unit stands for class 1 against class 0."""
    logits = tf.reshape(tf.cast(scores, tf.float32), [-1, scores.shape[-1]])
    logits = tf.pad(logits, [[0, 0], [1, 0]]) if logits.shape[1] == 1 else logits
    return logits.numpy() if tf.executing_eagerly() else logits


def _spread(logits: Array) -> float:
    return max(float(logits.std(axis=1).mean()), 1e-20)
