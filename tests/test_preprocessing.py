"""What is attacked is what the user runs, and its input is pixels."""

import keras
import numpy as np
import pytest
from helpers import labels_of
from keras import layers
from stand_ins import SHAPE, colour_model, keras_mode, pipeline, swatches

import ssc_ensemble as ssc
from ssc_ensemble.models.joining import as_predicted

MEAN, STD = np.array([0.2, 0.5, 0.7]), np.array([0.1, 0.3, 0.2])


@pytest.mark.parametrize(
    "options, prepare",
    [
        *(({"mode": mode}, keras_mode(mode)) for mode in ("caffe", "torch", "tf")),
        ({"mean": MEAN, "std": STD}, lambda x: (x - MEAN) / STD),
        ({"std": 1 / 255}, lambda x: 255 * x),
        ({"mode": "bgr", "mean": list(MEAN)}, lambda x: (x - MEAN)[..., ::-1]),
    ],
)
def test_with_preprocessing_computes_it_and_saves_it(options, prepare, tmp_path):
    network, (x, _) = colour_model(prepare), swatches(10)
    ssc.with_preprocessing(network, **options).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras", safe_mode=True)
    np.testing.assert_allclose(loaded(x), network(prepare(x)), rtol=1e-4, atol=1e-3)


def test_attacks_behind_preprocessing_stay_in_pixel_space():
    x, y = swatches(40)
    plain, caffe = colour_model(), colour_model(keras_mode("caffe"))
    wrapped = ssc.with_preprocessing(caffe, "caffe")
    expected, result = (ssc.audit(model, x, y, 0.08, effort=0.1) for model in (plain, wrapped))
    assert 0.1 < result.undetected_error < 0.9
    np.testing.assert_array_equal(result.success, expected.success)
    x_adv = ssc.attacks.pgd(wrapped, x, y, 0.4, steps=5)
    assert (x_adv.min(), x_adv.max()) == (0, 1)


def test_grey_and_subclassed_models_take_preprocessing():
    class Own(keras.Model):
        def __init__(self):
            super().__init__()
            self.flatten, self.dense = layers.Flatten(), layers.Dense(3)

        def call(self, images):
            return self.dense(self.flatten(images))

    model, x = Own(), swatches(4)[0][..., :1]
    expected = model((x - 0.1) / 0.3)
    np.testing.assert_allclose(
        ssc.with_preprocessing(model, mean=0.1, std=0.3)(x), expected, atol=1e-5
    )
    with pytest.raises(ValueError, match="needs three channels"):
        ssc.with_preprocessing(model, "caffe")


@pytest.mark.parametrize(
    "options, words",
    [
        ({}, "name a mode"),
        ({"mode": "cafe"}, "one of tf, torch, caffe"),
        ({"mode": "torch", "std": 0.2}, "either"),
        ({"mean": [0.1, 0.2]}, "3 channels"),
        ({"std": [0.2, 0, 0.2]}, "above 0"),
        ({"mean": np.nan}, "finite"),
        ({"mean": 127.5, "std": 51}, r"mean=\[0.5\], std=\[0.2\]"),
    ],
)
def test_bad_preprocessing_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        ssc.with_preprocessing(colour_model(), **options)


def test_a_preprocessor_in_predict_is_joined():
    model, x = pipeline(), 255 * swatches(20, shape=(12, 20, 3))[0]
    expected = model.predict(x).argmax(axis=1)
    assert np.mean(labels_of(model, x) == expected) < 0.7
    result = ssc.audit(model, x, eps=20, bounds=(0, 255), effort=0.1)
    np.testing.assert_array_equal(result.clean.label, expected)
    fooled = model.predict(result.x_adv).argmax(axis=1) != expected
    np.testing.assert_array_equal(result.success, fooled)
    assert 0 < fooled.mean() < 1
    with pytest.raises(ValueError, match=r"bounds=\(0, 255\)"):
        ssc.audit(model, x / 255, eps=8 / 255)


@pytest.mark.parametrize("method", ["predict", "predict_step"])
def test_a_predict_that_cannot_be_joined_is_refused(method):
    def flipped(self, x, **kwargs):
        return getattr(keras.Model, method)(self, x[..., ::-1], **kwargs)

    images = keras.Input(SHAPE)
    model = type("Own", (keras.Model,), {method: flipped})(images, colour_model()(images))
    with pytest.raises(ValueError, match="`predict` computes something other"):
        ssc.audit(model, *swatches(4), eps=0.1)


def test_a_predict_that_only_adds_softmax_is_the_same_function():
    model = colour_model()
    assert as_predicted(model) is model
    model.predict = lambda x: keras.ops.softmax(model(x)).numpy()
    assert as_predicted(model) is model


def test_a_one_entry_dict_is_its_entry():
    plain, images, (x, y) = colour_model(), keras.Input(SHAPE, name="image"), swatches(20)
    named = keras.Model({"image": images}, {"scores": plain(images)})
    results = [ssc.audit(model, x, y, 0.08, effort=0.1).success for model in (plain, named)]
    np.testing.assert_array_equal(*results)
    assert results[0].any()


def test_a_keras_2_model_is_told_how_to_convert():
    model = type("Functional", (), {"__module__": "tf_keras.src.engine.functional"})()
    with pytest.raises(TypeError, match=r"Keras 2.*model\.save\('model\.h5'\)"):
        ssc.audit(model, *swatches(4), eps=0.1)
