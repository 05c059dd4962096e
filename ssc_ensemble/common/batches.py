"""Running a function over a large array, a batch at a time."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from .progress import progress_bar

# One batch's small operations leave cores idle; a second batch in flight fills them.
_IN_FLIGHT = 2
_SMALLEST_SPLIT = 4


def map_batches(
    function: Callable[..., Any],
    *arrays: Any,
    batch_size: int,
    description: str,
) -> Any:
    """Join `function(*batch)` over batches of `arrays`. It returns an array, or a tuple of them."""
    count = len(arrays[0])
    if count <= min(batch_size, 2 * _SMALLEST_SPLIT - 1):
        return function(*arrays)
    pieces = min(count, _IN_FLIGHT * math.ceil(count / batch_size / _IN_FLIGHT))
    edges = np.linspace(0, count, pieces + 1).astype(int)

    def run(start: int, stop: int) -> Any:
        return function(*(array[start:stop] for array in arrays))

    results = []
    with ThreadPoolExecutor(_IN_FLIGHT) as pool, progress_bar(description, count, "image") as bar:
        for size, result in zip(np.diff(edges), pool.map(run, edges[:-1], edges[1:]), strict=True):
            results.append(result)
            bar.update(size)
    if isinstance(results[0], tuple):
        return tuple(np.concatenate(column) for column in zip(*results, strict=True))
    return np.concatenate(results)
