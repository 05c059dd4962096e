"""Running a function over a large array, a batch at a time."""

import itertools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from .progress import progress_bar

# One batch's small operations leave cores idle; a second batch in flight fills them.
_IN_FLIGHT = 2
_SMALLEST_SPLIT = 8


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

    pool = ThreadPoolExecutor(_IN_FLIGHT)
    results = []
    try:
        spans = [slice(*edge) for edge in itertools.pairwise(edges)]
        futures = [pool.submit(function, *(array[span] for array in arrays)) for span in spans]
        with progress_bar(description, count, "image") as bar:
            for size, future in zip(np.diff(edges), futures, strict=True):
                while wait([future], timeout=1).not_done:
                    bar.update(0)  # keeps the clock moving through a long batch
                results.append(future.result())
                bar.update(size)
    finally:
        pool.shutdown(cancel_futures=True)
    if isinstance(results[0], tuple):
        return tuple(np.concatenate(column) for column in zip(*results, strict=True))
    return np.concatenate(results)
