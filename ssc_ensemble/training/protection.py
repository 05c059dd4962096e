"""Training detectors for a classifier that the user already has."""

import logging
import math
import zlib
from collections.abc import Sequence

import keras
import numpy as np
from scipy.optimize import linear_sum_assignment

from ..common.checks import UNIT_RANGE, Array, Bounds, check_bounds, check_labels
from ..data import Dataset, DataSource, load_dataset
from ..data.dataset import to_bounds
from ..defenses import (
    ContrastSignificantFeatures,
    Ensemble,
    random_masks,
    significant_weights,
    split_and_shuffle,
)
from ..defenses.shuffle import TILINGS
from ..metrics import Rate
from ..models.graph import flatten
from ..models.interface import image_shape, shaped_for
from .baselines import fit_adversarial_detector
from .cloning import fresh_copy
from .fitting import Schedule, fit

DETECTORS = (*TILINGS, "contrast", "random-mask", "reinit", "adversarial-detector")
_TRAINING_STEPS = 1500
_ADVERSARIAL_EPS = 8 / 255  # of the input range
_IMAGES_TO_CHECK = 1000
log = logging.getLogger(__name__)


def protect(
    classifier: keras.Model,
    data: DataSource,
    detectors: Sequence[str] = ("shuffle9", "contrast"),
    *,
    epochs: int | None = None,
    bounds: Bounds = UNIT_RANGE,
    seed: int = 0,
    check_accuracy: bool = True,
) -> Ensemble:
    """Train detectors with the classifier's architecture. The classifier is never changed.

    Args:
        classifier: a trained Sequential or functional image classifier.
        data: anything that `load_dataset` takes; only its training split is trained on.
        detectors: any of "shuffle4", "shuffle9", "shuffle4-disjoint", "shuffle9-disjoint",
            "contrast", "random-mask", "reinit" and "adversarial-detector".
        epochs: per detector. The default is 4 to 30, more for smaller datasets.
        bounds: the range of the classifier's input.
        seed: for the detectors' weights and the order of the tiles.
        check_accuracy: stop if the classifier does no better than chance on `data`.
    """
    names = [detectors] if isinstance(detectors, str) else list(detectors)
    if not names or set(names) - set(DETECTORS):
        raise ValueError(f"detectors must be one or more of {', '.join(DETECTORS)}; got {names}")
    if isinstance(classifier, Ensemble):
        raise ValueError("this is an ensemble already; protect takes a plain classifier")
    bounds, shape = check_bounds(bounds), image_shape(classifier)
    graph = flatten(classifier)
    if graph.steps[0].layer is classifier:
        raise ValueError("protect needs a Sequential or functional model, not a subclassed one")
    if not classifier.trainable_weights:
        raise ValueError("every layer of the classifier is frozen, so a detector could not learn")
    dataset = load_dataset(data, shape=shape, bounds=bounds)
    if not len(dataset.x_train):
        raise ValueError(f"{dataset.name} has no training split to train detectors on")
    alone = Ensemble.around(classifier, dataset.x_train, bounds)
    check_data_fits(alone, dataset, check_accuracy)

    x, y = to_bounds(dataset.x_train, bounds), dataset.y_train
    # The backward pass keeps every activation, but batch normalization needs a few images.
    room = graph.batch_size(dataset.image_shape)
    batch_size = int(np.clip(min(2 * room, len(x) // 16), 4, 64))
    if epochs is None:
        epochs = int(np.clip(math.ceil(_TRAINING_STEPS * batch_size / len(x)), 4, 30))
    schedule = Schedule(epochs, batch_size, learning_rate=0.003)
    masks = []
    if {"contrast", "random-mask"} & set(names):
        # Each image costs one pass for each pixel, so large networks get fewer of both.
        images, pixels = np.clip([2 * room, 4 * room], [8, 16], [200, 400])
        masks = significant_weights(classifier, x[:images], max_pixels=pixels)
        log.info("Significant neurons: %s.", ", ".join(f"{m.sum()} of {m.size}" for m in masks))

    trained = []
    for index, name in enumerate(names):
        log.info("Training %s for %d epochs on %d images.", name, epochs, len(x))
        own_seed = zlib.crc32(f"{name} {index} {seed}".encode())
        detector = fresh_copy(classifier, own_seed)
        if name in TILINGS:
            detector = _behind_shuffle(
                detector, name, alone.image_shape, dataset.image_shape, own_seed
            )
        inputs = shaped_for(alone, x)
        if name == "adversarial-detector":
            eps = _ADVERSARIAL_EPS * (bounds[1] - bounds[0])
            fit_adversarial_detector(
                detector, classifier, inputs, y, eps, schedule, seed=own_seed, bounds=bounds
            )
        else:
            own_masks = {"contrast": masks, "random-mask": random_masks(masks, own_seed)}.get(name)
            callbacks = [ContrastSignificantFeatures(own_masks)] if own_masks else []
            fit(detector, inputs, y, schedule, seed=own_seed, callbacks=callbacks, bounds=bounds)
        trained.append(detector)
    return Ensemble(classifier, trained, bounds, dataset.class_names, image_shape=alone.image_shape)


def check_data_fits(ensemble: Ensemble, data: Dataset, check_accuracy: bool = True) -> None:
    """Refuse data with other classes than the model's, or on which the model is near chance."""
    if data.class_names and data.classes != ensemble.classes:
        raise ValueError(
            f"{data.name} has {data.classes} classes, but the model has {ensemble.classes}"
        )
    for labels in (data.y_train, data.y_test):
        check_labels(labels, len(labels), ensemble.classes, data.name)
    if not check_accuracy:
        return
    few = data.subset(max(0, _IMAGES_TO_CHECK - len(data.x_test)), _IMAGES_TO_CHECK)
    y = np.concatenate([few.y_train, few.y_test])
    splits = few.x_train, few.x_test
    predicted = np.concatenate(
        [ensemble.detect(to_bounds(x, ensemble.bounds)).label for x in splits]
    )
    if _near_chance(predicted, y, ensemble.classes):
        low, high = ensemble.bounds
        raise ValueError(
            f"the model's accuracy on {data.name} is {np.mean(predicted == y):.1%}, near chance. "
            f"Likely causes: its input range is not {low:g} to {high:g} (set bounds, or --bounds), "
            "or its class order differs from the data's (folders are sorted by name)"
        )


def _near_chance(predicted: Array, y: Array, classes: int) -> bool:
    confusion = np.zeros((classes, classes))
    np.add.at(confusion, (y, predicted), 1 / len(y))
    accuracy = Rate.of(predicted == y)
    # Guessing with the model's own frequencies, so that always naming the largest class is chance.
    chance = confusion.sum(axis=0) @ confusion.sum(axis=1) if len(set(y)) > 1 else 1 / classes
    reordered = confusion[linear_sum_assignment(confusion, maximize=True)].sum()
    return bool(
        accuracy < chance + min(chance, 0.1 * (1 - chance)) or reordered > accuracy.high + 0.2
    )


def _behind_shuffle(
    network: keras.Model, name: str, input_shape: tuple[int, ...], shape: tuple[int, ...], seed: int
) -> keras.Model:
    """The tiles are resized to the original size, so that any architecture takes them."""
    images = keras.Input(input_shape)
    front = [
        keras.layers.Reshape(shape, dtype="float32"),
        split_and_shuffle(*TILINGS[name], seed=seed),
        keras.layers.Resizing(*shape[:2], dtype="float32"),
        keras.layers.Reshape(input_shape, dtype="float32"),
    ]
    return keras.Model(images, network(keras.Sequential(front, name=f"{name}_tiles")(images)))
