"""Runs every study on one dataset, and writes the numbers, the pictures' arrays and a manifest."""

import hashlib
import json
import logging
import platform
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import joblib
import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from ..common.checks import Array, check_count
from ..common.files import atomic_path
from ..data import Dataset, load_mnist_or_sample, load_named
from ..training import fit
from .jobs import Cache, Job, cache_folder
from .lab import Lab
from .measures import COLUMNS, Measure, Picture, Study
from .runner import local_workers, missing_jobs, run_jobs
from .settings import Settings
from .studies import STUDIES
from .train_jobs import stored_split

RESULTS_FORMAT = 1
_PACKAGES = ("ssc-ensemble", "tensorflow", "keras", "cleverhans", "numpy", "scipy")
log = logging.getLogger(__name__)


def run_studies(
    settings: Settings,
    out: Path,
    *,
    seeds: int = 1,
    scheduler: str | None = None,
    studies: Sequence[Callable[[Lab], Study]] = STUDIES,
    initializer: Callable[[], None] | None = None,
) -> None:
    """Write `results.csv`, `examples.npz` and `manifest.json` into `out`.

    `initializer` runs first in each local worker process.
    """
    start = time.perf_counter()
    check_count("seeds", seeds)
    out.mkdir(parents=True, exist_ok=True)
    data = load_mnist_or_sample() if settings.dataset == "mnist" else load_named(settings.dataset)
    cache = Cache(cache_folder())
    lab, description = _stock_lab(settings, data, cache)
    if settings.profile == "paper":
        pace = _seconds_per_image(lab, data)
    del data  # the workers need the memory

    wanted = [
        (seed, item)
        for seed in range(seeds)
        for study in studies
        for item in study(replace(lab, seed=seed))
        if seed == 0 or isinstance(item, Measure)
    ]
    waves = missing_jobs((job for _, item in wanted for job in item.jobs), cache)
    log.info(
        "%s, %s profile: %d jobs to run; the cache is %s",
        description["name"],
        settings.profile,
        sum(map(len, waves)),
        cache.folder,
    )
    if settings.profile == "paper":
        hours = pace * sum(job.cost for wave in waves for job in wave) / 3600
        log.info("Expect roughly %.1f hours on this machine. A stopped run resumes.", hours)
    worker_seconds = run_jobs(waves, cache, scheduler, initializer)

    rows = []
    pictures: dict[str, Array] = {}
    for seed, item in wanted:
        results = map(cache.load, item.jobs)
        if isinstance(item, Picture):
            pictures |= {
                f"{item.name}/{key}": value for key, value in item.arrays(*results).items()
            }
        else:
            labels = {"dataset": description["name"], "seed": seed, **item.labels}
            rows += [labels | row for row in item.rows(*results)]
    manifest = {
        "format_version": RESULTS_FORMAT,
        "settings": asdict(settings),
        "seeds": list(range(seeds)),
        "data": description,
        "versions": {"python": platform.python_version()}
        | {name: version(name) for name in _PACKAGES},
        "hardware": {
            "system": f"{platform.system()} {platform.machine()}",
            "cores": joblib.cpu_count(),
            "gpus": len(tf.config.list_physical_devices("GPU")),
            "workers": "dask" if scheduler else local_workers(),
        },
        "timings": {
            "seconds": round(time.perf_counter() - start, 1),
            "worker_seconds": worker_seconds,
        },
    }
    table = pd.DataFrame(rows, columns=COLUMNS).astype({"count": "Int64", "n": "Int64"})
    with (
        atomic_path(out / "results.csv") as csv,
        atomic_path(out / "examples.npz") as npz,
        atomic_path(out / "manifest.json") as record,
    ):
        table.to_csv(csv, index=False, float_format="%.6g")
        np.savez_compressed(npz, allow_pickle=False, **pictures)
        record.write_text(json.dumps(manifest, indent=2) + "\n")


def _stock_lab(settings: Settings, data: Dataset, cache: Cache) -> tuple[Lab, dict[str, Any]]:
    """Put the images where the workers can read them."""

    def stock(x: Array, y: Array) -> Job:
        pixels = np.concatenate(
            [np.rint(255 * part).astype(np.uint8) for part in np.array_split(x, 16)]
        )
        digest = hashlib.sha256(pixels.data)
        digest.update(y.data)
        job = Job(stored_split, {"fingerprint": digest.hexdigest()})
        if not cache.has(job):
            cache.store(job, {"x": pixels, "y": y})
        return job

    used = data.subset(settings.train_images, settings.test_images)
    train, test = stock(used.x_train, used.y_train), stock(used.x_test, used.y_test)
    description = {"name": data.name, "source": data.source, "sha256": data.fingerprint}
    sizes = {"train_images": len(used.x_train), "test_images": len(used.x_test)}
    return Lab(
        settings, train, test, len(used.x_train), data.image_shape, data.classes, 0
    ), description | sizes


def _seconds_per_image(lab: Lab, data: Dataset) -> float:
    """The classifier's training pace, from a few real steps after a first that also traces."""
    recipe = lab.classifier().arguments["recipe"]
    size, ends = recipe.schedule.batch_size, []
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: ends.append(time.perf_counter())
    )
    few = data.subset(size)
    schedule = replace(recipe.schedule, epochs=5)
    fit(recipe.build(lab.shape), few.x_train, few.y_train, schedule, callbacks=[clock])
    return min(np.diff(ends)) / size
