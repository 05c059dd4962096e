"""The stopwatch, and Markdown rows."""

import gc
import time


def timed(function, *arguments):
    gc.collect()  # so that no call pays for another's garbage
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def print_header(*titles):
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
