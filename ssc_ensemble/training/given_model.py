"""What `protect` and `harden` check about a user's model and its data, before any training."""

import logging
from collections.abc import Sequence

import keras
import numpy as np

from ..adaptive.setup import check_dataset
from ..common.checks import Bounds
from ..data import Dataset, DataSource, load_dataset
from ..data.reading import some_of
from ..defenses import Ensemble
from ..models.front import own_resize, shape_to_read
from ..models.joining import as_predicted
from .cloning import check_copyable

log = logging.getLogger(__name__)


def copyable(model: keras.Model, shape: tuple[int, ...] | None) -> keras.Model:
    """The classifier as its `predict` computes it, if a copy of it can be trained."""
    if isinstance(model, Ensemble):
        raise ValueError("this is an ensemble already; give a plain classifier")
    model = as_predicted(model, shape)
    check_copyable(model)
    return model


def data_for(
    classifier: keras.Model,
    data: DataSource,
    shape: tuple[int, ...] | None,
    class_names: Sequence[str] | None,
    bounds: Bounds,
    check_accuracy: bool,
) -> tuple[Dataset, Ensemble]:
    """The data at the classifier's size and in its class order, and the classifier undefended."""
    shape = shape or shape_to_read(classifier)
    resize = own_resize(classifier, shape)
    dataset = load_dataset(data, shape=shape, bounds=bounds, class_names=class_names, resize=resize)
    check_training_split(dataset)
    alone = Ensemble.around(classifier, dataset.x_train, bounds)
    dataset = load_dataset(dataset, class_names=class_names, classes=alone.classes)
    check_dataset(alone, dataset, check_accuracy)
    return dataset, alone


def check_training_split(dataset: Dataset) -> None:
    if not len(dataset.x_train):
        raise ValueError(f"{dataset.name} has no training split to train on")


def warn_of_absent_classes(dataset: Dataset, classes: int, consequence: str) -> None:
    absent = np.setdiff1d(np.arange(classes), dataset.y_train)
    if len(absent):
        names = [dataset.class_names[each] if dataset.class_names else str(each) for each in absent]
        log.warning("There are no training images of %s, so %s.", some_of(names), consequence)
