"""A detector that has a score of its own, such as a binary network or feature squeezing."""

import uuid
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from ..common.checks import Bounds, check_number
from ..models.graph import Tensor
from ..models.interface import inference_only, only_output, probe_images, shaped_for
from ..models.joining import as_predicted


@keras.saving.register_keras_serializable(package="ssc_ensemble")
class ScoreDetector(keras.Layer):
    """In an `Ensemble`, flags the images that `model` scores above `threshold`.

    Args:
        model: a Keras model from images to one number each. Higher is more suspicious. It may
            share layers with the classifier.
        threshold: the highest score that passes. It is read-only; `calibrate` chooses one.
    """

    def __init__(self, model: keras.Model, threshold: float = 0.5, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32"} | kwargs)
        self.model = as_predicted(model)
        self._threshold = check_number("threshold", threshold, -np.inf)
        self.built = True

    @property
    def threshold(self) -> float:
        return self._threshold

    def call(self, images: Tensor) -> Tensor:
        """Each image's score, shape (batch,)."""
        scores = only_output(self.model(images, training=False))
        return ops.reshape(ops.cast(scores, "float32"), (-1,))

    def check_output(self, shape: tuple[int, ...], bounds: Bounds) -> None:
        images = shaped_for(self.model, probe_images(shape, bounds)[:2])
        with inference_only(self.model):
            scores = only_output(self.model(ops.convert_to_tensor(images), training=False))
        if scores.shape[:1] != (2,) or np.prod(scores.shape) != 2:
            raise ValueError(
                "a ScoreDetector's model must return one number for each image, and this one "
                f"returns shape {tuple(scores.shape)} for two; keep only the column that means "
                "'adversarial', as in keras.Model(model.inputs[0], model.outputs[0][:, 1])"
            )

    # Keras cannot load two graphs that share layers, as a scorer and its classifier often do. So
    # the model is hidden from Keras's walk over attributes, and saved here as a copy of its own.

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name != "model"]

    def save_own_variables(self, store: Any) -> None:
        for index, weight in enumerate(self.model.weights):
            store[str(index)] = weight

    def load_own_variables(self, store: Any) -> None:
        for index, weight in enumerate(self.model.weights):
            weight.assign(store[str(index)])

    def get_config(self) -> dict[str, Any]:
        model = keras.saving.serialize_keras_object(self.model)
        return {"name": self.name, "model": model, "threshold": self.threshold}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        model = keras.saving.deserialize_keras_object(_unshared(config["model"], uuid.uuid4().hex))
        return cls(model, config["threshold"], name=config["name"])


def _unshared(config: Any, copy: str) -> Any:
    """A config that shares layers only within itself, and needs no training loss to load."""
    if isinstance(config, list):
        return [_unshared(item, copy) for item in config]
    if not isinstance(config, dict):
        return config
    return {
        key: f"{value}-{copy}" if key == "shared_object_id" else _unshared(value, copy)
        for key, value in config.items()
        if key != "compile_config"
    }
