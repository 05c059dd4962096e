"""Adversarial training for a defense that may abstain."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..attacks.adapter import rival_log_odds
from ..common.checks import UNIT_RANGE, Array, Bounds, check_bounds, check_count, check_number
from ..data import DataSource, load_dataset
from ..defenses import Ensemble
from ..models import robust_cnn
from ..models.graph import Tensor
from .fitting import Schedule, descend, run_epochs

HARDENING = Schedule(epochs=14, batch_size=128, learning_rate=0.003, weight_decay=0.02, shift=1)
_CALIBRATION_IMAGES = 5000
_CALIBRATION_SHARE = 0.2
_RAMP_SHARE = 0.2  # of training, during which eps grows from zero
_ATTACK_STEPS = (0.5, 0.41, 0.33, 0.24, 0.15)  # as shares of the width of each pixel's interval
_CLEAN_MARGIN = 2.0
_ATTACKED_LABEL_WEIGHT = 0.2


def harden(
    data: DataSource,
    eps: float = 0.3,
    false_positive_rate: float = 0.02,
    *,
    members: int = 1,
    epochs: int = HARDENING.epochs,
    shape: tuple[int, ...] | None = None,
    bounds: Bounds = UNIT_RANGE,
    seed: int = 0,
    checkpoint: Path | None = None,
) -> Ensemble:
    """Train an Ensemble that is either right or abstains under L-infinity attacks of size `eps`.

    Args:
        data: anything that `load_dataset` takes. Its test split is never looked at.
        eps: the attacker's budget, in the units of `bounds`.
        false_positive_rate: the share of clean images to flag. The threshold is set on training
            images that the networks never see.
        members: how many networks must agree. They are trained together, against a joint attack.
        epochs: passes over the training images.
        shape: the (height, width, channels) to resize image files to.
        bounds: the range of the input that the ensemble will take.
        seed: for the weights, the order of the images and the attacks.
        checkpoint: an `.npz` file to save each epoch to, and to resume from.
    """
    low, high = bounds = check_bounds(bounds)
    unit_eps = check_number("eps", eps) / (high - low)
    if unit_eps >= 0.5:
        raise ValueError(f"eps = {eps:g} can turn every image the same grey within bounds {bounds}")
    if not 0 < check_number("false_positive_rate", false_positive_rate) < 1:
        raise ValueError(f"false_positive_rate must be between 0 and 1, got {false_positive_rate}")
    check_count("members", members)
    dataset = load_dataset(data, shape=shape, bounds=bounds)
    held_out = min(_CALIBRATION_IMAGES, int(_CALIBRATION_SHARE * len(dataset.x_train)))
    if (held_out + 1) * false_positive_rate < 1:
        needed = math.ceil(1 / false_positive_rate / _CALIBRATION_SHARE)
        raise ValueError(
            f"{held_out} held-out images cannot set a false-positive rate of {false_positive_rate}; "
            f"ask for a higher rate, or use at least {needed} training images"
        )
    x, y = dataset.x_train[held_out:], dataset.y_train[held_out:]

    seeds = np.random.default_rng(seed).integers(2**31, size=members).tolist()
    networks = [robust_cnn(dataset.image_shape, dataset.classes, seed=each) for each in seeds]
    schedule = replace(HARDENING, epochs=epochs)
    ramp_steps = _RAMP_SHARE * epochs * schedule.steps_per_epoch(len(x))
    trainer = _AbstainingTrainer(networks, unit_eps, ramp_steps, seed)
    trainer.compile(schedule.optimizer(len(x)))
    run_epochs(trainer, x, y, schedule, seed, checkpoint=checkpoint)

    margin = _margin_for(networks, dataset.x_train[:held_out], false_positive_rate)
    if bounds != UNIT_RANGE:
        networks = [_taking(bounds, network) for network in networks]
    return Ensemble(networks[0], networks[1:], bounds, dataset.class_names, min_margin=margin)


def _margin_for(networks: list[keras.Model], x: Array, false_positive_rate: float) -> float:
    """The threshold that flags the given share of new images, in expectation."""
    margins = -Ensemble(networks[0], networks[1:], min_margin=0).detect(x).score
    return max(0.0, float(np.quantile(margins, false_positive_rate, method="weibull")))


def _taking(bounds: Bounds, network: keras.Model) -> keras.Model:
    scale = 1 / (bounds[1] - bounds[0])
    images = keras.Input(network.input_shape[1:])
    return keras.Model(images, network(keras.layers.Rescaling(scale, -bounds[0] * scale)(images)))


class _AbstainingTrainer(keras.Model):
    """Be sure of clean images, and never sure of a wrong class on attacked ones."""

    def __init__(
        self, members: list[keras.Model], eps: float, ramp_steps: float, seed: int
    ) -> None:
        super().__init__()
        self.members, self.eps, self.ramp_steps, self.seed = members, eps, ramp_steps, seed
        self.built = True

    def train_step(self, batch: tuple[Tensor, Tensor]) -> dict[str, Any]:
        x, y = batch
        clean, attacked = self._logits(x), self._logits(self._attack(x, y))
        loss = tf.nn.softplus(_wrong_lead(attacked, y))
        for on_clean, on_attacked in zip(clean, attacked, strict=True):
            own = tf.nn.softplus(rival_log_odds(on_clean, y) + _CLEAN_MARGIN)
            own += _ATTACKED_LABEL_WEIGHT * tf.nn.softplus(rival_log_odds(on_attacked, y))
            loss += own / len(self.members)
        return descend(self, tf.reduce_mean(loss))

    def _logits(self, x: Tensor) -> list[Tensor]:
        return [member(x) for member in self.members]

    def _attack(self, x: Tensor, y: Tensor) -> Tensor:
        step = tf.cast(self.optimizer.iterations, tf.int64)
        eps = self.eps * tf.minimum(1.0, tf.cast(step, tf.float32) / self.ramp_steps)
        low, high = tf.maximum(x - eps, 0), tf.minimum(x + eps, 1)
        x_adv = low + (high - low) * tf.random.stateless_uniform(tf.shape(x), [self.seed, step])
        for share in _ATTACK_STEPS:
            # The members' mean logits pull them all towards the same wrong class.
            (slope,) = tf.gradients(rival_log_odds(sum(self._logits(x_adv)), y), x_adv)
            x_adv = tf.clip_by_value(x_adv + share * (high - low) * tf.sign(slope), low, high)
        return tf.stop_gradient(x_adv)


def _wrong_lead(logits: list[Tensor], y: Tensor) -> Tensor:
    """The least sure member's log-odds for the wrong class that the members like best."""
    true_class = tf.one_hot(y, logits[0].shape[1]) > 0
    rival = tf.argmax(tf.where(true_class, -np.inf, sum(logits)), axis=1)
    return tf.reduce_min([-rival_log_odds(member, rival) for member in logits], axis=0)
