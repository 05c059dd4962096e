"""Opening a model file in safe mode, or saying what it is and how to convert it."""

import json
import re
import shutil
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import h5py
import keras

_SAVE_IT = "call model.save('model.keras') on the Keras model"
_HUB_REMEDY = "install keras-hub, with a Keras that it supports (0.32 needs Keras 3.15)"


def load_model(path: Path) -> keras.Model:
    if path.is_dir():
        raise ValueError(f"{path}: {_kind_of_folder(path)}")
    if not path.is_file():
        remedy = "expected a .keras or .h5 model"
        if re.match(r"\w\w+:/", str(path)):
            remedy = f"nothing is downloaded here, so load it in Python and {_SAVE_IT}"
        raise FileNotFoundError(f"{path}: no such file; {remedy}")
    try:
        return _load(path)
    except Exception as error:  # Keras raises many kinds for a damaged file
        raise ValueError(f"{path}: cannot load the model: {_reason(path, error)}") from error


def _load(path: Path) -> keras.Model:
    # Keras goes by the name, but Keras 2 wrote HDF5 under any name, `.keras` included.
    suffix = ".h5" if h5py.is_hdf5(path) else ".keras"
    if path.resolve().suffix == suffix:
        # An absolute path, because Keras would fetch one that reads as a URL.
        return keras.saving.load_model(path.resolve(), compile=False, safe_mode=True)
    with tempfile.TemporaryDirectory() as folder:
        return _load(shutil.copyfile(path, Path(folder, "model" + suffix)))


def _kind_of_folder(path: Path) -> str:
    if any(path.glob("saved_model.pb*")):
        return (
            "this is a TensorFlow SavedModel, which has no safe mode and which Keras 3 cannot "
            f"open as a model; to convert it, {_SAVE_IT} that it came from or, if Keras 2 wrote "
            f"it, run {_to_h5(path)}"
        )
    return f"this is a folder, not a .keras or .h5 file; load it in Python and {_SAVE_IT}"


def _reason(path: Path, error: Exception) -> str:
    text, version = re.sub(r"\x1b\[\d+m", "", str(error)), _keras_version(path)
    is_hdf5 = h5py.is_hdf5(path)
    if "lambda" in text.lower() and "safe_mode" in text:
        return "it holds a Python lambda, which safe mode refuses; use a built-in layer instead"
    if "No model config found" in text:
        return f"it holds only weights; load them into their model in Python, and {_SAVE_IT}"
    if version.startswith("2.") and not is_hdf5:
        return f"Keras {version} wrote it; to convert it for Keras 3, run {_to_h5(path)}"
    if version.startswith("2."):
        return (
            f"Keras {version} wrote it, with a layer that Keras 3 cannot rebuild "
            f"({_first_sentence(text)}); build the model in Keras 3, call load_weights on this "
            "file, and save it as .keras"
        )
    if "keras_hub" in text and "cannot be imported" in text:
        return "it is a KerasHub model, and keras_hub cannot be imported; " + _HUB_REMEDY
    if isinstance(error, ImportError):
        return f"a package that it needs does not import ({text}); for KerasHub, {_HUB_REMEDY}"
    if unknown := re.search(r"(?:Could not locate \w+|Unknown layer:) '([^']+)'", text):
        return f"it needs the custom object {unknown[1]}; load it in Python and use the library"
    if not (version or is_hdf5):
        return "it is truncated, or not a .keras or .h5 file"
    return _first_sentence(text)


def _keras_version(path: Path) -> str:
    """The release that wrote the file, or "" if the file does not say."""
    with suppress(OSError, KeyError, ValueError, TypeError, zipfile.BadZipFile):
        if h5py.is_hdf5(path):
            with h5py.File(path) as file:
                version = file.attrs["keras_version"]
                return version.decode() if isinstance(version, bytes) else str(version)
        with zipfile.ZipFile(path) as archive, archive.open("metadata.json") as file:
            return str(json.loads(file.read(10_000))["keras_version"])
    return ""


def _to_h5(path: Path) -> str:
    return f"tf_keras.models.load_model({str(path)!r}).save('model.h5') in Python"


def _first_sentence(text: str) -> str:
    return re.split(r"\n|\. | using config=", text.strip())[0][:200]
