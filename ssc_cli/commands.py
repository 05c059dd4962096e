"""What each command does."""

import itertools
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import ssc_ensemble as ssc
from ssc_ensemble.common.checks import UNIT_RANGE, Bounds, check_number
from ssc_ensemble.common.files import atomic_path
from ssc_ensemble.data.dataset import to_bounds
from ssc_ensemble.experiments import run_studies, settings_for
from ssc_ensemble.models.interface import image_shape
from ssc_ensemble.report.audit_page import CAVEAT, audit_page, audit_table
from ssc_ensemble.report.export import to_csv
from ssc_ensemble.training.protection import check_data_fits

from .console import load_library, print_error, print_table, printable
from .files import bounds_for, check_output, load_model

_SHORT_AUDIT_IMAGES = 32
_LARGE_IMAGE_VALUES = 10_000  # from here on, a short audit takes fewer steps
_FILES_AT_ONCE = 32


def reproduce(
    dataset: str, profile: str, seeds: int, out: Path, scheduler: str | None, harden: bool
) -> None:
    from ssc_ensemble.report.reproduction import write_report

    run_studies(
        settings_for(dataset, profile, harden),
        out,
        seeds=seeds,
        scheduler=scheduler,
        initializer=load_library,
    )
    title, headline = write_report(out)
    print_table(title, headline.replace(r" \[.*", "", regex=True))  # the report has the intervals
    print(f"Report: {out / 'report.html'}")


def protect(
    path: Path,
    source: str,
    out: Path,
    detectors: list[str] | None,
    epochs: int | None,
    eps: float | None,
    bounds: Bounds | None,
    seed: int,
    check_accuracy: bool,
    force: bool,
) -> None:
    check_output(out, ".keras", force, [path, source])
    model = load_model(path)
    low, high = bounds = bounds_for(model, bounds)
    eps = check_number("eps", 8 / 255 * (high - low) if eps is None else eps)
    data = _data_for(model, path, source, bounds)
    chosen = (
        {"detectors": [name for item in detectors for name in item.split(",")]} if detectors else {}
    )
    with _about(path):
        ensemble = ssc.protect(
            model,
            data,
            **chosen,
            epochs=epochs,
            bounds=bounds,
            seed=seed,
            check_accuracy=check_accuracy,
        )
    _save_and_assess(ensemble, out, data, eps)


def harden(
    source: str,
    out: Path,
    eps: float,
    false_positive_rate: float,
    members: int,
    epochs: int | None,
    shape: tuple[int, ...] | None,
    bounds: Bounds | None,
    seed: int,
    force: bool,
) -> None:
    check_output(out, ".keras", force, [source])
    bounds = bounds or UNIT_RANGE
    data = ssc.load_dataset(source, shape=shape, bounds=bounds)
    ensemble = ssc.harden(
        data, eps, false_positive_rate, members=members, epochs=epochs, bounds=bounds, seed=seed
    )
    _save_and_assess(ensemble, out, data, eps)


def audit(
    path: Path,
    source: str,
    options: dict[str, Any],
    images: int,
    substitutes: list[Path],
    as_json: bool,
    html: Path | None,
    save_images: Path | None,
    bounds: Bounds | None,
    check_accuracy: bool,
    force: bool,
) -> ssc.AuditResult:
    for output, suffix in ((html, ".html"), (save_images, ".npz")):
        check_output(output, suffix, force, [path, source])
    model = load_model(path)
    bounds = bounds_for(model, bounds)
    data = _data_for(model, path, source, bounds)
    x, y = to_bounds(data.x_test[:images], bounds), data.y_test[:images]
    stand_ins = [load_model(each) for each in substitutes]
    with _about(path):
        ensemble = ssc.Ensemble.around(model, x, bounds)
        check_data_fits(ensemble, data, check_accuracy)
    result = ssc.audit(ensemble, x, y, **options, substitutes=stand_ins)

    title = f"Audit of {path.name} on {data.name}"
    if as_json:
        print(json.dumps({"model": path.name, "data": data.name, **result.to_dict()}, indent=2))
    else:
        _print_audit(title, result, bounds)
    if html:
        with atomic_path(html) as scratch:
            scratch.write_text(
                audit_page(title, result, x, bounds, data.class_names or ensemble.class_names),
                "utf-8",
                "replace",
            )
    if save_images:
        with atomic_path(save_images) as scratch:
            np.savez_compressed(
                scratch, x=x, y=y, x_adv=result.x_adv, success=result.success, stage=result.stage
            )
    return result


def detect(path: Path, files: Iterable[str], form: str) -> bool:
    """Print a line for each file, a few files at a time. Return whether all could be read."""
    ensemble = load_model(path)
    if not isinstance(ensemble, ssc.Ensemble):
        raise ValueError(f"{path} is a plain model with no detector; run `protect` on it first")
    with _about(path):
        shape = image_shape(ensemble)
    columns, all_read, files = ["file", "class", "flagged", "score"], True, iter(files)
    if form == "csv":
        print(",".join(columns))
    while batch := list(itertools.islice(files, _FILES_AT_ONCE)):
        names, images = [], []
        for name in batch:
            try:
                images.append(ssc.read_image(name, shape))
                names.append(name)
            except (ValueError, OSError) as error:
                print_error(error)
                all_read = False
        if not names:
            continue
        label, flagged, score = ensemble.detect(to_bounds(np.stack(images), ensemble.bounds))
        classes = [ensemble.class_names[index] for index in label]
        rows = list(
            zip(
                names, classes, flagged.tolist(), score.astype(float).round(4).tolist(), strict=True
            )
        )
        if form == "csv":
            lines = [to_csv(pd.DataFrame(rows).map(printable), header=False).rstrip("\r\n")]
        elif form == "json":
            lines = [json.dumps(dict(zip(columns, row, strict=True))) for row in rows]
        else:
            lines = [
                f"{printable(n)}\t{printable(c)}\t{'FLAGGED' if f else 'ok'}\t{s:.2f}"
                for n, c, f, s in rows
            ]
        print(*lines, sep="\n", flush=True)
    return all_read


@contextmanager
def _about(path: Path) -> Iterator[None]:
    """Name the model's file in any complaint about the model."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from error


def _data_for(model: Any, path: Path, source: str, bounds: Bounds) -> ssc.Dataset:
    with _about(path):
        shape = image_shape(model)
    return ssc.load_dataset(source, shape=shape, bounds=bounds)


def _save_and_assess(ensemble: ssc.Ensemble, out: Path, data: ssc.Dataset, eps: float) -> None:
    ensemble.save(out)
    x, y = to_bounds(data.x_test, ensemble.bounds), data.y_test
    clean = ensemble.detect(x)
    print(f"Saved {printable(out)}. On {len(x)} held-out images:")
    print(f"  accuracy: {ssc.metrics.accuracy(clean, y)!r}")
    print(f"  false-positive rate: {ssc.metrics.false_positive_rate(clean)!r}", flush=True)
    effort = 1.0 if x[0].size < _LARGE_IMAGE_VALUES else 0.2
    result = ssc.audit(
        ensemble, x[:_SHORT_AUDIT_IMAGES], y[:_SHORT_AUDIT_IMAGES], eps, effort=effort
    )
    _print_audit("A short audit", result, ensemble.bounds)


def _print_audit(title: str, result: ssc.AuditResult, bounds: Bounds) -> None:
    print(
        f"{printable(title)}: L{result.norm}, eps = {result.eps:.4g} on inputs from {bounds[0]:g} "
        f"to {bounds[1]:g}"
    )
    print_table("", audit_table(result))
    print(CAVEAT)
