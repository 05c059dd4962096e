"""Running jobs side by side, on this machine or on a Dask cluster."""

import gc
import os
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache as once

import joblib
import tensorflow as tf

from ..common.progress import progress_bar
from .jobs import Cache, Job

_MOST_LOCAL_WORKERS = 8  # each holds TensorFlow and the training set


def missing_jobs(wanted: Iterable[Job], cache: Cache) -> list[list[Job]]:
    """What is not cached yet, in waves. A job needs only jobs from earlier waves."""
    depths: dict[str, int] = {}
    waves: dict[int, list[Job]] = defaultdict(list)

    def depth(job: Job) -> int:
        if job.key not in depths:
            depths[job.key] = 0 if cache.has(job) else 1 + max(map(depth, job.needs), default=0)
            waves[depths[job.key]].append(job)
        return depths[job.key]

    deepest = max(map(depth, wanted), default=0)
    # Long jobs go first. Among the short ones, neighbours share models that are loaded already.
    return [
        sorted(waves[level], key=lambda job: (-job.cost, repr(job.arguments)))
        for level in range(1, deepest + 1)
    ]


def local_workers() -> int:
    """One process for each core, or a single one if they would have to share a GPU."""
    if tf.config.list_physical_devices("GPU"):
        return 1
    return min(joblib.cpu_count(), _MOST_LOCAL_WORKERS)


def run_jobs(
    waves: list[list[Job]],
    cache: Cache,
    scheduler: str | None = None,
    initializer: Callable[[], None] | None = None,
) -> dict[str, float]:
    """Compute the waves in order, and return the workers' seconds for each kind of job."""
    seconds: dict[str, float] = defaultdict(float)
    if not waves:
        return {}
    total = sum(_weight(job) for wave in waves for job in wave)
    with _backend(scheduler, initializer), progress_bar("jobs", total, "k images") as bar:
        bar.refresh()  # the first jobs are the longest, and would leave minutes of silence
        for wave in waves:
            parallel = joblib.Parallel(batch_size=1, return_as="generator_unordered")
            for job, spent in parallel(
                joblib.delayed(_work)(job, cache, os.getpid()) for job in wave
            ):
                seconds[job.function.__name__] += spent
                bar.update(_weight(job))
    return {kind: round(total, 1) for kind, total in seconds.items()}


def _weight(job: Job) -> int:
    """A job's part of the progress bar. Counting jobs would promise days after the first one."""
    return 1 + round(job.cost / 1000)


@contextmanager
def _backend(scheduler: str | None, initializer: Callable[[], None] | None) -> Iterator[None]:
    if scheduler is None:
        with (
            joblib.parallel_config("loky", n_jobs=local_workers(), initializer=initializer),
            warnings.catch_warnings(),
        ):
            # joblib replaces a worker that has grown, between jobs. That keeps memory bounded.
            warnings.filterwarnings("ignore", "A worker stopped")
            yield
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise ValueError(
            "--scheduler needs Dask: install this package with its [dask] extra"
        ) from error
    with Client(scheduler), joblib.parallel_config("dask", n_jobs=-1):
        yield


def _work(job: Job, cache: Cache, caller: int) -> tuple[Job, float]:
    if os.getpid() != caller:
        _set_up_worker()
    if not cache.folder.is_dir():
        raise FileNotFoundError(f"{cache.folder}: a worker cannot see the cache; it must be shared")
    start = time.perf_counter()
    cache.compute(job)
    return job, time.perf_counter() - start


@once
def _set_up_worker() -> None:
    # TensorFlow reads these at its first operation. One thread each keeps workers out of each
    # other's way, and makes sums come out the same on every worker.
    os.environ.update(
        TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1", SSC_ENSEMBLE_QUIET="1"
    )
    # Otherwise every garbage collection walks all that TensorFlow has imported.
    gc.freeze()
