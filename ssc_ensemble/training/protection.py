"""Training detectors for a classifier that the user already has."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np

from ..common.checks import UNIT_RANGE, Array, Bounds, check_bounds
from ..data import DataSource
from ..data.dataset import to_bounds
from ..data.identity import pack_digests
from ..defenses import Ensemble
from ..defenses.ensemble import check_destination
from .calibration import calibrate, check_rate, held_out_count
from .checkpoints import Checkpoint, key_of
from .cloning import architecture_of
from .detectors import DETECTORS, significant_masks, train_detector
from .fitting import Schedule, training_batch_size
from .given_model import copyable, data_for, warn_of_absent_classes

_TRAINING_STEPS = 1500
log = logging.getLogger(__name__)


def protect(
    classifier: keras.Model,
    data: DataSource,
    detectors: Sequence[str] = ("shuffle9", "contrast"),
    *,
    epochs: int | None = None,
    schedule: Schedule | None = None,
    false_positive_rate: float | None = None,
    shape: tuple[int, ...] | None = None,
    class_names: Sequence[str] | None = None,
    bounds: Bounds = UNIT_RANGE,
    seed: int = 0,
    check_accuracy: bool = True,
    checkpoint: str | Path | bool | None = True,
    out: str | Path | None = None,
) -> Ensemble:
    """Train detectors with the classifier's architecture. The classifier is never changed.

    Args:
        classifier: a trained Sequential or functional image classifier.
        data: anything that `load_dataset` takes; only its training split is trained on.
        detectors: any of "shuffle4", "shuffle9", "shuffle4-disjoint", "shuffle9-disjoint",
            "contrast", "random-mask", "reinit" and "adversarial-detector".
        epochs: per detector. The default is 4 to 30, more for smaller datasets.
        schedule: the rest of the training recipe. The default is cautious, to suit any model.
        false_positive_rate: the share of clean images to flag, set on training images that the
            detectors never see. Without it, any dissent is flagged.
        shape: the (height, width, channels) to resize image files to, if the model takes any size.
        class_names: the names of the classifier's outputs, to match the data's classes with.
        bounds: the range of the classifier's input.
        seed: for the detectors' weights and the order of the tiles.
        check_accuracy: stop if another input range, preprocessing or class order fits better.
        checkpoint: an `.npz` path to save each epoch beside: one in the cache by default, and none
            if False. A call with the same settings and data resumes from it. Success removes it.
        out: a `.keras` file to save the ensemble to, before the checkpoint is removed.
    """
    names = [detectors] if isinstance(detectors, str) else list(detectors)
    if not names or set(names) - set(DETECTORS):
        raise ValueError(f"detectors must be one or more of {', '.join(DETECTORS)}; got {names}")
    bounds, classifier = check_bounds(bounds), copyable(classifier, shape)
    if out is not None:
        # Each member takes at least a byte for each weight.
        out = check_destination(out, (1 + len(names)) * classifier.count_params())
    dataset, alone = data_for(classifier, data, shape, class_names, bounds, check_accuracy)
    warn_of_absent_classes(dataset, alone.classes, "the guard will flag images of those classes")

    held_out = 0
    if false_positive_rate is not None:
        held_out = held_out_count(len(dataset.x_train))
        check_rate(false_positive_rate, held_out)
    x, y = to_bounds(dataset.x_train[held_out:], bounds), dataset.y_train[held_out:]
    schedule = schedule or _default_schedule(len(x), training_batch_size(classifier, x, 64))
    if epochs is not None:
        schedule = replace(schedule, epochs=epochs)
    model = architecture_of(classifier), *classifier.get_weights()
    progress = Checkpoint.at(checkpoint, key_of("protect", x, y, schedule, bounds, seed, *model))

    specs, masks = [DETECTORS[name] for name in names], []
    if any(spec.mask for spec in specs):
        masks = _masks(classifier, x, progress.part("masks"))
    trained = []
    for position, spec in enumerate(specs):
        log.info("Training %s for %d epochs on %d images.", spec.name, schedule.epochs, len(x))
        detector = train_detector(
            spec,
            classifier,
            x,
            y,
            schedule,
            seed=seed,
            position=position,
            masks=masks,
            bounds=bounds,
            checkpoint=progress.part(f"{position}-{spec.name}"),
        )
        trained.append(detector)

    ensemble = Ensemble(
        classifier,
        trained,
        bounds,
        dataset.class_names,
        image_shape=alone.image_shape,
        trained_on=pack_digests(dataset.x_train),
    )
    if false_positive_rate is not None:
        unseen = to_bounds(dataset.x_train[:held_out], bounds)
        ensemble = calibrate(ensemble, unseen, false_positive_rate)
    if out:
        ensemble.save(out)
    progress.remove()
    return ensemble


def _masks(classifier: keras.Model, x: Array, checkpoint: Checkpoint) -> list[Array]:
    _, masks = checkpoint.load()
    if not masks:
        masks = significant_masks(classifier, x)
        checkpoint.save(masks)
    log.info("Significant neurons: %s.", ", ".join(f"{m.sum()} of {m.size}" for m in masks))
    return masks


def _default_schedule(images: int, batch_size: int) -> Schedule:
    epochs = int(np.clip(math.ceil(_TRAINING_STEPS * batch_size / images), 4, 30))
    return Schedule(epochs, batch_size, learning_rate=0.003)
