"""Running jobs side by side, on this machine or on a Dask cluster."""

import gc
import os
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache as once
from itertools import groupby
from typing import Any

import joblib
import tensorflow as tf

from ..common.progress import progress_bar
from .jobs import Cache, Job

_MOST_LOCAL_WORKERS = 8  # each holds TensorFlow and the training set
_SHORT = 20_000  # a job of a lower cost takes about as long as loading its networks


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
    return [sorted(waves[level], key=lambda job: -job.cost) for level in range(1, deepest + 1)]


def timings(wanted: Iterable[Job], cache: Cache) -> dict[str, Any]:
    """What these results cost, in this run or in the ones that left them in the cache."""
    jobs, waiting = {}, list(wanted)
    while waiting:
        if (job := waiting.pop()).key not in jobs:
            jobs[job.key] = job
            waiting += job.needs
    total, by_kind = 0.0, defaultdict[str, float](float)
    for job in jobs.values():
        working, waited = cache.seconds(job)
        by_kind[job.function.__name__] += working
        total += waited
    rounded = {kind: round(seconds, 1) for kind, seconds in sorted(by_kind.items())}
    return {"seconds": round(total, 1), "worker_seconds": rounded}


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
) -> None:
    """Compute the waves in order."""
    if not waves:
        return
    total, clock = sum(_weight(job) for wave in waves for job in wave), time.perf_counter()
    with _backend(scheduler, initializer), progress_bar("jobs", total, "k images") as bar:
        bar.refresh()  # the first jobs are the longest, and would leave minutes of silence
        for wave in waves:
            parallel = joblib.Parallel(batch_size=1, return_as="generator_unordered")
            tasks = (joblib.delayed(_work)(batch, cache, os.getpid()) for batch in _batches(wave))
            for done in parallel(tasks):
                before, clock = clock, time.perf_counter()
                for job, seconds in done:
                    cache.record_seconds(job, seconds, (clock - before) / len(done))
                    bar.update(_weight(job))


def _batches(wave: list[Job]) -> list[list[Job]]:
    """Long jobs alone and first. Short ones that start from the same networks load them once."""

    def networks(job: Job) -> str:
        return repr(next(iter(job.arguments.values())))

    short = sorted((job for job in wave if job.cost < _SHORT), key=networks)
    together = [list(jobs) for _, jobs in groupby(short, networks)]
    batches = [[job] for job in wave if job.cost >= _SHORT] + together
    return sorted(batches, key=lambda batch: -sum(map(_weight, batch)))


def _weight(job: Job) -> int:
    """A job's part of the progress bar. Counting jobs would promise days after the first one."""
    return 1 + round(job.cost / 1000)


@contextmanager
def _backend(scheduler: str | None, initializer: Callable[[], None] | None) -> Iterator[None]:
    if scheduler is None:
        start = _worker_start(initializer)
        with (
            joblib.parallel_config("loky", n_jobs=local_workers(), initializer=start),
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


def _worker_start(initializer: Callable[[], None] | None) -> Callable[[], None]:
    """A closure, which a worker can run before it has imported this package."""
    parent = os.getpid()

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    def start() -> None:
        # A killed parent cannot stop its workers, which would hold their memory for minutes.
        threading.Thread(target=end_with_parent, daemon=True).start()
        if initializer:
            initializer()

    return start


def _work(jobs: list[Job], cache: Cache, caller: int) -> list[tuple[Job, float]]:
    if os.getpid() != caller:
        _set_up_worker()
    if not cache.folder.is_dir():
        raise FileNotFoundError(f"{cache.folder}: a worker cannot see the cache; it must be shared")
    done = []
    for job in jobs:
        start = time.perf_counter()
        cache.compute(job)
        done.append((job, time.perf_counter() - start))
    return done


@once
def _set_up_worker() -> None:
    # TensorFlow reads these at its first operation. One thread each keeps workers out of each
    # other's way, and makes sums come out the same on every worker.
    os.environ.update(
        TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1", SSC_ENSEMBLE_QUIET="1"
    )
    # Otherwise every garbage collection walks all that TensorFlow has imported.
    gc.freeze()
