"""Units of work, and the cache that stores each one's result under a hash of its inputs."""

import hashlib
import inspect
import os
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..common.checks import Array
from ..common.files import atomic_path

Arrays = dict[str, Array]
_PACKAGE = Path(__file__).parent.parent


@dataclass(frozen=True, eq=False, repr=False)
class Job:
    """A call whose arguments may be other jobs, or tuples of them.

    `function` returns a Keras model or a dict of arrays. `cost` counts the images that it passes
    through a network, roughly; it orders the work and never affects a result.
    """

    function: Callable[..., Any]
    arguments: dict[str, Any] = field(default_factory=dict)
    cost: float = 0

    @cached_property
    def key(self) -> str:
        recipe = (_code_hash(self.function), sorted(self.arguments.items()))
        return f"{self.function.__name__}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:20]}"

    def __repr__(self) -> str:
        return self.key

    @property
    def needs(self) -> Iterator["Job"]:
        for value in self.arguments.values():
            parts = value if isinstance(value, tuple) else (value,)
            yield from (part for part in parts if isinstance(part, Job))


def uses(*sources: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Name the modules or packages whose edits make a job function's cached results stale."""

    def mark(function: Callable[..., Any]) -> Callable[..., Any]:
        function.__dict__["sources"] = sources
        return function

    return mark


@cache
def _code_hash(function: Callable[..., Any]) -> str:
    files = [Path(inspect.getfile(function))]
    for source in getattr(function, "sources", ()):
        files += sorted((_PACKAGE / source).glob("*.py")) or [_PACKAGE / f"{source}.py"]
    code = "".join(file.read_text("utf-8") for file in files)
    return hashlib.sha256(f"{keras.__version__} {tf.__version__} {code}".encode()).hexdigest()


def cache_folder() -> Path:
    folder = os.environ.get("SSC_ENSEMBLE_CACHE", "~/.cache/ssc-ensemble")
    return Path(folder).expanduser().resolve()


@dataclass(frozen=True)
class Cache:
    folder: Path

    def has(self, job: Job) -> bool:
        """Whether a whole result is stored. Both formats are zip files, with a checksum inside."""
        try:
            with zipfile.ZipFile(self._path(job)) as archive:
                return archive.testzip() is None
        except (OSError, EOFError, zipfile.BadZipFile):
            return False

    def load(self, job: Job) -> Any:
        return _read(self._path(job))

    def store(self, job: Job, result: keras.Model | Arrays) -> None:
        with atomic_path(self._path(job)) as scratch:
            if isinstance(result, dict):
                np.savez(scratch, allow_pickle=False, **result)
            else:
                result.save(scratch)

    def compute(self, job: Job) -> None:
        """Run a job whose needs are stored. If it takes `checkpoint`, it can resume."""
        call = partial(job.function, **{k: self._resolve(v) for k, v in job.arguments.items()})
        checkpoint = self.folder / f"{job.key}.resume.npz"
        resumable = "checkpoint" in inspect.signature(job.function).parameters
        self.store(job, call(checkpoint=checkpoint) if resumable else call())
        checkpoint.unlink(missing_ok=True)

    def _resolve(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(self._resolve, value))
        return self.load(value) if isinstance(value, Job) else value

    def _path(self, job: Job) -> Path:
        returns = inspect.get_annotations(job.function)["return"]
        return self.folder / f"{job.key}.{'keras' if returns is keras.Model else 'npz'}"


def _read(path: Path) -> Any:
    if path.suffix == ".keras":
        return _read_model(path)
    with np.load(path) as arrays:
        return dict(arrays)


@lru_cache(maxsize=8)
def _read_model(path: Path) -> keras.Model:
    return keras.saving.load_model(path)
