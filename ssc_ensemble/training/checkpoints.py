"""Saved training state, which is used again only for the same settings and data."""

import hashlib
import logging
import os
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import keras
import numpy as np

from ..common.checks import Array
from ..common.files import atomic_path, check_writable

log = logging.getLogger(__name__)


def cache_folder() -> Path:
    folder = os.environ.get("SSC_ENSEMBLE_CACHE", "~/.cache/ssc-ensemble")
    return Path(folder).expanduser().resolve()


def key_of(*settings: object) -> str:
    """A hash of arrays, by their content, and of anything else, by its `repr`."""
    digest = hashlib.sha256(keras.__version__.encode())
    for setting in settings:
        if isinstance(setting, np.ndarray):
            digest.update(f"{setting.shape} {setting.dtype}".encode())
            digest.update(np.ascontiguousarray(setting).reshape(-1).view(np.uint8).data)
        else:
            digest.update(f"{setting!r},".encode())
    return digest.hexdigest()


@dataclass(frozen=True)
class Checkpoint:
    """An `.npz` file, and the key of the work that it may resume. With no path, nothing is kept."""

    path: Path | None
    key: str
    _parts: list[Self] = field(default_factory=list)

    @classmethod
    def at(cls, place: str | os.PathLike[str] | bool | None, key: str) -> Self:
        """In the file that the caller names. True means the cache; False or None, nowhere."""
        if place is True:
            return cls(cache_folder() / "checkpoints" / f"{key[:20]}.npz", key)
        if not place:
            return cls(None, key)
        path = Path(place).expanduser()
        _check_replaceable(path)
        check_writable(path)
        return cls(path, key)

    def part(self, name: str) -> Self:
        """A file beside this one for a stage of the work, which is removed with it."""
        path = self.path and self.path.with_name(f"{self.path.stem}.{name}.npz")
        self._parts.append(type(self)(path, key_of(self.key, name)))
        return self._parts[-1]

    def load(self) -> tuple[int, list[Array]]:
        """The epochs done and the arrays. A missing, damaged or foreign file holds none."""
        if self.path is None:
            return 0, []
        try:
            with self.path.open("rb") as file:
                saved = dict(np.load(file))
        except (OSError, EOFError, ValueError, zipfile.BadZipFile):
            return 0, []
        if str(saved.pop("key", "")) != self.key:
            log.warning("%s is for other settings or data, so training starts afresh.", self.path)
            return 0, []
        return int(saved.pop("epochs")), list(saved.values())

    def save(self, arrays: Sequence[Array], epochs: int = 0) -> None:
        if self.path is None:
            return
        try:
            with atomic_path(self.path) as scratch, scratch.open("wb") as file:
                np.savez(file, *arrays, epochs=epochs, key=self.key)
        except OSError as error:
            # To stop here would lose the very work that a checkpoint is meant to keep.
            log.warning("Training goes on without a checkpoint: %s", error)

    def remove(self) -> None:
        for part in self._parts:
            part.remove()
        if self.path:
            with suppress(OSError):
                self.path.unlink()


def _check_replaceable(path: Path) -> None:
    """A checkpoint is overwritten and then removed, so it must not be the user's own file."""
    if not path.exists():
        return
    if path.is_file() and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            is_ours = "epochs.npy" in archive.namelist()
    else:
        is_ours = path.is_file() and (path.suffix == ".npz" or not path.stat().st_size)
    if not is_ours:
        raise ValueError(f"{path} exists and is not a checkpoint; name a new .npz file")
