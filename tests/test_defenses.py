import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import behind, grey_images, labels_of, linear_model, random_linear
from keras import layers
from scipy.signal import correlate2d
from scipy.special import expit

import ssc_ensemble as ssc

KERNELS = [
    ("filter1", [[0, -0.25, 0], [-0.25, 1, -0.25], [0, -0.25, 0]]),
    ("filter2", [[-0.125] * 3, [-0.125, 1, -0.125], [-0.125] * 3]),
    ([[0, 1, 2], [-1, 0, 0], [0, 0, -2]],) * 2,
]


@pytest.mark.parametrize("kernel, taps", KERNELS)
@pytest.mark.parametrize("channels", [1, 3])
def test_ssc_against_scipy(kernel, taps, channels):
    x = grey_images(2, (7, 9, channels), spread=0.5)
    edges = np.stack(
        [[correlate2d(plane, taps, "same") for plane in image] for image in x.transpose(0, 3, 1, 2)]
    )
    edges = edges.transpose(0, 2, 3, 1)
    gate = expit(500 * (np.abs(edges.sum(axis=-1, keepdims=True)) - 0.11))
    np.testing.assert_allclose(ssc.SSC(kernel)(x), x * gate, atol=1e-4)
    np.testing.assert_allclose(ssc.SSC(kernel, selective=False)(x), edges, atol=1e-5)


def test_the_threshold_trains_only_on_request():
    model = behind(random_linear()[0], layer := ssc.SSC(steepness=5, trainable_threshold=True))
    model.compile("sgd", "mse")
    model.fit(grey_images(8), np.ones((8, 3)), verbose=0)
    assert abs(float(layer.threshold.numpy()) - 0.11) > 1e-4
    assert not behind(random_linear()[0], ssc.SSC()).layers[0].weights


@pytest.mark.parametrize(
    "grid, overlap, rows, columns",
    [
        (2, False, [(0, 14), (14, 28)], [(0, 16), (16, 32)]),
        (3, False, [(0, 9), (9, 18), (18, 27)], [(0, 10), (10, 20), (20, 30)]),
        (2, True, [(0, 21), (7, 28)], [(0, 24), (8, 32)]),
        (3, True, [(0, 13), (5, 22), (15, 28)], [(0, 15), (5, 25), (17, 32)]),
    ],
)
def test_tiles_against_hand_cut_windows(grid, overlap, rows, columns):
    x = grey_images(2, (28, 32, 3), spread=0.5)
    layer = ssc.split_and_shuffle(grid, overlap)
    size = rows[0][1], columns[0][1]
    tiles = [tf.image.resize(x[:, slice(*r), slice(*c)], size) for r in rows for c in columns]
    order = np.reshape(layer.arguments["order"], (grid, grid))
    expected = np.concatenate(
        [np.concatenate([tiles[i] for i in line], axis=2) for line in order], axis=1
    )
    assert isinstance(layer, layers.Lambda)
    assert layer(keras.Input(x.shape[1:])).shape[1:] == expected.shape[1:]
    np.testing.assert_allclose(layer(x), expected, atol=1e-5)


def test_the_order_is_a_seeded_permutation_and_never_the_identity():
    orders = [ssc.split_and_shuffle(2, seed=seed).arguments["order"] for seed in [0, *range(100)]]
    assert orders[0] == orders[1]
    assert [0, 1, 2, 3] not in orders
    assert all(sorted(order) == [0, 1, 2, 3] for order in orders)
    assert len(set(map(tuple, orders))) > 15


@pytest.mark.parametrize(
    "make, cause",
    [
        (lambda: ssc.split_and_shuffle(5)(keras.Input((4, 9, 1))), "grid of 5 is larger"),
        (lambda: ssc.split_and_shuffle(5)(grey_images(1)), "grid of 5 is larger"),
        (lambda: ssc.split_and_shuffle(1), "grid must be at least 2"),
        (lambda: ssc.SSC("sobel"), "kernel"),
        (lambda: ssc.SSC(threshold=-1), "threshold"),
        (lambda: ssc.Ensemble(random_linear()[0], []), "would flag nothing"),
        (
            lambda: ssc.Ensemble(random_linear()[0], [random_linear(classes=4)[0]]),
            "number of classes",
        ),
        (lambda: ssc.Ensemble(random_linear()[0], [random_linear((5, 5, 1))[0]]), "shape"),
    ],
)
def test_bad_arguments(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


@pytest.mark.parametrize("resize", [False, True])
def test_significant_neurons_are_those_that_read_the_important_pixels(resize):
    kernel = np.full((16, 6), 0.01, "f4")
    kernel[:4, [1, 4]] = 1  # neurons 1 and 4 read the first row of pixels, and decide the output
    front = [keras.Input((8, 8, 1)), layers.Resizing(4, 4)] if resize else [keras.Input((4, 4, 1))]
    model = keras.Sequential(
        [*front, layers.Flatten(), layers.Dense(6), layers.Dense(2, "softmax")]
    )
    model.set_weights([kernel, np.zeros(6), np.ones((6, 2)), np.zeros(2)])
    x = grey_images(5, model.input_shape[1:])
    pixels, hidden = ssc.significant_weights(model, x)
    assert np.flatnonzero(pixels).tolist() == [0, 1, 2, 3]
    assert np.flatnonzero(hidden).tolist() == [1, 4]
    assert ssc.significant_weights(model, x, max_share=0.2)[1].sum() == 1


def test_masked_weights_are_zero_throughout_fit(classifier, digits):
    masks = ssc.significant_weights(classifier, digits.x_train[:20])
    assert [len(mask) for mask in masks] == [784, 10]
    assert all(0 < mask.mean() <= 0.5 for mask in masks)
    detector = ssc.models.small_cnn(seed=4)
    kernels = [layer.kernel for layer in detector.layers if isinstance(layer, layers.Dense)]
    zero_rows = []

    def look(*_, **__):
        zero_rows.append([(~kernel.numpy().any(axis=1)).tolist() for kernel in kernels])

    detector.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    callbacks = [
        ssc.ContrastSignificantFeatures(masks),
        keras.callbacks.LambdaCallback(on_train_batch_begin=look),
    ]
    detector.fit(digits.x_train[:96], digits.y_train[:96], callbacks=callbacks, verbose=0)
    look()
    assert zero_rows == [[mask.tolist() for mask in masks]] * 4

    control = ssc.random_masks(masks)
    assert [mask.sum() for mask in control] == [mask.sum() for mask in masks]
    assert (control[0] != masks[0]).any()


def test_masks_for_another_architecture_are_refused():
    model, _, _ = random_linear()
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match="architecture"):
        model.fit(
            grey_images(2),
            np.ones((2, 3)),
            callbacks=[ssc.ContrastSignificantFeatures([np.ones(5, bool)])],
            verbose=0,
        )


