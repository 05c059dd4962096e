"""The set-up check and the checks on a budget."""

import re

import numpy as np
import pytest
from helpers import behind, random_linear
from keras import layers
from stand_ins import colour_model, keras_mode, swatches

import ssc_ensemble as ssc
from ssc_ensemble.adaptive.class_order import better_order
from ssc_ensemble.adaptive.setup import check_setup
from ssc_ensemble.common.budget import check_budget


def check(model, x, y, bounds=(0.0, 1.0)):
    check_setup(ssc.Ensemble.around(model, x, bounds), x, y, bounds)


@pytest.mark.parametrize(
    "prepare, bounds, advice",
    [
        (keras_mode("caffe"), (-124, 152), 'with_preprocessing(model, "caffe") in place of'),
        (keras_mode("caffe"), (0, 1), 'with_preprocessing(model, "caffe")'),
        (keras_mode("torch"), (0, 1), 'with_preprocessing(model, "torch")'),
        (keras_mode("tf"), (0, 255), 'with_preprocessing(model, "tf")'),
        (lambda x: 255 * x, (0, 1), "bounds=(0, 255)"),
        (lambda x: x, (0, 255), "bounds=(0, 1)"),
        (lambda x: x[..., ::-1], (0, 1), 'with_preprocessing(model, "bgr")'),
        (lambda x: 255 * x[..., ::-1], (0, 255), '"bgr", mean=[0], std=[0.003922]'),
    ],
)
def test_the_form_that_fits_is_named(prepare, bounds, advice):
    x, y = swatches(200)
    x = bounds[0] + (bounds[1] - bounds[0]) * x
    with pytest.raises(ValueError, match=re.escape(advice)):
        ssc.audit(colour_model(prepare), x, y, bounds=bounds)


def test_a_wrong_preprocessing_is_replaced_and_not_added_to():
    model = ssc.with_preprocessing(colour_model(keras_mode("caffe")), "torch")
    with pytest.raises(ValueError, match='"caffe"\\) in place of the preprocessing'):
        check(model, *swatches(200))


def test_the_datas_own_mean_and_deviation_are_tried():
    x, y = swatches(200)
    x = 0.4 * x
    mean, std = x.mean(axis=(0, 1, 2)), x.std(axis=(0, 1, 2))
    with pytest.raises(ValueError, match=re.escape(f"mean=[{round(float(mean[0]), 3)},")):
        check(colour_model(lambda x: (0.4 * x - mean) / std), x, y)


def test_images_that_were_never_scaled_to_the_bounds_are_noticed():
    with pytest.raises(ValueError, match="scale x"):
        ssc.audit(colour_model(lambda x: 255 * x), swatches(4)[0], eps=8, bounds=(0, 255))


def test_without_labels_the_first_layers_give_the_range():
    model, x = behind(colour_model(), layers.Rescaling(1 / 255)), swatches(6)[0]
    with pytest.raises(ValueError, match=re.escape("bounds=(0, 255)")):
        check(model, x, None)
    check(model, 255 * x, None, (0, 255))
    check(ssc.with_preprocessing(model, std=1 / 255), x, None)


def test_the_first_layers_settle_a_tie_but_do_not_overrule_the_labels():
    x, y = swatches(10)
    scale_blind = colour_model()
    scale_blind.layers[-1].bias.assign(np.zeros(10))
    with pytest.raises(ValueError, match="first layers expect pixels from 0 to 255"):
        check(behind(scale_blind, layers.Rescaling(1 / 255)), x, y)
    check(behind(colour_model(lambda x: x / 255), layers.Rescaling(1 / 255)), x, y)


def test_labels_off_by_one_stop_the_library(classifier, digits):
    x, y = digits.x_test[:20], (digits.y_test[:20] + 1) % 10
    with pytest.raises(ValueError, match="off by one.*check_setup=False"):
        ssc.audit(classifier, x, y, 0.1)
    assert ssc.audit(classifier, x, y, 0.1, effort=0.1, check_setup=False).rates["accuracy"] < 0.2


