"""Copies of a user's model that can be trained without touching it."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

from ..common.wording import for_reader
from ..models.graph import all_layers, flatten

_MOST_MOMENTUM = 0.9  # batch normalization must settle within a short run
# Keras numbers its layers anew each time that a model is built, and its wiring names them.
_ACCIDENTAL = ("name", "shared_object_id", "keras_history", "input_layers", "output_layers", "seed")


def check_copyable(model: keras.Model) -> None:
    """Refuse a model whose twin could not be trained."""
    if flatten(model).steps[0].layer is model:
        raise ValueError("a Sequential or functional model is needed, not a subclassed one")
    for layer in all_layers(model):
        if mode := getattr(layer, "quantization_mode", None):
            raise ValueError(
                f"the layer {layer.name!r} is quantized ({mode}), so a copy could not train "
                "it; use the model from before it was quantized"
            )
    uses = Counter(layer for layer, _ in _layer_pairs(model, model) if layer.weights)
    if shared := [layer.name for layer, count in uses.items() if count > 1]:
        raise ValueError(
            f"nested models share the layer {shared[0]!r}, and Keras loses that when it copies or "
            "saves them; call the layer twice within one model instead"
        )
    if not model.trainable_weights:
        raise ValueError("every layer of the classifier is frozen, so a copy could not learn")


def fresh_copy(model: keras.Model, seed: int) -> keras.Model:
    """The same architecture with new weights, sharing no variable with `model`.

    Whatever training would not change keeps its value: a frozen backbone, the kernels under
    LoRA, an adapted Normalization.
    """
    return _copy(model, seed, kept=_fixed_weights(model))


def trained_copy(model: keras.Model, seed: int) -> keras.Model:
    """The same function, sharing no variable with `model`. `seed` is for dropout and its like."""
    return _copy(model, seed, kept=set(map(id, model.weights)))


def _copy(model: keras.Model, seed: int, kept: set[int]) -> keras.Model:
    with _refusing():
        config, custom = _config(model)
        # The configuration was made a line ago from a live model, so its lambdas are the caller's.
        copy = keras.saving.deserialize_keras_object(
            _reseeded(config, np.random.default_rng(seed)), custom, safe_mode=False
        )
        fixed = _fixed_weights(model)
        for old, new in _layer_pairs(model, copy):
            for weight, twin in zip(old.weights, new.weights, strict=True):
                if id(weight) in kept:
                    twin.assign(weight)
                if id(weight) in fixed:
                    twin.trainable = False
            # A custom layer's configuration does not say which of its parts are frozen.
            for part, twin in zip(all_layers(old), all_layers(new), strict=True):
                if isinstance(part, keras.layers.BatchNormalization) and not part.trainable:
                    twin.trainable = False
    for layer in all_layers(copy):
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()
    return copy


def rebuilt_for(model: keras.Model, input_shape: tuple[int, ...]) -> keras.Model | None:
    """An untrained `model` for images of another size, or None if something fixes its size."""
    if _fixed_weights(model):
        return None  # what is frozen was learned at the old size
    try:
        rebuilt = keras.models.clone_model(model, keras.Input(input_shape))
    except Exception:  # a layer fails in its own way at a size that it was not made for
        return None
    return rebuilt if rebuilt.output_shape == model.output_shape else None


def architecture_of(model: keras.Model) -> str:
    """A description that is the same each time that the model is built or loaded."""

    def essential(config: Any) -> Any:
        if isinstance(config, dict):
            return {
                key: essential(value) for key, value in config.items() if key not in _ACCIDENTAL
            }
        return list(map(essential, config)) if isinstance(config, list | tuple) else config

    with _refusing():
        return repr(essential(_config(model)[0]))


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a layer's own code runs here, and may raise anything
        cause = (str(error).strip() or type(error).__name__).splitlines()[-1][:200]
        where = for_reader(python="", command=" in Python")
        raise ValueError(
            "the classifier cannot be rebuilt from its get_config(), so it cannot be copied; mend "
            f"that, or build a detector yourself{where} and pass it to Ensemble ({cause})"
        ) from error


def _config(model: keras.Model) -> tuple[dict[str, Any], dict[str, Callable[..., Any]]]:
    """The model's configuration, and the user's own classes and functions that it names."""
    layers = all_layers(model)
    named: list[Any] = [type(layer) for layer in layers]
    named += [getattr(layer, use, None) for layer in layers for use in ("function", "activation")]
    custom = {
        each.__name__: each
        for each in named
        if hasattr(each, "__name__") and not str(each.__module__).startswith("keras.")
    }
    # A lambda that Keras rebuilds from its bytecode has lost its globals, such as `tf`.
    lambdas = [layer for layer in layers if isinstance(layer, keras.layers.Lambda)]
    stored = [layer.get_config()["function"] for layer in lambdas]
    custom |= {f"lambda_{index}": layer.function for index, layer in enumerate(lambdas)}

    def with_live_lambdas(config: Any) -> Any:
        if isinstance(config, list | tuple):
            return type(config)(map(with_live_lambdas, config))
        if not isinstance(config, dict):
            return config
        if config.get("class_name") == "__lambda__" and config in stored:
            name = f"lambda_{stored.index(config)}"
            return {"class_name": "function", "config": name, "registered_name": name}
        return {key: with_live_lambdas(v) for key, v in config.items() if key != "compile_config"}

    return with_live_lambdas(keras.saving.serialize_keras_object(model)), custom


def _fixed_weights(model: keras.Model) -> set[int]:
    """The ids of the weights that training leaves as they are."""
    learned = list(model.trainable_weights)
    for layer in all_layers(model):
        if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable_weights:
            learned += layer.weights
    return set(map(id, model.weights)) - set(map(id, learned))


def _layer_pairs(old: keras.Layer, new: keras.Layer) -> Iterator[tuple[keras.Layer, keras.Layer]]:
    """Each layer with its twin. One that two nested models share has a twin in each."""
    if isinstance(old, keras.Model) and flatten(old).steps[0].layer is not old:
        for pair in zip(old.layers, new.layers, strict=True):
            yield from _layer_pairs(*pair)
    else:
        yield old, new


def _reseeded(config: Any, random: np.random.Generator) -> Any:
    if isinstance(config, list | tuple):
        return type(config)(_reseeded(item, random) for item in config)
    if not isinstance(config, dict):
        return config
    config = {key: _reseeded(value, random) for key, value in config.items()}
    is_known = str(config.get("module")).startswith(("keras.", "ssc_ensemble."))
    if is_known and isinstance(config.get("config"), dict):
        options = config["config"]
        if "seed" in options:
            options["seed"] = int(random.integers(2**31))
        # A momentum of 1 is meant: such a layer keeps no statistics.
        if config["class_name"] == "BatchNormalization" and options["momentum"] < 1:
            options["momentum"] = min(options["momentum"], _MOST_MOMENTUM)
    return config
