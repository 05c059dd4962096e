"""Progress bars that appear only when the work turns out to be long."""

import os
import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress_bar(description: str, total: int, unit: str) -> tqdm:
    """A bar on standard error, shown after two seconds unless SSC_ENSEMBLE_QUIET=1."""
    quiet = os.environ.get("SSC_ENSEMBLE_QUIET") == "1"
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        delay=2,
        mininterval=1 if sys.stderr.isatty() else 5,
        miniters=0,
        smoothing=0,
        leave=False,
        disable=quiet,
    )


def track(items: Iterable[Item], description: str, total: int, unit: str) -> Iterable[Item]:
    with progress_bar(description, total, unit) as bar:
        for item in items:
            yield item
            bar.update()
