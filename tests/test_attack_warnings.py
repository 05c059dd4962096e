"""An attack that could not try says so."""

from functools import partial

import keras
import numpy as np
import pytest
from helpers import behind, grey_images, labels_of, outside_the_graph, random_linear
from keras import layers
from stand_ins import pipeline, swatches

import ssc_ensemble as ssc
from ssc_ensemble import attacks

ATTACKS = {
    "fgsm": lambda *task: attacks.fgsm(*task, 0.01),
    "bim": lambda *task: attacks.bim(*task, 0.01, steps=3),
    "pgd": lambda *task: attacks.pgd(*task, 0.01, steps=3),
    "cw": lambda *task: attacks.carlini_wagner(*task, steps=5, search_steps=1),
    "jsma": lambda *task: attacks.jsma(*task, gamma=0.2),
    "deepfool": lambda *task: attacks.deepfool(*task, steps=2),
    "transfer": lambda *task: ssc.transfer_attack(*task, 0.01),
    "loss_gradient": attacks.loss_gradient,
}


@pytest.mark.parametrize("name", ATTACKS)
def test_every_attack_says_when_gradients_are_zero(name, caplog):
    smooth, x = random_linear()[0], grey_images(50, spread=0.5)
    scores = np.sort(smooth(x))
    x = x[scores[:, -1] - scores[:, -2] > 1][:6]
    y, images, classes = labels_of(smooth, x), keras.Input((4, 4, 1)), scores.shape[1]
    ATTACKS[name](smooth, x, y)
    assert not caplog.text

    members = [random_linear(scale=scale, activation="softmax")[0] for scale in (1e3, 2e3)]
    saturated = keras.Model(images, layers.Average()([member(images) for member in members]))
    if name == "transfer":  # it steers on the logits under the softmaxes, unless they are hidden
        assert (ATTACKS[name](saturated, x, y) != x).any(axis=(1, 2, 3)).all()
        assert not caplog.text
        hide = layers.Lambda(partial(outside_the_graph, saturated, classes=classes), (classes,))
        saturated = keras.Model(images, hide(images))
    ATTACKS[name](saturated, x, y)
    assert "zero gradients on 6 of 6 images" in caplog.text


def test_zeros_in_some_pixels_are_no_cause_for_a_warning(caplog):
    model = behind(random_linear()[0], layers.ReLU(threshold=0.5))
    assert (attacks.loss_gradient(model, grey_images(4)) == 0).mean() > 0.3
    assert not caplog.text


@pytest.mark.parametrize("attack", [attacks.fgsm, attacks.bim, attacks.pgd])
def test_the_default_budget_scales_and_a_tiny_one_is_remarked_on(attack, caplog):
    model, x = behind(random_linear()[0], layers.Rescaling(1 / 255)), 255 * grey_images(4)
    assert np.abs(attack(model, x, bounds=(0, 255)) - x).max() == pytest.approx(76.5)
    attack(model, x, eps=8 / 255, bounds=(0, 255))
    assert "for 8 grey levels, use 8" in caplog.text


def test_plain_attacks_follow_predict_too():
    model, (x, y) = pipeline(), swatches(10)
    x_adv = attacks.deepfool(model, 255 * x, y, bounds=(0, 255))
    assert (model.predict(x_adv).argmax(axis=1) != y).all()
