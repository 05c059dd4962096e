"""`harden`, from scratch and on a given model."""

import logging

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import grey_images, labels_of, random_linear, stripes
from keras import layers

import ssc_ensemble as ssc
from ssc_ensemble.attacks.ball import Ball
from ssc_ensemble.training import Schedule, fit
from ssc_ensemble.training.adversarial import AdversarialTrainer
from ssc_ensemble.training.fitting import run_epochs
from ssc_ensemble.training.mirroring import mirroring_keeps_labels
from ssc_ensemble.training.ramp import Ramp

SHAPE = (8, 8, 1)


def test_harden_holds_where_a_plain_model_falls(tmp_path, classifier, digits):
    unseen = ssc.Dataset(
        digits.x_train, digits.y_train, digits.x_test[:1] * np.nan, digits.y_test[:1]
    )
    ssc.harden(unseen, eps=0.15 * 255, false_positive_rate=0.1, epochs=5, bounds=(0, 255)).save(
        tmp_path / "a.keras"
    )
    hardened = keras.saving.load_model(tmp_path / "a.keras")
    assert 0.07 < hardened.detect(255 * digits.x_test).flagged.mean() < 0.13
    x, y = digits.x_test[:40], digits.y_test[:40]
    assert ssc.audit(hardened, 255 * x, y, 0.15 * 255, effort=0.3).undetected_error < 0.3
    assert ssc.audit(classifier, x, y, 0.15).undetected_error > 0.9


def test_hardens_default_budget_scales_with_the_range():
    data = ssc.load_dataset(stripes(60, (8, 8, 1)))
    options = {"false_positive_rate": 0.2, "epochs": 1}
    unit, wide = ssc.harden(data, 0.3, **options), ssc.harden(data, bounds=(0, 255), **options)
    np.testing.assert_allclose(
        wide.detect(255 * data.x_test).score, unit.detect(data.x_test).score, atol=1e-4
    )
    with pytest.raises(ValueError, match="grey level"):
        ssc.harden(data, 8 / 255, bounds=(0, 255))


@pytest.mark.parametrize("norm, eps, most", [("inf", 0.2, 0.35), (2, 1.5, 0.6)])
def test_fine_tuning_hardens_a_copy(classifier, digits, norm, eps, most):
    before = classifier.get_weights()
    guard = ssc.harden(digits, eps, model=classifier, norm=norm, epochs=8)
    for weight, old in zip(classifier.get_weights(), before, strict=True):
        np.testing.assert_array_equal(weight, old)
    assert ssc.metrics.accuracy(guard.detect(digits.x_test), digits.y_test) > 0.93
    x, y = digits.x_test[:60], digits.y_test[:60]
    plain, hardened = (
        ssc.audit(each, x, y, eps, norm=norm, effort=0.3).undetected_error
        for each in (classifier, guard)
    )
    assert hardened < most < plain


def tempting_shortcut(count=600):
    """One pixel tells the class nine times in ten. The others always do, but by less than eps."""
    random = np.random.default_rng(0)
    y = random.integers(2, size=count)
    x = random.normal(0.5, 0.02, (count, *SHAPE)) + 0.02 * (2 * y - 1)[:, None, None, None]
    x[:, 0, 0, 0] = np.where(random.random(count) < 0.9, y, 1 - y)
    return ssc.load_dataset((x.astype("f4"), y))


@pytest.mark.parametrize(
    "front, span, dtype",
    [
        (lambda: [], 1, None),
        (lambda: [layers.Rescaling(1 / 255)], 255, "uint8"),
        (lambda: [layers.Lambda(lambda x: tf.round(255 * x) / 255)], 1, None),
    ],
    ids=["plain", "whole numbers", "no gradient"],
)
def test_fine_tuning_gives_up_features_that_an_attacker_can_turn(front, span, dtype):
    data, bounds = tempting_shortcut(), (0, span)
    keras.utils.set_random_seed(0)
    body = layers.Rescaling(4, -2), layers.Flatten(), layers.Dense(2, "softmax")
    model = keras.Sequential([keras.Input(SHAPE, dtype=dtype), *front(), *body])
    x, y, eps = np.rint(255 * data.x_test) * (span / 255), data.y_test, span * 25 / 255
    fit(model, span * data.x_train, data.y_train, Schedule(10, 32, 0.05), bounds=bounds)
    guard = ssc.harden(data, eps, model=model, bounds=bounds, schedule=Schedule(10, 32, 0.05))
    assert ssc.audit(model, x, y, eps, bounds=bounds, effort=0.2).undetected_error > 0.9
    assert ssc.audit(guard, x, y, eps, effort=0.2).undetected_error < 0.2


