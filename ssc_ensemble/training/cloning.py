"""An untrained twin of a user's model."""

from typing import Any

import keras
import numpy as np

from ..models.graph import all_layers

_MOST_MOMENTUM = 0.9  # batch normalization must settle within a short run


def fresh_copy(model: keras.Model, seed: int) -> keras.Model:
    """The same architecture with new weights, sharing no variable with `model`.

    Frozen layers, such as a pretrained backbone, keep their weights, and so do layers that have
    nothing to train, such as an adapted Normalization.
    """
    config = keras.saving.serialize_keras_object(model)
    config.pop("compile_config", None)
    classes = {type(layer).__name__: type(layer) for layer in all_layers(model)}
    custom = {
        name: kind for name, kind in classes.items() if not kind.__module__.startswith("keras.")
    }
    try:
        # The configuration was made a line ago from a live model, so its lambdas are the caller's.
        copy = keras.saving.deserialize_keras_object(
            _reseeded(config, np.random.default_rng(seed)), custom, safe_mode=False
        )
    except (TypeError, ValueError, NotImplementedError) as error:
        raise ValueError(
            "the classifier cannot be rebuilt from its get_config(), so no detector can copy it; "
            f"build one yourself and pass it to Ensemble ({str(error).splitlines()[-1]})"
        ) from error
    for old, new in zip(all_layers(model), all_layers(copy), strict=True):
        if not old.trainable_weights:
            new.set_weights(old.get_weights())
            if isinstance(new, keras.layers.Normalization):
                new.finalize_state()
    return copy


def _reseeded(config: Any, random: np.random.Generator) -> Any:
    if isinstance(config, list | tuple):
        return type(config)(_reseeded(item, random) for item in config)
    if not isinstance(config, dict):
        return config
    config = {key: _reseeded(value, random) for key, value in config.items()}
    if str(config.get("module")).startswith("keras.") and isinstance(config.get("config"), dict):
        options = config["config"]
        if "seed" in options:
            options["seed"] = int(random.integers(2**31))
        if config["class_name"] == "BatchNormalization":
            options["momentum"] = min(options["momentum"], _MOST_MOMENTUM)
    return config
