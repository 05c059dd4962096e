"""The jobs that look inside trained networks."""

import keras
import numpy as np

from ..attacks import loss_gradient
from ..metrics.cka import gram_cka, gram_matrix
from ..metrics.jackknife import image_subsets
from ..models import layer_activations
from .jobs import Arrays
from .train_jobs import unpack


def compare_layers(first: keras.Model, second: keras.Model, data: Arrays, count: int) -> Arrays:
    """CKA, with a row for each layer and a column for each of the jackknife's image subsets."""
    x = unpack(data, count)[0]
    subsets = [np.ix_(kept, kept) for kept in image_subsets(len(x))]
    grams = (map(gram_matrix, layer_activations(model, x)) for model in (first, second))
    cka = [[gram_cka(a[kept], b[kept]) for kept in subsets] for a, b in zip(*grams, strict=True)]
    return {"cka": np.array(cka), "count": np.array(len(x))}


def gradient_maps(networks: tuple[keras.Model, ...], data: Arrays, count: int) -> Arrays:
    x, y = unpack(data, count)
    return {"maps": np.stack([loss_gradient(network, x, y) for network in networks])}


def target_gradients(
    classifier: keras.Model, detector: keras.Model, data: Arrays, count: int, target: int
) -> Arrays:
    """The ensemble paper's Figure 1: the loss gradient for a target class, in both domains."""
    x, y = unpack(data)
    x = x[np.argsort(-y, kind="stable")[:count]]  # the last class, as the paper shows a nine
    targets = np.full(len(x), target)
    _, shuffle, network = detector.layers
    tiles = shuffle(x).numpy()
    return {
        "image": x,
        "tiles": tiles,
        "classifier": loss_gradient(classifier, x, targets),
        "detector_on_tiles": loss_gradient(network, tiles, targets),
        "detector": loss_gradient(detector, x, targets),
    }
