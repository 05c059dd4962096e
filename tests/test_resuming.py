"""Long work resumes by default, and only from work with the same settings and data."""

import errno

import keras
import numpy as np
import pytest
from helpers import random_linear, stripes

import ssc_ensemble as ssc
from ssc_ensemble.data import load_audit_images
from ssc_ensemble.training import Schedule, fit
from ssc_ensemble.training.adversarial import AdversarialTrainer

SHAPE = (8, 8, 1)
X, Y = stripes(60, SHAPE)


def protect(data=(X, Y), classifier_seed=0, **options):
    classifier = random_linear(SHAPE, 2, classifier_seed)[0]
    options = {"detectors": ["reinit", "contrast"], "epochs": 2} | options
    return ssc.protect(classifier, data, check_accuracy=False, **options)


def harden(data=(X, Y), **options):
    # At so small an eps, no epoch collapses and is repeated, so epochs can be counted.
    return ssc.harden(data, **{"eps": 0.01, "false_positive_rate": 0.2, "epochs": 2} | options)


def fine_tune(classifier_seed=0, **options):
    model = random_linear(SHAPE, 2, classifier_seed)[0]
    return harden(model=model, check_accuracy=False, **options)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SSC_ENSEMBLE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


class Epochs:
    """Counts the epochs that start, and presses Ctrl-C at the chosen one."""

    started, stop_at = 0, None

    def interrupt(self, work, at, **options):
        self.started, self.stop_at = 0, at
        with pytest.raises(KeyboardInterrupt):
            work(**options)
        self.started, self.stop_at = 0, None


@pytest.fixture
def epochs(monkeypatch):
    counter, real = Epochs(), keras.Model.fit

    def counted(*arguments, **options):
        counter.started += 1
        if counter.started == counter.stop_at:
            raise KeyboardInterrupt
        return real(*arguments, **options)

    monkeypatch.setattr(keras.Model, "fit", counted)
    return counter


@pytest.mark.parametrize("work, last_epoch", [(protect, 4), (harden, 2), (fine_tune, 2)])
def test_the_same_call_resumes_and_then_cleans_up(cache, epochs, work, last_epoch):
    expected = work(checkpoint=False).get_weights()
    assert not cache.exists()
    epochs.interrupt(work, last_epoch)
    resumed = work()
    assert epochs.started == 1
    for found, weight in zip(resumed.get_weights(), expected, strict=True):
        np.testing.assert_array_equal(found, weight)
    assert not list(cache.rglob("*.npz"))


def test_a_resumed_run_keeps_the_attack_that_a_collapse_called_for(cache, epochs, monkeypatch):
    monkeypatch.setattr(AdversarialTrainer, "_has_collapsed", lambda self: self._steps == 1)
    expected = fine_tune(eps=0.2, checkpoint=False).get_weights()
    assert epochs.started == 3
    epochs.interrupt(fine_tune, 3, eps=0.2)
    resumed = fine_tune(eps=0.2).get_weights()
    assert epochs.started == 1 and all(map(np.array_equal, resumed, expected))


@pytest.mark.parametrize(
    "work, change",
    [
        (harden, {"eps": 0.005}),
        (harden, {"data": (X, 1 - Y)}),
        (harden, {"norm": 2}),
        (fine_tune, {"classifier_seed": 1}),
        (protect, {"classifier_seed": 1}),
        (protect, {"data": (X // 2, Y)}),
        (protect, {"seed": 1}),
    ],
)
def test_other_settings_or_data_start_afresh(tmp_path, epochs, work, change):
    options = {"checkpoint": tmp_path / "resume.npz"} | (
        {"detectors": "reinit"} if work is protect else {}
    )
    epochs.interrupt(work, 2, **options)
    assert list(tmp_path.iterdir())
    work(**options, **change)
    assert epochs.started == 2
    assert not list(tmp_path.iterdir())


def test_fit_returns_no_weights_of_another_run(tmp_path, epochs):
    for start, y, rate in [(0, Y, 0.1), (1, Y, 0.1), (1, 1 - Y, 0.1), (1, 1 - Y, 0.2)]:
        model, schedule = random_linear(SHAPE, 2, start)[0], Schedule(1, learning_rate=rate)
        fit(model, X / np.float32(255), y, schedule, checkpoint=tmp_path / "resume.npz")
    assert epochs.started == 4


def test_a_failed_save_loses_no_training(tmp_path, cache, epochs, monkeypatch):
    def full_disk(*_, **__):
        raise OSError(errno.ENOSPC, "")

    options = {"detectors": "reinit", "out": tmp_path / "guard.keras"}
    with monkeypatch.context() as patch:
        patch.setattr(keras.Model, "save", full_disk)
        with pytest.raises(OSError, match="guard.keras"):
            protect(**options)
    protect(**options)
    assert epochs.started == 2
    guard = keras.saving.load_model(tmp_path / "guard.keras")
    unseen = load_audit_images((X, Y), trained_on=guard.trained_on)
    np.testing.assert_array_equal(unseen.x, ssc.load_dataset((X, Y)).x_test)


def test_a_cache_that_cannot_be_written_does_not_stop_training(cache, caplog):
    cache.write_text("a file where the folder should be")
    assert len(protect(detectors="reinit", epochs=1).detectors) == 1
    assert "without a checkpoint" in caplog.text


@pytest.mark.parametrize("work", [protect, harden])
def test_bad_outputs_and_class_names_are_noticed_before_training(tmp_path, epochs, work):
    mine = tmp_path / "mine.npz"
    np.savez(mine, x=X, y=np.arange(60) % 4, class_names=["a", "b"])
    for options, cause in [
        ({"data": mine}, "out of range for 2 class names"),
        (
            {"data": ssc.Dataset(X / 255, Y + 1, X[:0], Y[:0], class_names=("a", "b"))},
            "2 class names",
        ),
        ({"checkpoint": mine}, "mine.npz exists and is not a checkpoint"),
        ({"out": tmp_path / "guard.h5"}, "guard.h5"),
        ({"out": mine / "guard.keras"}, "guard.keras"),
        ({"false_positive_rate": 0.001}, "too few"),
    ]:
        with pytest.raises((ValueError, OSError), match=cause):
            work(**options)
    assert (epochs.started, mine.exists()) == (0, True)
