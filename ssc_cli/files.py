"""The files that commands read and write."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import keras

from ssc_ensemble import Ensemble
from ssc_ensemble.common.checks import UNIT_RANGE, Bounds, check_bounds


def load_model(path: Path) -> keras.Model:
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such file; expected a .keras or .h5 model")
    try:
        # An absolute path, because Keras would fetch one that reads as a URL.
        return keras.saving.load_model(path.resolve(), compile=False, safe_mode=True)
    except Exception as error:  # Keras raises many kinds for a damaged file
        text = re.sub(r"\x1b\[\d+m", "", str(error))
        if "lambda" in text.lower() and "safe_mode" in text:
            reason = (
                "it holds a Python lambda, which safe mode refuses; use a built-in layer instead"
            )
        elif unknown := re.search(r"(?:Could not locate \w+|Unknown layer:) '([^']+)'", text):
            reason = (
                f"it needs the custom object {unknown[1]}; load it in Python and use the library"
            )
        elif "File not found" in text:
            reason = "it is truncated, or not a .keras file"
        else:
            reason = text.strip().partition("\n")[0][:200]
        raise ValueError(f"{path}: cannot load the model: {reason}") from error


def bounds_for(model: keras.Model, given: Bounds | None) -> Bounds:
    if not isinstance(model, Ensemble):
        return check_bounds(given or UNIT_RANGE)
    if given not in (None, model.bounds):
        raise ValueError(
            f"--bounds is {given}, but the ensemble stores {model.bounds}; leave it out"
        )
    return model.bounds


def check_output(path: Path | None, suffix: str, force: bool, inputs: Iterable[Path | str]) -> None:
    """Refuse a bad output path now, not after the work."""
    if path is None:
        return
    if path.suffix != suffix or path.is_dir():
        raise ValueError(f"{path}: the output must be a file whose name ends in {suffix}")
    if path.exists() and any(Path(each).exists() and path.samefile(each) for each in inputs):
        raise ValueError(f"{path} is also an input; choose another name for the output")
    if path.exists() and not force:
        raise FileExistsError(f"{path} exists already; pass --force to replace it")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise PermissionError(f"{path}: cannot write in {folder}")
