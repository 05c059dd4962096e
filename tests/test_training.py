import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import behind, grey_images, labels_of, random_linear, stripes
from keras import layers

import ssc_ensemble as ssc
from ssc_ensemble.models.graph import all_layers
from ssc_ensemble.training import Schedule, fit, fit_adversarial_detector, fit_gradient_alignment
from ssc_ensemble.training.cloning import fresh_copy
from ssc_ensemble.training.detectors import DETECTORS, train_detector
from ssc_ensemble.training.muon import ConvolutionMuon

SHAPE = (12, 16, 3)


class Killed(Exception):
    pass


@pytest.mark.parametrize("muon_rate", [0, 0.05])
def test_a_killed_run_resumes_to_the_same_weights(tmp_path, digits, muon_rate):
    def run(**options):
        x, y = digits.x_train[:128], digits.y_train[:128]
        schedule = Schedule(3, shift=1, flip=True, muon_rate=muon_rate)
        return fit(ssc.models.small_cnn(), x, y, schedule, **options).get_weights()

    def count(*_, **__):
        batches.append(1)
        if len(batches) == 4:
            raise Killed

    batches, counter = [], keras.callbacks.LambdaCallback(on_train_batch_end=count)
    checkpoint = tmp_path / "resume.npz"
    checkpoint.write_bytes(b"PK\x03\x04 half a file")
    with pytest.raises(Killed):
        run(checkpoint=checkpoint, callbacks=[counter])
    resumed = run(checkpoint=checkpoint, callbacks=[counter])
    assert len(batches) == 4 + 4  # the first epoch of two batches is not repeated
    for found, expected in zip(resumed, run(), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_each_epoch_shows_every_image_once_in_even_batches_and_a_new_order():
    batches = []

    def record(images):
        noted = tf.numpy_function(lambda x: batches.append(x.ravel()) or x, [images], tf.float32)
        return tf.reshape(noted, [-1, 1])

    spy = layers.Lambda(record, output_shape=(1,))
    model = keras.Sequential([keras.Input((1, 1, 1)), spy, layers.Dense(2)])
    x = np.linspace(0, 1, 9, dtype="f4")
    fit(model, x.reshape(9, 1, 1, 1), np.arange(9) % 2, Schedule(2, batch_size=4))
    first, second = np.reshape(batches[-6:], (2, 9))
    np.testing.assert_array_equal(np.sort([first, second]), [x, x])
    assert (first != second).any()


def test_muon_steps_evenly_along_the_gradients_directions_and_leaves_the_rest_to_adam():
    random = np.random.default_rng(0)
    left, _, right = np.linalg.svd(random.normal(size=(18, 4)), full_matrices=False)
    slopes = [(left * [8, 4, 2, 1] @ right).reshape(3, 3, 2, 4), np.array([3.0, -5.0])]
    start = np.full((3, 3, 2, 4), 2 / np.sqrt(72))  # the norm at which four filters are held
    kernel, bias = (keras.Variable(each, dtype="float32") for each in (7 * start, np.zeros(2)))
    ConvolutionMuon(0.01, ratio=10).apply([each.astype("f4") for each in slopes], [kernel, bias])

    step = left.T @ (start - kernel.numpy()).reshape(18, 4) @ right.T
    np.testing.assert_allclose(step, np.diag(np.diag(step)), atol=1e-5)
    np.testing.assert_allclose(np.diag(step), 0.1, rtol=0.35)
    np.testing.assert_allclose(bias.numpy(), [-0.01, 0.01], rtol=1e-3)


def test_gradient_alignment_turns_the_gradients_apart(digits):
    def cosine(weight):
        pair = [ssc.models.substitute_cnn(seed=seed) for seed in (0, 1)]
        fit_gradient_alignment(
            *pair, digits.x_train[:2000], digits.y_train[:2000], Schedule(2), weight=weight
        )
        a, b = (
            ssc.attacks.loss_gradient(m, digits.x_test[:50], digits.y_test[:50]).reshape(50, -1)
            for m in pair
        )
        return np.mean((a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1))

    assert cosine(0.5) < 0 < cosine(0.0)


def test_the_adversarial_detector_reads_attacks_made_on_the_classifier(classifier, digits):
    detector = fit_adversarial_detector(
        ssc.models.small_cnn(seed=7), classifier, digits.x_train, digits.y_train, 0.3, Schedule(2)
    )
    attacked = ssc.attacks.fgsm(classifier, digits.x_test, digits.y_test, 0.3)
    fooled, informed = (
        np.mean(np.argmax(m(attacked), 1) == digits.y_test) for m in (classifier, detector)
    )
    assert fooled < 0.2 < 0.8 < informed


def residual_model():
    images = keras.Input(SHAPE)
    normalization = layers.Normalization()
    normalization.adapt(stripes(20)[0].astype("f4"))
    front = keras.Sequential([layers.RandomContrast(0.1), layers.Resizing(12, 12), normalization])
    stem = layers.Conv2D(6, 3, padding="same")(front(images))
    top = layers.ReLU()(
        stem + layers.BatchNormalization(momentum=0.5)(layers.Conv2D(6, 3, padding="same")(stem))
    )
    top = layers.Dense(8, activation="relu")(layers.Flatten()(layers.MaxPooling2D(3)(top)))
    return keras.Model(images, layers.Dense(2, activation="softmax")(top))


def sigmoid_model():
    body = [
        layers.Conv2D(12, (7, 3), padding="same", activation="relu"),
        layers.GlobalAveragePooling2D(),
    ]
    return keras.Sequential([keras.Input(SHAPE), *body, layers.Dense(1, activation="sigmoid")])


def mixed_precision_model():
    half = {"dtype": "mixed_bfloat16"}
    body = [
        layers.Conv2D(4, 3, activation="relu", **half),
        layers.Flatten(**half),
        layers.Dense(2, **half),
    ]
    return keras.Sequential(
        [keras.Input(SHAPE), *body, layers.Activation("softmax", dtype="float32")]
    )


def channelless_model():
    return keras.Sequential(
        [keras.Input(SHAPE[:2]), layers.Flatten(), layers.Dense(16, "relu"), layers.Dense(2)]
    )


@pytest.mark.parametrize(
    "build, bounds",
    [
        (residual_model, (0, 255)),
        (sigmoid_model, (-1, 1)),
        (mixed_precision_model, (0, 1)),
        (channelless_model, (0, 1)),
    ],
)
def test_protect_and_audit_the_models_that_users_have(build, bounds):
    keras.utils.set_random_seed(0)
    model = build()
    data = ssc.load_dataset(stripes(160, SHAPE if len(model.input_shape) == 4 else SHAPE[:2]))
    x_train, x_test = (bounds[0] + (bounds[1] - bounds[0]) * x for x in (data.x_train, data.x_test))
    fit(
        model,
        x_train.reshape(-1, *model.input_shape[1:]),
        data.y_train,
        Schedule(6, 8),
        bounds=bounds,
    )
    before = model.get_weights()

    ensemble = ssc.protect(model, data, epochs=12, bounds=bounds)
    assert ensemble.classifier is model
    for old, new in zip(before, model.get_weights(), strict=True):
        np.testing.assert_array_equal(old, new)
    assert ensemble.detect(x_test).accepted_right(data.y_test).mean() > 0.9
    contrast = [
        layer for layer in all_layers(ensemble.detectors[1]) if isinstance(layer, layers.Dense)
    ]
    assert not all(layer.kernel.numpy().any(axis=1).all() for layer in contrast)
    assert ssc.audit(
        ensemble, x_test[:4], data.y_test[:4], 0.49 * (bounds[1] - bounds[0])
    ).success.all()


def test_a_fresh_copy_keeps_only_what_cannot_be_trained():
    frozen = layers.Dense(4, trainable=False)
    seeded = layers.Dense(2, kernel_initializer=keras.initializers.HeNormal(seed=1))
    model = keras.Sequential([keras.Input((3,)), frozen, layers.Lambda(lambda x: x), seeded])
    copy, again = fresh_copy(model, 5), fresh_copy(model, 5)
    np.testing.assert_array_equal(copy.layers[0].kernel, frozen.kernel)
    np.testing.assert_array_equal(copy.layers[2].kernel, again.layers[2].kernel)
    assert (copy.layers[2].kernel.numpy() != seeded.kernel.numpy()).all()
    assert not set(map(id, copy.weights)) & set(map(id, model.weights))


def test_a_fresh_vgg_starts_near_the_identity_with_other_noise():
    model = ssc.models.vgg(width=1 / 16)
    old, new = (
        [layer for layer in each.layers if isinstance(layer, layers.Conv2D)][1].kernel.numpy()
        for each in (model, fresh_copy(model, 1))
    )
    np.testing.assert_allclose(new[1, 1], np.eye(4), atol=0.05)
    assert (old != new).all()


@pytest.mark.parametrize(
    "first, side",
    [(layers.Identity, 18), (lambda: layers.Reshape((12, 12, 1)), 12)]
    + [(lambda: layers.Dense(1, trainable=False), 12)],
)
def test_the_network_grows_to_fit_the_tiles_unless_its_size_is_fixed(first, side):
    body = [first(), layers.Flatten(), layers.Dense(2)]
    model = keras.Sequential([keras.Input((12, 12, 1)), *body])
    x, y = np.zeros((4, 12, 12, 1), "f4"), np.arange(4) % 2
    detector = train_detector(DETECTORS["shuffle4"], model, x, y, Schedule(1))
    assert detector.layers[-1].input_shape == (None, side, side, 1)


def test_a_wrong_range_or_class_order_is_caught(classifier, digits):
    x, y = digits.x_train[:500], digits.y_train[:500]
    for model, labels, cause in [
        (behind(classifier, layers.Rescaling(1 / 255)), y, r"bounds=\(0, 255\)"),
        (classifier, (y + 1) % 10, "off by one"),
        (classifier, np.where(y < 5, y, (y + 1) % 5 + 5), "class order"),
    ]:
        with pytest.raises(ValueError, match=cause):
            ssc.protect(model, (x, labels))


def test_unsupported_models_are_refused_with_the_reason(ensemble, digits):
    images = keras.Input((28, 28, 1))
    for model, reason in [
        (ensemble, "ensemble already"),
        (keras.Model(images, [layers.Flatten()(images), layers.ReLU()(images)]), "2 outputs"),
        (keras.Model(images, layers.Conv2D(3, 1)(images)), "one score per class"),
        (keras.Sequential([keras.Input((784,)), layers.Dense(10)]), "not a channels-last image"),
    ]:
        with pytest.raises(ValueError, match=reason):
            ssc.protect(model, digits)
    with pytest.raises(ValueError, match="detectors must be"):
        ssc.protect(ensemble.classifier, digits, ["shuffle5"])


def test_calibrate_sets_the_rate_for_a_pair(ensemble, digits):
    used, fresh = digits.x_test[:500], digits.x_test[500:]
    strict = ssc.calibrate(ensemble, used, 0.2)
    assert strict.detect(used).flagged.sum() == 100
    assert 0.15 < strict.detect(fresh).flagged.mean() < 0.25  # two standard errors
    with pytest.raises(ValueError, match="too few"):
        ssc.calibrate(ensemble, digits.x_test[:10], 0.02)


def test_calibrate_meets_the_rate_where_the_members_often_disagree():
    ensemble = ssc.Ensemble(random_linear()[0], [random_linear(seed=1)[0]])
    x, fresh = (grey_images(2000, seed=seed, spread=0.5) for seed in (1, 2))
    assert ensemble.detect(fresh).flagged.mean() > 0.5
    tolerant = ssc.calibrate(ensemble, x, 0.05)
    assert tolerant.detect(x).flagged.sum() == 100
    assert 0.035 < tolerant.detect(fresh).flagged.mean() < 0.065


def test_calibrate_says_when_the_rate_leaves_nothing_to_flag(caplog):
    certain = [random_linear(seed=seed, scale=1e5)[0] for seed in (0, 1)]
    ssc.calibrate(ssc.Ensemble(certain[0], certain[1:]), grey_images(100), 0.05)
    assert "flags nothing" in caplog.text


def test_protect_takes_a_rate_and_the_models_class_names(caplog):
    model, x = random_linear()[0], grey_images(3000, spread=0.5)
    y = labels_of(model, x)
    data = ssc.Dataset(x, 2 - y, x[:0], y[:0], class_names=("c", "b", "a"))
    barely = Schedule(1, learning_rate=1e-5)
    ensemble = ssc.protect(
        model, data, "reinit", schedule=barely, false_positive_rate=0.1, class_names=list("abc")
    )
    assert (ensemble.class_names, ensemble.min_margin < 0) == (("a", "b", "c"), True)
    assert 0.07 < ensemble.detect(grey_images(2000, seed=2, spread=0.5)).flagged.mean() < 0.13
    assert "no training images" not in caplog.text
    ssc.protect(model, (x[y < 2], y[y < 2]), "reinit", schedule=barely, class_names=list("abc"))
    assert "no training images of 'c'" in caplog.text