def test_a_guard_that_only_guesses_is_named(caplog):
    x, y = stripes(100, SHAPE)
    for images, is_guessing in [(x, False), (x // 64 + 100, True)]:
        model, schedule = random_linear(SHAPE, 2, scale=0.1)[0], Schedule(5, 16)
        options = {"model": model, "schedule": schedule, "check_accuracy": False}
        ssc.harden((images, y), 0.1, 0.2, **options)
        assert ("constant guess" in caplog.text) == is_guessing


def test_the_ramp_follows_the_histogram():
    random = np.random.default_rng(0)
    scans = np.where(random.random((50, *SHAPE)) < 0.2, 0.1, 0.9)
    assert vars(Ramp.from_histogram(scans, 0.1)) == pytest.approx(
        {"dark": 0.1, "light": 0.9, "start": 0.25, "end": 0.75}
    )
    steepest = Ramp.from_histogram(scans, 0.3)
    assert (steepest.start, steepest.end) == pytest.approx((0.46, 0.54))
    photos, blank = random.beta(2, 2, scans.shape), np.zeros_like(scans)
    on_white = np.where(random.random(scans.shape) < 0.5, 1, photos)
    stars = np.where(random.random(scans.shape) < 0.9, 0, photos)
    for images in (photos, on_white, stars, blank):
        assert Ramp.from_histogram(images, 0.03) is None
    for images, eps in [(scans, 0.4), (scans, 0)]:
        assert Ramp.from_histogram(images, eps) is None


def test_the_saved_ramp_is_the_trained_one():
    ramp, x = Ramp(0.1, 0.9, 0.4, 0.6).within((-1, 1)), np.array([[-1, -0.2, 0, 0.1, 1]], "f4")
    for function in (ramp, keras.Sequential(ramp.layers())):
        np.testing.assert_allclose(function(x), [[-0.8, -0.8, 0, 0.4, 0.8]], atol=1e-6)


def test_there_is_no_cliff_just_past_the_trained_budget(digits):
    guard = ssc.harden(digits, 0.3, epochs=4)
    results = ssc.audit_curve(guard, digits.x_test[:40], digits.y_test[:40], [0.35], effort=0.2)
    assert results[0].undetected_error < 0.3


def test_images_are_mirrored_only_where_that_keeps_their_class(digits):
    x, y = stripes(400, SHAPE)
    top_or_bottom = x / np.float32(255)
    assert mirroring_keeps_labels(top_or_bottom, y)
    assert not mirroring_keeps_labels(top_or_bottom.swapaxes(1, 2), y)
    assert not mirroring_keeps_labels(top_or_bottom[:10], y[:10])
    assert not mirroring_keeps_labels(grey_images(4000, SHAPE), np.arange(4000) % 2)
    assert not mirroring_keeps_labels(digits.x_train, digits.y_train)


def trainer_for(model, x, y, eps, schedule):
    trainer = AdversarialTrainer(
        [model], Ball(eps, np.inf, (0, 1)), None, (x, y), batches=1, seed=0
    )
    trainer.compile(schedule.optimizer(len(x)))
    return trainer


def test_a_model_that_resists_only_one_step_gets_more(caplog):
    """Class 1 is a narrow shell around grey: one step jumps over it, and short ones find it."""

    def shell(x):
        distance = tf.abs(tf.reduce_mean(x, (1, 2)) - 0.56)
        return 100 * (0.01 - distance)

    model = keras.Sequential([keras.Input(SHAPE), layers.Lambda(shell), layers.Dense(1)])
    model.set_weights([np.ones((1, 1)), np.zeros(1)])
    x, y = np.full((40, *SHAPE), 0.5, "f4"), np.zeros(40, np.int64)
    schedule = Schedule(1, 20, learning_rate=1e-4)
    trainer = trainer_for(model, x, y, 0.1, schedule)
    with caplog.at_level(logging.INFO):
        run_epochs(trainer, x, y, schedule, seed=0)
    assert "Repeating the epoch with 2 steps" in caplog.text
    assert trainer.attack_steps.numpy() > 1
    assert trainer.optimizer.iterations.numpy() == 2  # the collapsed epochs were undone


def test_a_linear_model_needs_only_one_step():
    model, x = random_linear(SHAPE)[0], grey_images(200, SHAPE, spread=0.4)
    y, schedule = labels_of(model, x), Schedule(2, 50, learning_rate=1e-4)
    trainer = trainer_for(model, x, y, 0.01, schedule)
    run_epochs(trainer, x, y, schedule, seed=0)
    assert trainer.attack_steps.numpy() == 1


def test_augmentation_inside_a_model_does_not_blunt_the_training_attack():
    data, options = tempting_shortcut(100), {"epochs": 2, "false_positive_rate": 0.2}
    scores = []
    for front in ([], [layers.RandomFlip(), layers.RandomRotation(0.2)]):
        model = keras.Sequential([keras.Input(SHAPE), *front, random_linear(SHAPE, 2)[0]])
        guard = ssc.harden(data, 0.1, model=model, check_accuracy=False, **options)
        scores.append(guard.detect(data.x_test).score)
    np.testing.assert_allclose(*scores, atol=1e-5)
    x = data.x_test
    assert not np.allclose(*(guard.classifier(x, training=each) for each in (True, False)))


def test_the_budget_grows_for_a_model_without_batch_normalization():
    x, y = grey_images(4, SHAPE), np.zeros(4, np.int64)
    plain = random_linear(SHAPE)[0]
    normalized = keras.Sequential([keras.Input(SHAPE), layers.BatchNormalization(), plain])
    for model, expected in [(plain, [0, 0.1, 0.2, 0.2]), (normalized, [0.2] * 4)]:
        trainer = AdversarialTrainer([model], Ball(0.2, np.inf, (0, 1)), None, (x, y), 100, seed=0)
        trainer.compile("adam")
        for step, radius in zip((0, 15, 30, 99), expected, strict=True):
            trainer.optimizer.iterations.assign(step)
            np.testing.assert_allclose(trainer._region(x)[1], radius, atol=1e-6)


def test_the_training_attack_follows_a_frozen_backbones_true_gradient():
    keras.utils.set_random_seed(0)
    backbone = layers.Conv2D(4, 3, trainable=False), layers.ReLU()
    model = keras.Sequential([keras.Input(SHAPE), *backbone, layers.Flatten(), layers.Dense(2)])
    x, y = grey_images(4, SHAPE), np.zeros(4, np.int64)
    trainer, images = trainer_for(model, x, y, 0.1, Schedule(1)), tf.constant(x)
    slopes = tf.function(
        lambda x: [tf.gradients(logits(x)[:, 0], x)[0] for logits in (trainer._logits, model)],
        autograph=False,
    )
    np.testing.assert_allclose(*slopes(images), atol=1e-6)
