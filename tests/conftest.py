import os
import sys

# Before TensorFlow is imported: no test may touch the network or the user's own data and caches.
os.environ.update(
    SSC_ENSEMBLE_OFFLINE="1", NO_GCE_CHECK="true", TF_CPP_MIN_LOG_LEVEL="3", SSC_ENSEMBLE_QUIET="1"
)
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.pop("SSC_ENSEMBLE_DATA", None)

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

import ssc_ensemble as ssc  # noqa: E402
from ssc_cli import main  # noqa: E402

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    os.environ["SSC_ENSEMBLE_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["TFDS_DATA_DIR"] = str(tmp_path_factory.mktemp("tfds"))


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the program, and gives its status, standard output and standard error."""
    monkeypatch.setattr(main, "load_library", lambda: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["ssc-ensemble", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main.run()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def digits(private_folders):
    return ssc.load_mnist_or_sample()


def trained(digits, seed, front=()):
    model = ssc.models.small_cnn(front=front, seed=seed)
    return ssc.training.fit(
        model, digits.x_train, digits.y_train, ssc.training.Schedule(3), seed=seed
    )


@pytest.fixture(scope="session")
def classifier(digits):
    return trained(digits, 0)


@pytest.fixture(scope="session")
def ensemble(digits, classifier):
    return ssc.Ensemble(classifier, [trained(digits, 1, [ssc.split_and_shuffle()])])


@pytest.fixture(scope="session")
def ssc_classifier(digits):
    return trained(digits, 2, [ssc.SSC()])
