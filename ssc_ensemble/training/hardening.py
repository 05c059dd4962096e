"""`harden`: an adversarially trained classifier that abstains when its margin is small."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np

from ..attacks.ball import Ball
from ..common.budget import check_budget
from ..common.checks import UNIT_RANGE, Array, Bounds, check_bounds, check_count, check_norm
from ..data import Dataset, DataSource, load_dataset
from ..data.dataset import to_bounds
from ..data.identity import pack_digests
from ..defenses import Ensemble
from ..defenses.ensemble import check_destination
from ..models import robust_cnn
from ..models.interface import shaped_for
from .adversarial import AdversarialTrainer
from .calibration import calibrate, check_rate, held_out_count
from .checkpoints import Checkpoint, key_of
from .cloning import architecture_of, trained_copy
from .fitting import Schedule, run_epochs, training_batch_size
from .given_model import check_training_split, copyable, data_for, warn_of_absent_classes
from .mirroring import mirroring_keeps_labels
from .ramp import Ramp

FROM_SCRATCH = Schedule(36, 128, learning_rate=0.003, weight_decay=0.05, muon_rate=0.02)
FINE_TUNING = Schedule(30, 128, learning_rate=0.003, weight_decay=0.05)
RAMP_EPOCHS = 22  # ink and paper take fewer
_RAMP_BUDGET = 7 / 6  # times eps; little more gets past a ramp, and the guard outlasts its budget
_PIXELS_PER_SHIFT = 16  # of an image's side
log = logging.getLogger(__name__)


def harden(
    data: DataSource,
    eps: float | None = None,
    false_positive_rate: float = 0.02,
    *,
    model: keras.Model | None = None,
    norm: float | str = "inf",
    members: int = 1,
    epochs: int | None = None,
    schedule: Schedule | None = None,
    shape: tuple[int, ...] | None = None,
    class_names: Sequence[str] | None = None,
    bounds: Bounds = UNIT_RANGE,
    seed: int = 0,
    check_accuracy: bool = True,
    checkpoint: str | Path | bool | None = True,
    out: str | Path | None = None,
) -> Ensemble:
    """Train an Ensemble that is either right or abstains under attacks of size `eps`.

    Args:
        data: anything that `load_dataset` takes; only its training split is trained on.
        eps: the attacker's budget, in the units of `bounds`; 0.3 of that range by default.
        false_positive_rate: the share of clean images to flag. The threshold is set on training
            images that are kept out of this training.
        model: a trained Sequential or functional classifier, to fine-tune a copy of. It is never
            changed. Without it, `models.robust_cnn` is trained from scratch.
        norm: "inf" or 2.
        members: how many networks must agree. They are trained together, against a joint attack.
        epochs: passes over the training images.
        schedule: the rest of the training recipe. The default suits the data and the model.
        shape: the (height, width, channels) to resize image files to, unless `model` fixes it.
        class_names: the classes, in the order of the outputs; the data's own by default.
        bounds: the range of the input of `model`, and of the ensemble.
        seed: for the weights, the order of the images and the attacks.
        check_accuracy: stop if another input range, preprocessing or class order fits `model`
            better.
        checkpoint: an `.npz` file to save each epoch to: one in the cache by default, and none if
            False. A call with the same settings and data resumes from it. Success removes it.
        out: a `.keras` file to save the ensemble to, before the checkpoint is removed.
    """
    bounds, norm = check_bounds(bounds), check_norm(norm)
    seeds = np.random.default_rng(seed).integers(2**31, size=check_count("members", members))
    model = None if model is None else copyable(model, shape)
    if out is not None:
        out = check_destination(out, members * model.count_params() if model else 1)
    if model is None:
        dataset = _data_for_new_networks(data, shape, class_names, bounds)
        networks = [robust_cnn(dataset.image_shape, dataset.classes, int(each)) for each in seeds]
    else:
        dataset, alone = data_for(model, data, shape, class_names, bounds, check_accuracy)
        warn_of_absent_classes(dataset, alone.classes, "the hardened model will forget them")
        networks = [trained_copy(model, int(each)) for each in seeds]
    eps = check_budget(eps, bounds, norm, math.prod(dataset.image_shape))
    held_out = held_out_count(len(dataset.x_train))
    check_rate(false_positive_rate, held_out)

    # A new network takes pixels in [0, 1] whatever the bounds, and a given one what it took.
    inner = UNIT_RANGE if model is None else bounds
    unit_eps = eps / (bounds[1] - bounds[0])
    ramp = None if norm == 2 else Ramp.from_histogram(dataset.x_train, unit_eps)
    ramp = ramp and ramp.within(inner)
    ball = Ball((unit_eps if model is None else eps) * (_RAMP_BUDGET if ramp else 1), norm, inner)
    images, labels = to_bounds(dataset.x_train, inner), dataset.y_train
    x, y = images[held_out:], labels[held_out:]
    schedule = schedule or _default_schedule(networks[0], x, y, ramp, is_new=model is None)
    schedule = schedule if epochs is None else replace(schedule, epochs=epochs)
    log.info("%s", _plan(schedule, len(x), ramp))

    batches = schedule.epochs * schedule.steps_per_epoch(len(x))
    checked = images[:held_out], labels[:held_out]
    trainer = AdversarialTrainer(networks, ball, ramp, checked, batches, seed)
    trainer.compile(schedule.optimizer(len(x)))
    start = architecture_of(networks[0]), *trainer.get_weights()
    progress = Checkpoint.at(checkpoint, key_of("harden", x, y, ball, schedule, seed, *start))
    run_epochs(trainer, x, y, schedule, seed, checkpoint=progress)

    classifier, *others = (_with_front(each, bounds, inner, ramp) for each in networks)
    ensemble = Ensemble(
        classifier,
        others,
        bounds,
        dataset.class_names,
        min_margin=0,
        image_shape=shaped_for(classifier, x).shape[1:],
        trained_on=pack_digests(dataset.x_train),
    )
    unseen = to_bounds(dataset.x_train[:held_out], bounds)
    ensemble = calibrate(ensemble, unseen, false_positive_rate)
    _warn_if_guessing(ensemble, unseen, labels[:held_out])
    if out:
        ensemble.save(out)
    progress.remove()
    return ensemble


def _data_for_new_networks(
    data: DataSource,
    shape: tuple[int, ...] | None,
    class_names: Sequence[str] | None,
    bounds: Bounds,
) -> Dataset:
    dataset = load_dataset(data, shape=shape, bounds=bounds, class_names=class_names)
    check_training_split(dataset)
    if dataset.classes < 2:
        raise ValueError(f"{dataset.name} has only one class, and a classifier needs two or more")
    return dataset


def _default_schedule(
    network: keras.Model, x: Array, y: Array, ramp: Ramp | None, is_new: bool
) -> Schedule:
    schedule = FROM_SCRATCH if is_new else FINE_TUNING
    batch_size = training_batch_size(network, x, schedule.batch_size)
    return replace(
        schedule,
        epochs=RAMP_EPOCHS if ramp else schedule.epochs,
        batch_size=batch_size,
        learning_rate=schedule.learning_rate * math.sqrt(batch_size / schedule.batch_size),
        shift=min(x.shape[1:3]) // _PIXELS_PER_SHIFT,
        flip=mirroring_keeps_labels(x, y),
    )


def _plan(schedule: Schedule, images: int, ramp: Ramp | None) -> str:
    return (
        f"Training for {schedule.epochs} epochs on {images} images"
        + (" and their mirror images" if schedule.flip else "")
        + (f", behind a ramp from {ramp.start:.3g} to {ramp.end:.3g}." if ramp else ".")
    )


def _warn_if_guessing(ensemble: Ensemble, x: Array, y: Array) -> None:
    """Where eps hides the classes, the best defense is to ignore the image."""
    if np.sum(ensemble.detect(x).label == y) <= np.bincount(y).max():
        log.warning(
            "The hardened model is no more accurate than a constant guess. Use a smaller eps, more "
            "images or epochs, or fewer frozen layers."
        )


def _with_front(
    network: keras.Model, bounds: Bounds, inner: Bounds, ramp: Ramp | None
) -> keras.Model:
    """`network` behind its ramp, taking pixels within `bounds` in place of `inner`."""
    front = ramp.layers() if ramp else []
    if inner != bounds:
        scale = (inner[1] - inner[0]) / (bounds[1] - bounds[0])
        front.insert(0, keras.layers.Rescaling(scale, inner[0] - scale * bounds[0]))
    if not front:
        return network
    images = pixels = keras.Input(network.input_shape[1:])
    for layer in front:
        pixels = layer(pixels)
    return keras.Model(images, network(pixels))
