"""Units of work, and the cache that stores each one's result under a hash of its inputs."""

import hashlib
import inspect
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ..common.checks import Array
from ..common.files import atomic_path
from .code_hash import code_hash

Arrays = dict[str, Array]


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
        recipe = (code_hash(Path(inspect.getfile(self.function))), sorted(self.arguments.items()))
        return f"{self.function.__name__}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:20]}"

    def __repr__(self) -> str:
        return self.key

    @property
    def needs(self) -> Iterator["Job"]:
        return jobs_among(self.arguments.values())


def jobs_among(values: Iterable[Any]) -> Iterator[Job]:
    for value in values:
        if isinstance(value, Job):
            yield value
        elif type(value) is tuple:
            yield from jobs_among(value)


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
        call = partial(job.function, **{k: self.resolve(v) for k, v in job.arguments.items()})
        checkpoint = self.folder / f"{job.key}.resume.npz"
        resumable = "checkpoint" in inspect.signature(job.function).parameters
        self.store(job, call(checkpoint=checkpoint) if resumable else call())
        checkpoint.unlink(missing_ok=True)

    def record_seconds(self, job: Job, working: float, waiting: float) -> None:
        """Keep what a result cost: its worker's time, and its part of the user's."""
        with atomic_path(self.folder / f"{job.key}.seconds") as scratch:
            scratch.write_text(json.dumps([working, waiting]))

    def seconds(self, job: Job) -> list[float]:
        path = self.folder / f"{job.key}.seconds"
        return json.loads(path.read_text()) if path.exists() else [0.0, 0.0]

    def resolve(self, value: Any) -> Any:
        """`value`, with each job in it replaced by its stored result."""
        if type(value) is tuple:
            return tuple(map(self.resolve, value))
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
