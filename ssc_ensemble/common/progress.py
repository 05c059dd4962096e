"""Progress bars that appear only when the work turns out to be long."""

import math
import os
import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress_bar(description: str, total: int, unit: str) -> tqdm:
    """A bar on standard error, shown after two seconds unless SSC_ENSEMBLE_QUIET=1."""
    quiet, on_terminal = os.environ.get("SSC_ENSEMBLE_QUIET") == "1", sys.stderr.isatty()
    bar = tqdm(
        desc=description,
        total=total,
        unit=unit,
        delay=2,
        mininterval=1 if on_terminal else 5,
        miniters=0,
        smoothing=0,
        leave=False,
        disable=quiet,
    )
    # A notebook or a log cannot move its cursor up, so a nested bar would add a line each time.
    if not on_terminal and bar.pos:
        bar.delay = math.inf
    return bar


def track(items: Iterable[Item], description: str, total: int, unit: str) -> Iterable[Item]:
    with progress_bar(description, total, unit) as bar:
        for item in items:
            yield item
            bar.update()
