"""A network's responses, layer by layer."""

import keras
from keras import layers, ops
from numpy.typing import ArrayLike

from ..common.checks import Array
from .graph import flatten

_FINISHES_A_LAYER = (layers.MaxPooling2D, layers.BatchNormalization, layers.ReLU, layers.Activation)


def layer_activations(model: keras.Model, x: ArrayLike) -> list[Array]:
    """The output of each Conv2D and Dense layer, after any pooling, normalization and ReLU.

    Args:
        model: a Sequential or functional model.
        x: the images, which go through it as one batch.
    """
    graph = flatten(model)
    slots: list[int] = []
    for step in graph.steps:
        if isinstance(step.layer, layers.Conv2D | layers.Dense):
            slots.append(step.writes[0])
        elif isinstance(step.layer, _FINISHES_A_LAYER) and slots[-1:] == list(step.reads):
            slots[-1] = step.writes[0]
    values = graph.slots(ops.convert_to_tensor(x, "float32"))
    return [ops.convert_to_numpy(values[slot]) for slot in slots]
