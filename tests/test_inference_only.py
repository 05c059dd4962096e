"""Measuring a model never changes its weights, even if the model's own call would."""

from contextlib import suppress

import keras
import numpy as np
import pytest
from helpers import stripes
from keras import layers

import ssc_ensemble as ssc

PIXELS, Y = stripes(40)
X = (PIXELS / 255).astype("f4")
USES = {
    "audit": lambda model: ssc.audit(model, X[:4], eps=0.1, effort=0.1),
    "fgsm": lambda model: ssc.attacks.fgsm(model, X, Y, 0.1),
    "ensemble": lambda model: ssc.Ensemble(model, [], min_margin=1).detect(X),
    "score": lambda model: ssc.Ensemble(model_behind(), [ssc.ScoreDetector(model, 0)]),
    "protect": lambda model: ssc.protect(model, (X, Y)),
}


class AlwaysTraining(layers.BatchNormalization):
    def call(self, inputs):
        return super().call(inputs, training=True)


def model_behind(*front):
    keras.utils.set_random_seed(0)
    features = images = keras.Input(X.shape[1:])
    for layer in (*front, layers.Flatten(), layers.Dense(1)):
        features = layer(features)
    return keras.Model(images, features)


def assert_weights(model, expected):
    for now, before in zip(model.get_weights(), expected, strict=True):
        np.testing.assert_array_equal(now, before)


@pytest.mark.parametrize("use", USES)
def test_a_model_that_trains_at_inference_is_refused_intact(use):
    model = model_behind(AlwaysTraining(name="norm"))
    weights = model.get_weights()
    with pytest.raises(ValueError, match="'norm' trains during inference"):
        USES[use](model)
    assert_weights(model, weights)


def test_dropout_that_stays_on_does_not_cost_the_statistics_behind_it():
    model = model_behind(
        lambda images: layers.Dropout(0.3)(images, training=True), layers.BatchNormalization()
    )
    weights = model.get_weights()
    with suppress(ValueError):  # Keras 3.16 passes the flag on, and 3.15 does not
        USES["audit"](model)
    assert_weights(model, weights)


@pytest.mark.parametrize(("name", "value"), [("trainable", False), ("momentum", 1.0)])
def test_the_advice_works(name, value):
    model = model_behind(AlwaysTraining(name="norm"))
    setattr(model.get_layer("norm"), name, value)
    weights = model.get_weights()
    assert len(USES["audit"](model).x_adv) == 4
    assert_weights(model, weights)
