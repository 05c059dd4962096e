"""`protect` and `harden` on the Keras models that people have: each works, or is refused."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import stripes
from keras import layers

import ssc_ensemble as ssc
from ssc_ensemble.models.graph import all_layers
from ssc_ensemble.models.joining import as_predicted
from ssc_ensemble.training import Schedule, fit
from ssc_ensemble.training.cloning import fresh_copy, trained_copy
from ssc_ensemble.training.detectors import DETECTORS

SHAPE = (8, 8, 3)
DATA = ssc.load_dataset(stripes(80, SHAPE))


def stack(*body, shape=SHAPE, dtype=None):
    return keras.Sequential([keras.Input(shape, dtype=dtype), *body])


def frozen_backbone():
    backbone = stack(layers.Flatten(), layers.Dense(16), layers.BatchNormalization())
    backbone.trainable = False
    return stack(backbone, layers.Dense(2))


class Block(layers.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        self.dense, self.normalization = layers.Dense(8), layers.BatchNormalization()

    def build(self, shape):
        self.dense.build(shape)
        self.normalization.build((None, 8))

    def call(self, x, training=False):
        return self.normalization(self.dense(x), training=training)


def partly_frozen_block():
    model = stack(layers.Flatten(), Block(), layers.Dense(2))
    model.layers[1].normalization.trainable = False
    return model


def lora():
    model = stack(layers.Conv2D(4, 3), layers.Flatten(), layers.Dense(16), layers.Dense(2))
    model.layers[0].enable_lora(2)
    model.layers[2].enable_lora(2)
    return model


def frozen_kernel():
    model = stack(layers.Flatten(), layers.Dense(16), layers.Dense(2))
    model.layers[1].kernel.trainable = False
    return model


def centred(x):
    return x - tf.reduce_mean(x)


def python_functions():
    front = layers.Lambda(lambda x: tf.tanh(x)), layers.Lambda(lambda x: tf.negative(x))
    return stack(
        *front,
        layers.Flatten(),
        layers.Lambda(centred),
        layers.Dense(8, tf.nn.leaky_relu),
        layers.Dense(2),
    )


def float64():
    body = layers.Conv2D(4, 3, dtype="float64"), layers.Flatten(dtype="float64")
    return stack(*body, layers.Dense(2, "softmax", dtype="float64"), dtype="float64")


def shared_layers(kind=layers.ReLU):
    shared, twice, images = kind(), layers.Conv2D(3, 1, trainable=False), keras.Input(SHAPE)
    branches = [stack(shared, layers.Conv2D(4, 3), layers.Flatten())(twice(images)) for _ in "ab"]
    return keras.Model(images, layers.Dense(2)(layers.Add()(branches)))


def preprocessed():
    network = stack(layers.Rescaling(1 / 128), layers.Flatten(), layers.Dense(8), layers.Dense(2))
    return ssc.with_preprocessing(network, "caffe")


def any_size():
    body = layers.Resizing(6, 6), layers.Flatten(), layers.Dense(2)
    return stack(*body, shape=(None, None, 3))


def dict_output():
    images = keras.Input(SHAPE)
    return keras.Model(images, {"scores": layers.Dense(2)(layers.Flatten()(images))})


def frozen_values(model):
    return {weight.numpy().tobytes() for weight in model.non_trainable_weights}


def adapted():
    normalization = layers.Normalization()
    normalization.adapt(DATA.x_train)
    return stack(normalization, layers.Flatten(), layers.Dense(8), layers.Dense(1, "sigmoid"))


MODELS = [
    frozen_backbone,
    lora,
    frozen_kernel,
    partly_frozen_block,
    python_functions,
    float64,
    shared_layers,
    preprocessed,
    any_size,
]


@pytest.mark.parametrize("build", [*MODELS, adapted, dict_output])
def test_harden_fine_tunes_a_copy_and_keeps_what_is_frozen(build):
    keras.utils.set_random_seed(0)
    model = fit(as_predicted(build()), DATA.x_train, DATA.y_train, Schedule(3, 8))
    before = model.get_weights()
    np.testing.assert_array_equal(trained_copy(model, 1)(DATA.x_test), model(DATA.x_test))
    guard = ssc.harden(DATA, 0.05, 0.1, model=model, schedule=Schedule(4, 8))
    assert np.mean(guard.detect(DATA.x_test).label == DATA.y_test) > 0.9
    assert frozen_values(guard.classifier) == frozen_values(model)
    assert all(map(np.array_equal, model.get_weights(), before))
    assert not all(map(np.array_equal, guard.classifier.get_weights(), before))


@pytest.mark.parametrize("build", MODELS)
def test_detectors_learn_and_keep_what_is_frozen(build):
    keras.utils.set_random_seed(0)
    model = fit(build(), DATA.x_train, DATA.y_train, Schedule(3, 8))
    ensemble = ssc.protect(model, DATA, schedule=Schedule(6, 4, 0.05))
    assert ensemble.detect(DATA.x_test).accepted_right(DATA.y_test).mean() > 0.9
    for detector in ensemble.detectors:
        assert frozen_values(detector) == frozen_values(model)
        assert not set(map(id, detector.weights)) & set(map(id, model.weights))
    head = [layer for layer in all_layers(ensemble.detectors[1]) if isinstance(layer, layers.Dense)]
    assert not all(layer.kernel.numpy().any(axis=1).all() for layer in head)


@pytest.mark.parametrize("build", [lora, float64, shared_layers, preprocessed, dict_output])
def test_the_guard_opens_in_safe_mode_with_the_same_verdicts(tmp_path, build):
    path = tmp_path / "guard.keras"
    ensemble = ssc.protect(build(), DATA, "shuffle4", epochs=1, check_accuracy=False, out=path)
    found = keras.saving.load_model(path).detect(DATA.x_test)
    np.testing.assert_allclose(found.score, ensemble.detect(DATA.x_test).score, atol=1e-4)


@pytest.mark.parametrize("name", DETECTORS)
def test_every_kind_of_detector_learns_and_can_be_saved(tmp_path, name):
    keras.utils.set_random_seed(0)
    model = stack(layers.Flatten(), layers.Dense(16, "relu"), layers.Dense(2))
    fit(model, DATA.x_train, DATA.y_train, Schedule(3, 8))
    ssc.protect(model, DATA, name, schedule=Schedule(8, 4, 0.02), out=tmp_path / "guard.keras")
    guard = keras.saving.load_model(tmp_path / "guard.keras")
    assert guard.detect(DATA.x_test).accepted_right(DATA.y_test).mean() > 0.9
    (detector,) = guard.detectors
    assert not np.allclose(detector(DATA.x_test), model(DATA.x_test), atol=0.01)
    inner = all_layers(detector)
    kernels = [each.kernel.numpy() for each in inner if isinstance(each, layers.Dense)]
    is_masked = not all(kernel.any(axis=1).all() for kernel in kernels)
    assert is_masked == (name in ("contrast", "random-mask"))
    assert any(isinstance(each, layers.Lambda) for each in inner) == name.startswith("shuffle")


def test_a_copy_calls_each_lambda_that_the_model_does():
    model = python_functions()
    copy = fresh_copy(model, 0)
    copy.set_weights(model.get_weights())
    np.testing.assert_array_equal(copy(DATA.x_test), model(DATA.x_test))


class Unconfigurable(layers.Layer):
    def __init__(self, gain):
        super().__init__()
        self.gain = gain

    def call(self, x):
        return x * self.gain

    def get_config(self):
        raise NotImplementedError


def test_what_cannot_work_is_refused_before_any_training(monkeypatch):
    monkeypatch.setattr(keras.Sequential, "fit", lambda *_, **__: pytest.fail("trained"))
    quantized, all_lora = (stack(layers.Flatten(), layers.Dense(2)) for _ in range(2))
    quantized.quantize("int8")
    all_lora.layers[-1].enable_lora(1)
    for model, reason in [
        (quantized, r"quantized \(int8\)"),
        (shared_layers(lambda: layers.Conv2D(3, 1, name="stem")), "share the layer 'stem'"),
        (all_lora, "under LoRA.*use a shuffle detector"),
        (stack(Unconfigurable(2), layers.Flatten(), layers.Dense(2)), "cannot be rebuilt"),
    ]:
        with pytest.raises(ValueError, match=reason):
            ssc.protect(model, DATA, check_accuracy=False)
    with pytest.raises(ValueError, match="quantized"):
        ssc.significant_weights(quantized, DATA.x_test)
