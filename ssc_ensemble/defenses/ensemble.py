"""A classifier and the detectors that must agree with it."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from keras import ops
from numpy.typing import ArrayLike

from ..common.batches import map_batches
from ..common.checks import UNIT_RANGE, Array, Bounds, check_bounds, check_images, check_number
from ..common.files import atomic_path
from ..metrics import Verdict
from ..models.graph import Tensor, flatten
from ..models.interface import Head, head_of, input_shape, never_alone, shaped_for

FORMAT_VERSION = 1
_FEW_IMAGES = 4
_LARGEST_MARGIN = 80.0  # float32 probabilities hold no more, and logits should score alike


@keras.saving.register_keras_serializable(package="ssc_ensemble")
class Ensemble(keras.Model):
    """Labels an image with `classifier`, and flags it if any detector disagrees.

    Calling the model, `predict` and an exported SavedModel give a dict of `label`, `flagged` and
    `score`. `detect` gives the same, after checking its input.

    Args:
        classifier: the model whose label is reported. It is never changed.
        detectors: models over the same classes and images.
        bounds: the range of the members' input.
        class_names: a name for each class, stored with the ensemble.
        min_margin: also flag an image if any member prefers the label by less than this many
            logits. With it, `detectors` may be empty.
        image_shape: one image's shape, if the classifier does not fix it.
    """

    def __init__(
        self,
        classifier: keras.Model,
        detectors: Sequence[keras.Model],
        bounds: Bounds = UNIT_RANGE,
        class_names: Sequence[str] | None = None,
        min_margin: float | None = None,
        image_shape: Sequence[int] | None = None,
        **kwargs: Any,
    ) -> None:
        # A saved file carries these, because Keras builds the members only after loading them all.
        heads = [Head(**head) for head in kwargs.pop("heads", ())]
        super().__init__(**{"dtype": "float32"} | kwargs)
        if not isinstance(detectors, Sequence):
            raise TypeError("detectors must be a list of Keras models, such as [detector]")
        if not detectors and min_margin is None:
            raise ValueError("an Ensemble without detectors or a min_margin would flag nothing")
        shape: Any = input_shape(classifier) if image_shape is None else tuple(image_shape)
        if shape is None or None in shape:
            raise ValueError("the classifier does not fix its input size; pass image_shape")
        self.classifier = classifier
        self.detectors = list(detectors)
        self.image_shape = tuple(int(size) for size in shape)
        self.bounds = check_bounds(bounds)
        self.min_margin = check_number("min_margin", min_margin or 0, high=_LARGEST_MARGIN)

        self._heads = heads or [head_of(member, shape, self.bounds) for member in self.members]
        counts = [head.classes for head in self._heads]
        if len(set(counts)) > 1:
            raise ValueError(f"the members must have the same number of classes, got {counts}")
        self.classes = counts[0]
        names = range(self.classes) if class_names is None else class_names
        self.class_names = tuple(map(str, names))
        if len(self.class_names) != self.classes:
            raise ValueError(f"got {len(names)} class names for {self.classes} classes")
        self._batch_size = cache(
            lambda: min(flatten(member).batch_size(shape, 256) for member in self.members)
        )
        self._compiled, self._first_call = cache(self._compile_forward), True
        # Keras exports a subclassed model only after a call has shown its input.
        self(keras.Input(self.image_shape))

    @classmethod
    def around(cls, model: keras.Model, images: Array, bounds: Bounds) -> Self:
        """`model` itself if it is an ensemble, or else one around it that never flags."""
        if not isinstance(model, cls):
            return cls(
                model, [], bounds, min_margin=0, image_shape=shaped_for(model, images).shape[1:]
            )
        if bounds[0] < model.bounds[0] or bounds[1] > model.bounds[1]:
            raise ValueError(f"bounds {bounds} reach outside the ensemble's own, {model.bounds}")
        return model

    @property
    def members(self) -> list[keras.Model]:
        return [self.classifier, *self.detectors]

    def detect(self, x: ArrayLike) -> Verdict:
        """Each image's `label`, whether it is `flagged`, and its `score`.

        The score is `min_margin` minus the smallest logit margin by which a member prefers the
        label. Higher is more suspicious, and above zero is flagged.
        """
        images = shaped_for(self, check_images(x, self.bounds))
        if not len(images):
            return Verdict(np.zeros(0, np.int64), np.zeros(0, bool), np.zeros(0, np.float32))

        forward = self._forward_for(len(images))

        def judge(batch: Array) -> tuple[Array, ...]:
            label, flagged, score = (
                ops.convert_to_numpy(part) for part in Verdict(**forward(batch))
            )
            return label.astype(np.int64), flagged, score

        return Verdict(
            *map_batches(judge, images, batch_size=self._batch_size(), description="detect")
        )

    def _forward_for(self, count: int) -> Callable[[Array], dict[str, Tensor]]:
        if keras.backend.backend() != "tensorflow":
            return lambda batch: self.call(ops.convert_to_tensor(batch))
        # Compiling takes several times as long as one small call, which may be the only one.
        once, self._first_call = self._first_call and count <= _FEW_IMAGES, False
        return partial(never_alone, self.call) if once else self._compiled()

    def _compile_forward(self) -> Callable[[Array], dict[str, Tensor]]:
        # One graph for every batch size, where `predict` would trace again and set up a pipeline.
        images = tf.TensorSpec((None, *self.image_shape))
        forward = tf.function(lambda batch: never_alone(self.call, batch), autograph=False)
        return forward.get_concrete_function(images)

    def call(self, images: Tensor) -> dict[str, Tensor]:
        logits = ops.stack(
            [
                head.logits(member(images, training=False))
                for member, head in zip(self.members, self._heads, strict=True)
            ]
        )
        votes = ops.argmax(logits, axis=-1)
        chosen = ops.one_hot(votes[0], self.classes) > 0
        margins = ops.max(ops.where(chosen, logits, -np.inf), axis=-1)
        margins -= ops.max(ops.where(chosen, -np.inf, logits), axis=-1)
        score = self.min_margin - ops.clip(
            ops.min(margins, axis=0), -_LARGEST_MARGIN, _LARGEST_MARGIN
        )
        dissent = ops.any(ops.not_equal(votes, votes[0]), axis=0)
        broken = ops.any(ops.isnan(logits), axis=(0, 2))
        return {"label": votes[0], "flagged": dissent | broken | (score > 0), "score": score}

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        """The members are built already."""

    def compute_output_spec(self, images: keras.KerasTensor) -> dict[str, keras.KerasTensor]:
        kinds = {"label": "int32", "flagged": "bool", "score": "float32"}
        return {name: keras.KerasTensor(images.shape[:1], kind) for name, kind in kinds.items()}

    def save(self, filepath: str | Path, overwrite: bool = True, **kwargs: Any) -> None:
        """Write a `.keras` file. An existing one is replaced only by a complete new one."""
        path = Path(filepath)
        if path.suffix != ".keras":
            raise ValueError(f"{path}: an ensemble is saved as a .keras file")
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists already")
        with atomic_path(path) as scratch:
            super().save(scratch, **kwargs)

    def get_config(self) -> dict[str, Any]:
        members = [keras.saving.serialize_keras_object(member) for member in self.members]
        for member in members:
            # A member's custom loss or metric must not stop the ensemble from loading.
            member.pop("compile_config", None)
        return {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "members": members,
            "heads": [asdict(head) for head in self._heads],
            "bounds": list(self.bounds),
            "class_names": list(self.class_names),
            "min_margin": self.min_margin,
            "image_shape": list(self.image_shape),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(config)
        if (version := config.pop("format_version")) > FORMAT_VERSION:
            raise ValueError(
                f"this ensemble has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade ssc-ensemble"
            )
        classifier, *detectors = map(keras.saving.deserialize_keras_object, config.pop("members"))
        return cls(classifier, detectors, **config)
