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
from ..training.checkpoints import cache_folder
from .jobs import Cache, Job, jobs_among
from .lab import Lab
from .output import claim_folder
from .pooling import COLUMNS, AuditWarnings, Measure, Picture, Row, Study
from .runner import local_workers, missing_jobs, run_jobs, timings
from .settings import Settings
from .studies import STUDIES
from .train_jobs import stored_split
from .user_defenses import UserDefense, store_defenses

RESULTS_FORMAT = 2
_PACKAGES = ("ssc-ensemble", "tensorflow", "keras", "cleverhans", "numpy", "scipy")
log = logging.getLogger(__name__)


def run_studies(
    settings: Settings,
    out: Path,
    *,
    first_seed: int = 0,
    defenses: Sequence[UserDefense] = (),
    force: bool = False,
    scheduler: str | None = None,
    studies: Sequence[Callable[[Lab], Study]] = STUDIES,
    initializer: Callable[[], None] | None = None,
) -> None:
    """Write `results.csv`, `examples.npz` and `manifest.json` into `out`.

    `defenses` are measured beside the papers'. `force` allows replacing files that no reproduction
    wrote. `initializer` runs first in each local worker process.
    """
    check_count("first_seed", first_seed, least=0)
    seeds = tuple(range(first_seed, first_seed + check_count("seeds", settings.seeds)))
    claim_folder(out, force)
    data = load_mnist_or_sample() if settings.dataset == "mnist" else load_named(settings.dataset)
    cache = Cache(cache_folder())
    lab, description = _stock_lab(settings, seeds, data, cache)
    used = data.subset(settings.train_images, settings.test_images)
    lab = replace(lab, user_defenses=store_defenses(defenses, used, cache))
    if settings.profile == "paper":
        pace = _seconds_per_image(lab, data)
    del data, used  # the workers need the memory

    wanted = [item for study in studies for item in study(lab)]
    jobs = list(jobs_among(item.inputs for item in wanted))
    waves = missing_jobs(jobs, cache)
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
    run_jobs(waves, cache, scheduler, initializer)

    rows, pictures, warnings = _collect(wanted, cache)
    manifest = {
        "format_version": RESULTS_FORMAT,
        "settings": asdict(settings),
        "seeds": list(seeds),
        "data": description,
        "versions": {"python": platform.python_version()}
        | {name: version(name) for name in _PACKAGES},
        "hardware": {
            "system": f"{platform.system()} {platform.machine()}",
            "cores": joblib.cpu_count(),
            "gpus": len(tf.config.list_physical_devices("GPU")),
            "workers": "dask" if scheduler else local_workers(),
        },
        "timings": timings(jobs, cache),
        "audit_warnings": warnings,
        "user_defenses": [defense.record() for defense in lab.user_defenses],
    }
    table = pd.DataFrame(rows, columns=COLUMNS).assign(dataset=description["name"])
    table = table.astype(dict.fromkeys(("seed", "count", "n"), "Int64"))
    with (
        atomic_path(out / "results.csv") as csv,
        atomic_path(out / "examples.npz") as npz,
        atomic_path(out / "manifest.json") as record,
    ):
        table.to_csv(csv, index=False, float_format="%.6g")
        np.savez_compressed(npz, allow_pickle=False, **pictures)
        record.write_text(json.dumps(manifest, indent=2) + "\n")


def _collect(
    wanted: Sequence[Measure | Picture | AuditWarnings], cache: Cache
) -> tuple[list[Row], dict[str, Array], list[Row]]:
    rows: list[Row] = []
    warnings: list[Row] = []
    pictures: dict[str, Array] = {}
    for item in wanted:
        if isinstance(item, Measure):
            rows += item.rows(cache.resolve)
        elif isinstance(item, AuditWarnings):
            warnings += item.records(cache.resolve)
        else:
            arrays = item.arrays(*cache.resolve(item.inputs))
            pictures |= {f"{item.name}/{key}": value for key, value in arrays.items()}
    return rows, pictures, warnings


def _stock_lab(
    settings: Settings, seeds: tuple[int, ...], data: Dataset, cache: Cache
) -> tuple[Lab, dict[str, Any]]:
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
    lab = Lab(
        settings, train, test, len(used.x_train), data.image_shape, data.classes, seeds, seeds[0]
    )
    return lab, description | sizes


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
