"""Adversarial training for a defense that may abstain."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from ..common.checks import UNIT_RANGE, Bounds, check_bounds, check_count, check_number
from ..data import DataSource, load_dataset
from ..data.dataset import to_bounds
from ..defenses import Ensemble
from ..models import robust_cnn
from ..models.graph import Tensor
from .fitting import Schedule, descend, run_epochs

HARDENING = Schedule(epochs=24, batch_size=128, learning_rate=0.003, weight_decay=0.02, shift=1)
_CALIBRATION_IMAGES = 5000
_CALIBRATION_SHARE = 0.2
_RAMP_SHARE = 0.2  # of training, during which eps grows from zero
_ATTACK_STEPS = (0.6, 0.5, 0.4, 0.3, 0.2)  # as shares of the width of each pixel's interval
_CLEAN_MARGIN = 1.0


def harden(
    data: DataSource,
    eps: float = 0.3,
    false_positive_rate: float = 0.02,
    *,
    members: int = 1,
    epochs: int | None = None,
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
        epochs: passes over the training images; 24 by default.
        shape: the (height, width, channels) to resize image files to.
        bounds: the range of the input that the ensemble will take.
        seed: for the weights, the order of the images and the attacks.
        checkpoint: an `.npz` file to save each epoch to, and to resume from.
    """
    low, high = bounds = check_bounds(bounds)
    unit_eps = check_number("eps", eps) / (high - low)
    if unit_eps >= 0.5:
        raise ValueError(f"eps = {eps:g} can turn every image the same grey within bounds {bounds}")
    check_count("members", members)
    dataset = load_dataset(data, shape=shape, bounds=bounds)
    held_out = held_out_count(len(dataset.x_train))
    _check_rate(false_positive_rate, held_out)
    x, y = dataset.x_train[held_out:], dataset.y_train[held_out:]

    seeds = np.random.default_rng(seed).integers(2**31, size=members).tolist()
    networks = [robust_cnn(dataset.image_shape, dataset.classes, seed=each) for each in seeds]
    schedule = HARDENING if epochs is None else replace(HARDENING, epochs=epochs)
    ramp_steps = _RAMP_SHARE * schedule.epochs * schedule.steps_per_epoch(len(x))
    trainer = _AdversarialTrainer(networks, unit_eps, ramp_steps, seed)
    trainer.compile(schedule.optimizer(len(x)))
    run_epochs(trainer, x, y, schedule, seed, checkpoint=checkpoint)

    networks = [_behind_dead_zone(network, eps, bounds) for network in networks]
    ensemble = Ensemble(networks[0], networks[1:], bounds, dataset.class_names, min_margin=0)
    return calibrate(ensemble, to_bounds(dataset.x_train[:held_out], bounds), false_positive_rate)


def calibrate(ensemble: Ensemble, x: ArrayLike, false_positive_rate: float) -> Ensemble:
    """The same members, with the `min_margin` that flags this share of new clean images.

    `x` must be clean images that the members were not trained on. Disagreement is always
    flagged, so the rate cannot go below the members' own rate of disagreement.
    """
    margins = ensemble.min_margin - ensemble.detect(x).score
    _check_rate(false_positive_rate, len(margins))
    margin = max(0.0, float(np.quantile(margins, false_positive_rate, method="weibull")))
    return Ensemble(
        ensemble.classifier,
        ensemble.detectors,
        ensemble.bounds,
        ensemble.class_names,
        margin,
        ensemble.image_shape,
    )


def held_out_count(training_images: int) -> int:
    """How many of the first training images `harden` keeps for the threshold."""
    return min(_CALIBRATION_IMAGES, int(_CALIBRATION_SHARE * training_images))


def _check_rate(false_positive_rate: float, images: int) -> None:
    if not 0 < check_number("false_positive_rate", false_positive_rate) < 1:
        raise ValueError(f"false_positive_rate must be between 0 and 1, got {false_positive_rate}")
    if (images + 1) * false_positive_rate < 1:
        raise ValueError(
            f"{images} held-out images are too few to set a false_positive_rate of "
            f"{false_positive_rate}; use more images, or ask for a higher rate"
        )


def _behind_dead_zone(network: keras.Model, eps: float, bounds: Bounds) -> keras.Model:
    """`_dead_zone` as built-in layers in front of the network, for images within `bounds`."""
    scale = 1 / (bounds[1] - bounds[0] - 2 * eps)
    images = keras.Input(network.input_shape[1:])
    stretched = keras.layers.Rescaling(scale, -(bounds[0] + eps) * scale)(images)
    return keras.Model(images, network(keras.layers.ReLU(max_value=1.0)(stretched)))


def _dead_zone(x: Tensor, eps: float) -> Tensor:
    """Stretch [eps, 1 - eps] over [0, 1], so that no attack can move a black or white pixel."""
    return tf.clip_by_value((x - eps) / (1 - 2 * eps), 0, 1)


class _AdversarialTrainer(keras.Model):
    """Be right on attacked images, and right by a wide margin on clean ones."""

    def __init__(
        self, members: list[keras.Model], eps: float, ramp_steps: float, seed: int
    ) -> None:
        super().__init__()
        self.members, self.eps, self.ramp_steps, self.seed = members, eps, ramp_steps, seed
        self.built = True

    def train_step(self, batch: tuple[Tensor, Tensor]) -> dict[str, Any]:
        x, y = batch
        clean, attacked = _dead_zone(x, self.eps), self._attack(x, y)
        losses = [
            tf.nn.softplus(_rival_log_odds(member(images), y) + margin)
            for member in self.members
            for images, margin in ((clean, _CLEAN_MARGIN), (attacked, 0.0))
        ]
        return descend(self, tf.reduce_mean(losses))

    def _attack(self, x: Tensor, y: Tensor) -> Tensor:
        """PGD behind the dead zone, where each pixel has an interval and no gradient is flat."""
        step = tf.cast(self.optimizer.iterations, tf.int64)
        eps = self.eps * tf.minimum(1.0, tf.cast(step, tf.float32) / self.ramp_steps)
        low, high = _dead_zone(x - eps, self.eps), _dead_zone(x + eps, self.eps)
        x_adv = low + (high - low) * tf.random.stateless_uniform(tf.shape(x), [self.seed, step])
        for share in _ATTACK_STEPS:
            # The summed logits pull all members towards the same wrong class.
            logits = sum(member(x_adv) for member in self.members)
            (slope,) = tf.gradients(_rival_log_odds(logits, y), x_adv)
            x_adv = tf.clip_by_value(x_adv + share * (high - low) * tf.sign(slope), low, high)
        return tf.stop_gradient(x_adv)


def _rival_log_odds(logits: Tensor, classes: Tensor) -> Tensor:
    """log((1 - p) / p) for the given classes.

    Cross-entropy is the softplus of this, so both gradients point the same way, but this one
    does not vanish on confident logits.
    """
    chosen = tf.one_hot(classes, logits.shape[1], on_value=True, off_value=False)
    rivals = tf.reduce_logsumexp(tf.where(chosen, -np.inf, logits), axis=1)
    return rivals - tf.reduce_sum(tf.where(chosen, logits, 0.0), axis=1)