def test_any_dissent_flags_and_the_score_is_the_least_margin():
    members = [
        random_linear(seed=seed, activation=a)[0] for seed, a in enumerate([None, "softmax", None])
    ]
    x = grey_images(300, spread=0.5)
    verdict = ssc.Ensemble(members[0], members[1:]).detect(x)
    votes = np.array([labels_of(member, x) for member in members])
    np.testing.assert_array_equal(verdict.label, votes[0])
    np.testing.assert_array_equal(verdict.flagged, (votes != votes[0]).any(axis=0))
    assert 0 < verdict.flagged.mean() < 1

    logits = np.array([random_linear(seed=seed)[0](x) for seed in range(3)])
    chosen = np.eye(3, dtype=bool)[votes[0]]
    margins = np.where(chosen, logits, -np.inf).max(axis=2) - np.where(chosen, -np.inf, logits).max(
        axis=2
    )
    np.testing.assert_allclose(verdict.score, -margins.min(axis=0), atol=1e-4)
    strict = ssc.Ensemble(members[0], members[1:], min_margin=0.5).detect(x)
    np.testing.assert_array_equal(strict.flagged, margins.min(axis=0) < 0.5)


@pytest.mark.parametrize("count", [1, 3, 300])
def test_the_same_call_always_gives_the_same_scores(classifier, digits, count):
    ensemble = ssc.Ensemble(classifier, [ssc.models.small_cnn(front=[ssc.split_and_shuffle()])])
    first = ensemble.detect(digits.x_test[:count])
    among_others = ensemble.detect(digits.x_test[:400])
    np.testing.assert_array_equal(first, ensemble.detect(digits.x_test[:count]))
    np.testing.assert_allclose(first.score, among_others.score[:count], atol=1e-4)


def test_a_lone_logit_and_a_sigmoid_unit_score_alike():
    x = grey_images(20)
    logit, sigmoid = (
        ssc.Ensemble(
            linear_model(np.full((16, 1), 0.05, "f4"), np.full(1, 0.1, "f4"), (4, 4, 1), a),
            [],
            min_margin=0,
        ).detect(x)
        for a in (None, "sigmoid")
    )
    assert logit.label.all()  # its outputs lie in [0, 1] on every real image
    np.testing.assert_allclose(logit.score, sigmoid.score, atol=1e-5)


def test_the_margin_has_one_value():
    ensemble, x = ssc.Ensemble(random_linear()[0], [random_linear(seed=1)[0]]), grey_images(30)
    before = ensemble.detect(x)
    for name, value in [
        ("min_margin", 3),
        ("detectors", []),
        ("classifier", ensemble.detectors[0]),
    ]:
        with pytest.raises(AttributeError, match=f"{name} is read-only"):
            setattr(ensemble, name, value)
    assert (ensemble.get_config()["min_margin"], len(ensemble.layers)) == (0, 2)
    np.testing.assert_allclose(
        ensemble.with_min_margin(3).detect(x).score, before.score + 3, atol=1e-5
    )


def test_a_negative_margin_tolerates_only_weak_dissent():
    classifier, detector = (random_linear(classes=2, seed=seed)[0] for seed in (0, 1))
    x = grey_images(200, spread=0.5)
    ensemble = ssc.Ensemble(classifier, [detector], min_margin=-1)
    dissent = labels_of(classifier, x) != labels_of(detector, x)
    strong = np.ptp(detector(x), axis=1) > 1
    assert 0 < (dissent & strong).sum() < dissent.sum()
    np.testing.assert_array_equal(ensemble.detect(x).flagged, dissent & strong)
    assert ensemble.thresholds.tolist() == [0, -1]
