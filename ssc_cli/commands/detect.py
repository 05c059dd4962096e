"""The `detect` command."""

import itertools
import json
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ..console import print_error, printable
from ..options import Json, option

_FILES_AT_ONCE = 32
_COLUMNS = ("file", "class", "flagged", "score")


def detect(
    ensemble: Annotated[Path, typer.Argument(help="A file from `protect` or `harden`.")],
    images: Annotated[
        list[str], typer.Argument(help="Image files; - reads their names from stdin.")
    ],
    as_json: Json = False,
    csv: Annotated[bool, option("Print CSV instead.", "--csv")] = False,
) -> None:
    """Print each image's class, whether it is flagged, and its score."""
    import numpy as np

    import ssc_ensemble as ssc
    from ssc_ensemble.data.dataset import to_bounds
    from ssc_ensemble.data.images import read_in_threads
    from ssc_ensemble.models.front import own_resize
    from ssc_ensemble.models.interface import image_shape

    from ..model_files import load_model
    from ..subject import about

    if as_json and csv:
        raise ValueError("choose one of --json and --csv")
    guard = load_model(ensemble)
    if not isinstance(guard, ssc.Ensemble):
        raise ValueError(f"{ensemble} is a plain model with no detector; run `protect` on it first")
    with about(ensemble):
        shape = image_shape(guard)
    read = partial(ssc.read_image, shape=shape, resize=own_resize(guard.classifier, shape))
    files, all_read = _file_names(images), True
    if csv:
        print(",".join(_COLUMNS))
    while batch := list(itertools.islice(files, _FILES_AT_ONCE)):
        names, pixels = [], []
        for name, result in zip(batch, read_in_threads(read, batch), strict=True):
            try:
                pixels.append(result.result())
                names.append(name)
            except (ValueError, OSError) as error:
                print_error(error)
                all_read = False
        if names:
            label, flagged, score = guard.detect(to_bounds(np.stack(pixels), guard.bounds))
            classes = [guard.class_names[index] for index in label]
            scores = score.astype(float).round(4).tolist()
            rows = list(zip(names, classes, flagged.tolist(), scores, strict=True))
            print(*_lines(rows, as_json=as_json, csv=csv), sep="\n", flush=True)
    if not all_read:
        raise typer.Exit(1)


def _file_names(images: list[str]) -> Iterator[str]:
    if images == ["-"]:
        return (line.strip("\ufeff\r\n") for line in sys.stdin if line.strip())
    return iter(images)


def _lines(rows: Sequence[tuple[str, str, bool, float]], *, as_json: bool, csv: bool) -> list[str]:
    import pandas as pd

    from ssc_ensemble.report.export import to_csv

    if csv:
        return [to_csv(pd.DataFrame(rows).map(printable), header=False).rstrip("\r\n")]
    if as_json:
        return [json.dumps(dict(zip(_COLUMNS, row, strict=True))) for row in rows]
    return [
        f"{printable(file)}\t{printable(name)}\t{'FLAGGED' if flagged else 'ok'}\t{score:.2f}"
        for file, name, flagged, score in rows
    ]