def test_two_swapped_classes_are_named_and_no_others(classifier, digits):
    swapped = np.array([0, 1, 2, 8, 4, 5, 6, 7, 3, 9])[digits.y_test[:200]]
    with pytest.raises(ValueError) as stop:
        check(classifier, digits.x_test[:200], swapped)
    assert re.findall(r"label (\d)\) is the model's output (\d)", str(stop.value)) == [
        ("3", "8"),
        ("8", "3"),
    ]


def test_one_swap_shows_among_a_hundred_weakly_learned_classes():
    random, y = np.random.default_rng(0), np.arange(2000) % 100
    predicted = np.where(random.random(2000) < 0.6, y, random.integers(100, size=2000))
    assert better_order(y, predicted, 100) == {}
    y = np.select([y == 17, y == 71], [71, 17], y)
    assert better_order(y, predicted, 100) == {17: 71, 71: 17}


def test_a_model_that_always_names_a_rare_class_has_no_better_order():
    y = (np.arange(500) < 450).astype(int)
    assert better_order(y, np.zeros(500, int), 2) == {}


@pytest.mark.parametrize("blur", [0.15, 0.4, 3])
def test_a_weak_model_or_a_small_sample_is_not_stopped(blur):
    ensemble = ssc.Ensemble.around(colour_model(), swatches(1)[0], (0, 1))
    for seed, count in enumerate([1, 2, 4, 6, 10, 20, 50, 300]):
        check_setup(ensemble, *swatches(count, blur, seed), (0.0, 1.0))


@pytest.mark.parametrize("seed", range(3))
def test_an_untrained_model_is_not_said_to_be_misordered(digits, seed):
    check(random_linear((28, 28, 1), 10, seed)[0], digits.x_test, digits.y_test)


def test_accuracy_near_chance_is_remarked_on(caplog):
    x, y = swatches(300)
    check(colour_model(), x, np.random.default_rng(0).permutation(y))
    assert "near chance" in caplog.text


@pytest.mark.parametrize(
    "eps, bounds, norm, advice",
    [
        (8 / 255, (0, 255), np.inf, "for 8 grey levels, use 8$"),
        (0.5, (0, 255), 2, "use 127.5$"),
        (1e-5, (0, 1), np.inf, "at least 0.0003922"),
        (8, (0, 1), np.inf, "use 8/255"),
        (8, (-1, 1), np.inf, "use 0.06275"),
        (128, (0, 1), 2, "use 128/255"),
        (0.5, (0, 1), np.inf, "less than 0.5"),
    ],
)
def test_a_budget_in_the_wrong_units_is_refused_with_the_one_meant(eps, bounds, norm, advice):
    with pytest.raises(ValueError, match=advice):
        check_budget(eps, bounds, norm, pixels=32 * 32 * 3)


def test_usual_budgets_pass():
    for eps in (0.1 / 255, 0.2 / 255, 0.49):
        assert check_budget(eps, (0, 1)) == eps
    assert check_budget(0.05, (0, 1), 2, pixels=224 * 224 * 3) == 0.05
    assert check_budget(3, (0, 1), 2, pixels=28 * 28) == 3


def test_the_audits_budget_scales_and_is_stated_in_grey_levels():
    model, (x, y) = colour_model(lambda x: 255 * x), swatches(10)
    result = ssc.audit(model, 255 * x, y, bounds=(0, 255))
    assert (result.eps, result.to_dict()["eps_grey_levels"]) == (76.5, 76.5)
    assert "(8 grey levels" in repr(ssc.audit(colour_model(), x, y, 8 / 255))
    with pytest.raises(ValueError, match="tenth of a grey level"):
        ssc.audit(model, 255 * x, y, 8 / 255, bounds=(0, 255))
