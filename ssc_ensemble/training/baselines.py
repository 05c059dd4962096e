"""The detectors that the ensemble paper compares itself with. `reinit` is just `fit`."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..attacks import fgsm
from ..common.checks import UNIT_RANGE, Array, Bounds, check_labels
from ..models.graph import Tensor
from ..models.interface import Head, head_of
from .checkpoints import Checkpoint
from .fitting import Schedule, descend, fit, run_epochs


def fit_adversarial_detector(
    detector: keras.Model,
    classifier: keras.Model,
    x: Array,
    y: Array,
    eps: float,
    schedule: Schedule = Schedule(),
    *,
    share: float = 0.5,
    seed: int = 0,
    checkpoint: Path | Checkpoint | None = None,
    bounds: Bounds = UNIT_RANGE,
) -> keras.Model:
    """Train on `x` plus FGSM versions of a part of it (Tramèr), and return the detector.

    Args:
        detector: the model to train in place.
        classifier: the model on which the FGSM images are made.
        eps: their budget.
        share: of `x`, that is added in attacked form.
        x, y, schedule, seed, checkpoint, bounds: as in `fit`.
    """
    chosen = np.random.default_rng(seed).permutation(len(x))[: round(share * len(x))]
    x = np.concatenate([x, fgsm(classifier, x[chosen], y[chosen], eps, bounds=bounds)])
    y = np.concatenate([y, y[chosen]])
    return fit(detector, x, y, schedule, seed=seed, checkpoint=checkpoint, bounds=bounds)


def fit_gradient_alignment(
    classifier: keras.Model,
    detector: keras.Model,
    x: Array,
    y: Array,
    schedule: Schedule = Schedule(),
    *,
    weight: float = 0.5,
    seed: int = 0,
    checkpoint: Path | Checkpoint | None = None,
) -> None:
    """Train both models together, penalizing the cosine between their input gradients.

    After Kariyappa and Qureshi (2019).

    Args:
        classifier, detector: the models to train in place, on inputs from 0 to 1.
        weight: of the mean cosine, beside the two cross-entropies.
        x, y, schedule, seed, checkpoint: as in `fit`.
    """
    members = [classifier, detector]
    heads = [head_of(member, x.shape[1:], UNIT_RANGE) for member in members]
    trainer = _AlignmentTrainer(members, heads, weight)
    trainer.compile(schedule.optimizer(len(x)))
    labels = check_labels(y, len(x), heads[0].classes)
    run_epochs(trainer, x, labels, schedule, seed, checkpoint=checkpoint, settings=[weight])


class _AlignmentTrainer(keras.Model):
    def __init__(self, members: list[keras.Model], heads: list[Head], weight: float) -> None:
        super().__init__()
        self.members, self.heads, self.weight = members, heads, weight
        self.built = True

    def train_step(self, batch: tuple[Tensor, Tensor]) -> dict[str, Any]:
        x, y = batch
        loss, directions = 0.0, []
        for member, head in zip(self.members, self.heads, strict=True):
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(
                y, head.logits(member(x, training=True))
            )
            slope = tf.reshape(tf.gradients(losses, x)[0], [tf.shape(x)[0], -1])
            directions.append(tf.math.l2_normalize(slope, axis=1))
            loss += tf.reduce_mean(losses)
        loss += self.weight * tf.reduce_mean(tf.reduce_sum(directions[0] * directions[1], axis=1))
        return descend(self, loss)
