"""Adversarial training for a defense that may abstain."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..attacks.losses import rival_log_odds
from ..common.budget import check_budget
from ..common.checks import UNIT_RANGE, Bounds, check_bounds, check_count
from ..data import DataSource, load_dataset
from ..data.dataset import to_bounds
from ..data.identity import pack_digests
from ..defenses import Ensemble
from ..defenses.ensemble import check_destination
from ..models import robust_cnn
from ..models.graph import Tensor
from .calibration import calibrate, check_rate, held_out_count
from .checkpoints import Checkpoint, key_of
from .fitting import Schedule, descend, run_epochs

HARDENING = Schedule(epochs=24, batch_size=128, learning_rate=0.003, weight_decay=0.02, shift=1)
_RAMP_SHARE = 0.2  # of training, during which eps grows from zero
_ATTACK_STEPS = (0.6, 0.5, 0.4, 0.3, 0.2)  # as shares of the width of each pixel's interval
_CLEAN_MARGIN = 1.0


def harden(
    data: DataSource,
    eps: float | None = None,
    false_positive_rate: float = 0.02,
    *,
    members: int = 1,
    epochs: int | None = None,
    shape: tuple[int, ...] | None = None,
    class_names: Sequence[str] | None = None,
    bounds: Bounds = UNIT_RANGE,
    seed: int = 0,
    checkpoint: str | Path | bool | None = True,
    out: str | Path | None = None,
) -> Ensemble:
    """Train an Ensemble that is either right or abstains under L-infinity attacks of size `eps`.

    Args:
        data: anything that `load_dataset` takes. Its test split is never looked at.
        eps: the attacker's budget, in the units of `bounds`; 0.3 of that range by default.
        false_positive_rate: the share of clean images to flag. The threshold is set on training
            images that the networks never see.
        members: how many networks must agree. They are trained together, against a joint attack.
        epochs: passes over the training images; 24 by default.
        shape: the (height, width, channels) to resize image files to.
        class_names: the ensemble's classes, in order; the data's own by default.
        bounds: the range of the input that the ensemble will take.
        seed: for the weights, the order of the images and the attacks.
        checkpoint: an `.npz` file to save each epoch to: one in the cache by default, and none if
            False. A call with the same settings and data resumes from it. Success removes it.
        out: a `.keras` file to save the ensemble to, before the checkpoint is removed.
    """
    low, high = bounds = check_bounds(bounds)
    eps = check_budget(eps, bounds)
    unit_eps = eps / (high - low)
    check_count("members", members)
    out = None if out is None else check_destination(out)
    dataset = load_dataset(data, shape=shape, bounds=bounds, class_names=class_names)
    if not len(dataset.x_train):
        raise ValueError(f"{dataset.name} has no training split to train on")
    if dataset.classes < 2:
        raise ValueError(f"{dataset.name} has only one class, and a classifier needs two or more")
    held_out = held_out_count(len(dataset.x_train))
    check_rate(false_positive_rate, held_out)
    x, y = dataset.x_train[held_out:], dataset.y_train[held_out:]

    seeds = np.random.default_rng(seed).integers(2**31, size=members).tolist()
    networks = [robust_cnn(dataset.image_shape, dataset.classes, seed=each) for each in seeds]
    schedule = HARDENING if epochs is None else replace(HARDENING, epochs=epochs)
    ramp_steps = _RAMP_SHARE * schedule.epochs * schedule.steps_per_epoch(len(x))
    trainer = _AdversarialTrainer(networks, unit_eps, ramp_steps, seed)
    trainer.compile(schedule.optimizer(len(x)))
    key = key_of("harden", x, y, dataset.classes, unit_eps, members, schedule, seed)
    progress = Checkpoint.at(checkpoint, key)
    run_epochs(trainer, x, y, schedule, seed, checkpoint=progress)

    networks = [_behind_dead_zone(network, eps, bounds) for network in networks]
    ensemble = Ensemble(
        networks[0],
        networks[1:],
        bounds,
        dataset.class_names,
        min_margin=0,
        trained_on=pack_digests(dataset.x_train),
    )
    unseen = to_bounds(dataset.x_train[:held_out], bounds)
    ensemble = calibrate(ensemble, unseen, false_positive_rate)
    if out:
        ensemble.save(out)
    progress.remove()
    return ensemble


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
            tf.nn.softplus(rival_log_odds(y, member(images)) + margin)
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
            (slope,) = tf.gradients(rival_log_odds(y, logits), x_adv)
            x_adv = tf.clip_by_value(x_adv + share * (high - low) * tf.sign(slope), low, high)
        return tf.stop_gradient(x_adv)
