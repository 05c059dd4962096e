import json
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import behind, grey_images, python, random_linear

import ssc_ensemble as ssc
from ssc_ensemble.data.identity import pack_digests

FIXTURES = Path(__file__).parent / "fixtures"
X = np.arange(20 * 6 * 8).reshape(20, 6, 8, 1) ** 2 % 251
REPLAY = """
import sys, numpy as np, keras, ssc_ensemble
ensemble = keras.saving.load_model(sys.argv[1] + "/guard.keras", safe_mode=True)
np.savez(sys.argv[1] + "/verdict.npz", **ensemble.detect(np.load(sys.argv[1] + "/x.npy"))._asdict())
print(keras.backend.backend(), ensemble.bounds, ensemble.class_names[1], ensemble.min_margin)
"""
SERVE = """
import sys, numpy as np, tensorflow as tf
model = tf.saved_model.load(sys.argv[1] + "/served")
outputs = model.serve(np.load(sys.argv[1] + "/x.npy"))
np.savez(sys.argv[1] + "/verdict.npz", **outputs)
assert [name.decode() for name in model.class_names().numpy()] == list("aébcdefghi")
assert "ssc_ensemble" not in sys.modules
"""


def unregistered_loss(y, outputs):
    return outputs


@pytest.fixture
def saved(tmp_path, ensemble, ssc_classifier, digits):
    custom = behind(ensemble.classifier, ssc.SSC([[0, 1, 0]], 0.2, 20, trainable_threshold=True))
    custom.layers[0].threshold.assign(0.3)
    custom.compile("adam", unregistered_loss)
    detectors = [*ensemble.detectors, ssc_classifier, custom]
    whole = ssc.Ensemble(ensemble.classifier, detectors, (0, 2), list("aébcdefghi"), min_margin=0.5)
    whole.save(tmp_path / "guard.keras")
    np.save(tmp_path / "x.npy", digits.x_test[:100])
    return whole.detect(digits.x_test[:100])


def assert_same(found, expected):
    assert 0 < expected.flagged.mean() < 1
    np.testing.assert_array_equal(found["label"], expected.label)
    np.testing.assert_array_equal(found["flagged"], expected.flagged)
    np.testing.assert_allclose(found["score"], expected.score, atol=1e-3)


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_loads_in_safe_mode_in_a_new_process(tmp_path, saved, backend):
    run = python("-c", REPLAY, tmp_path, KERAS_BACKEND=backend, PYTHONUTF8="1")
    assert run.stdout == f"{backend} (0.0, 2.0) é 0.5\n", run.stderr
    assert_same(np.load(tmp_path / "verdict.npz"), saved)


def test_a_saved_model_runs_without_this_package(tmp_path, saved):
    keras.saving.load_model(tmp_path / "guard.keras").export(tmp_path / "served", verbose=False)
    run = python("-c", SERVE, tmp_path)
    assert run.returncode == 0, run.stderr
    assert_same(np.load(tmp_path / "verdict.npz"), saved)


def test_format_1_still_opens():
    ensemble = keras.saving.load_model(FIXTURES / "ensemble-format-1.keras")
    stored = json.loads((FIXTURES / "ensemble-format-1.json").read_text())
    assert (ensemble.bounds, ensemble.class_names) == ((0, 255), ("cat", "dog", "émeu"))
    assert_same(stored, ensemble.detect(X))
    assert ensemble.trained_on is None


def test_format_1_is_saved_again_as_format_2(tmp_path):
    keras.saving.load_model(FIXTURES / "ensemble-format-1.keras").save(tmp_path / "new.keras")
    ensemble = keras.saving.load_model(tmp_path / "new.keras")
    assert (ensemble.get_config()["format_version"], ensemble.trained_on) == (2, None)
    assert_same(json.loads((FIXTURES / "ensemble-format-1.json").read_text()), ensemble.detect(X))


def test_format_2_still_opens():
    ensemble = keras.saving.load_model(FIXTURES / "ensemble-format-2.keras")
    assert (ensemble.min_margin, ensemble.trained_on) == (-1, pack_digests(X[:3] / 255))
    assert_same(json.loads((FIXTURES / "ensemble-format-2.json").read_text()), ensemble.detect(X))


def test_a_pixel_that_is_not_finite_is_flagged_by_predict_and_by_a_saved_model(tmp_path):
    member = behind(random_linear()[0], keras.layers.Cropping2D(1), keras.layers.ZeroPadding2D(1))
    ensemble, x = ssc.Ensemble(member, [], min_margin=0), grey_images(4)
    x[1:, 0, 0, 0] = np.nan, np.inf, -np.inf  # where the member never looks
    ensemble.export(tmp_path, verbose=False)
    served = tf.saved_model.load(tmp_path)
    for verdict in (ensemble.predict(x, verbose=0), served.serve(x)):
        assert np.asarray(verdict["flagged"]).tolist() == [False, True, True, True]
        assert (np.asarray(verdict["score"]) > 0).tolist() == [False, True, True, True]


def test_a_later_format_is_refused(tmp_path):
    with (
        zipfile.ZipFile(FIXTURES / "ensemble-format-1.keras") as old,
        zipfile.ZipFile(tmp_path / "new.keras", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(
                name, old.read(name).replace(b'"format_version": 1', b'"format_version": 9')
            )
    with pytest.raises(ValueError, match="upgrade"):
        keras.saving.load_model(tmp_path / "new.keras")


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    ensemble = ssc.Ensemble(random_linear()[0], [random_linear(seed=1)[0]])
    ensemble.save(tmp_path / "guard.keras")
    before = (tmp_path / "guard.keras").read_bytes()
    monkeypatch.setattr(ssc.Ensemble, "get_config", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ensemble.save(tmp_path / "guard.keras")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_an_ensemble_is_a_part_of_a_functional_model():
    ensemble = ssc.Ensemble(random_linear()[0], [random_linear(seed=1)[0]])
    images, x = keras.Input((4, 4, 1)), grey_images(30)
    assert_same(keras.Model(images, ensemble(images)).predict(x, verbose=0), ensemble.detect(x))
