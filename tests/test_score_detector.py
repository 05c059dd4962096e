import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import grey_images, random_linear
from keras import ops

import ssc_ensemble as ssc

FIXTURES = Path(__file__).parent / "fixtures"


def model_of(function):
    images = keras.Input((4, 4, 1))
    return keras.Model(images, function(images))


def pixel(row):
    return model_of(lambda x: x[:, row, 0, 0])


def test_flags_above_the_threshold_and_scores_by_the_excess():
    x = grey_images(3)
    x[:, 0, 0, 0] = 0.25, 0.5, 0.75
    verdict = ssc.Ensemble(random_linear()[0], [ssc.ScoreDetector(pixel(0), 0.5)]).detect(x)
    assert verdict.flagged.tolist() == [False, False, True]
    assert verdict.score.tolist() == [-0.25, 0, 0.25]


def test_beside_a_disagreeing_member_either_one_flags():
    classifier, member, x = random_linear()[0], random_linear(seed=1)[0], grey_images(100)
    disagree = ssc.Ensemble(classifier, [member]).detect(x).flagged
    both = ssc.Ensemble(classifier, [ssc.ScoreDetector(pixel(0), 0.5), member]).detect(x)
    np.testing.assert_array_equal(both.flagged, disagree | (x[:, 0, 0, 0] > 0.5))
    assert disagree.sum() < both.flagged.sum() < 100


def test_a_score_that_is_not_a_number_is_flagged():
    x = grey_images(2)
    x[:, 0, 0, 0] = 0.25, 0.75
    detector = ssc.ScoreDetector(model_of(lambda x: ops.sqrt(x[:, 0, 0, 0] - 0.5)), 9)
    assert ssc.Ensemble(random_linear()[0], [detector]).detect(x).flagged.tolist() == [True, False]


def test_a_model_with_several_outputs_is_refused():
    with pytest.raises(ValueError, match="one number for each image"):
        ssc.Ensemble(random_linear()[0], [ssc.ScoreDetector(random_linear(classes=2)[0], 0.5)])


@pytest.mark.parametrize("members, scorers", [(0, 1), (0, 3), (1, 2)])
def test_calibration_meets_the_rate_in_all(members, scorers):
    detectors = [random_linear(seed=1)[0]] * members
    detectors += [ssc.ScoreDetector(pixel(row), 0) for row in range(scorers)]
    guard = ssc.calibrate(ssc.Ensemble(random_linear()[0], detectors), grey_images(5000), 0.1)
    assert guard.detect(grey_images(5000, seed=2)).flagged.mean() == pytest.approx(0.1, abs=0.015)
    # Pixels are uniform from 0.4 to 0.6, and each of the scores passes the same share.
    passing = 0.9 ** (1 / len(detectors))
    for detector in guard.score_detectors:
        assert detector.threshold == pytest.approx(0.4 + 0.2 * passing, abs=0.003)


def sharing_guard():
    """A reject class, and a second detector, that all share one network."""
    network = random_linear(classes=4)[0]

    def reject(x):
        logits = network(x)
        return logits[:, 3] - ops.max(logits[:, :3], axis=-1)

    mirror = model_of(lambda x: ops.max(network(x) - network(ops.flip(x, 2)), axis=-1))
    detectors = [ssc.ScoreDetector(model_of(reject), 0), ssc.ScoreDetector(mirror, 0.6)]
    return ssc.Ensemble(model_of(lambda x: network(x)[:, :3]), detectors)


def assert_same(found, expected):
    assert 0 < expected.flagged.mean() < 1
    np.testing.assert_array_equal(found["flagged"], expected.flagged)
    np.testing.assert_allclose(found["score"], expected.score, atol=1e-5)


def test_shared_layers_survive_saving_twice_and_export(tmp_path):
    guard, x = sharing_guard(), grey_images(50)
    expected = guard.detect(x)
    for _ in range(2):
        guard.save(tmp_path / "guard.keras")
        guard = keras.saving.load_model(tmp_path / "guard.keras", safe_mode=True)
        assert_same(guard.detect(x)._asdict(), expected)
    guard.export(tmp_path / "served", verbose=False)
    served = tf.saved_model.load(tmp_path / "served")
    assert_same(served.serve(x), expected)


def test_a_stored_guard_still_opens():
    guard = keras.saving.load_model(FIXTURES / "score-detectors-format-2.keras")
    stored = json.loads((FIXTURES / "score-detectors-format-2.json").read_text())
    assert_same(stored, guard.detect(grey_images(20)))
