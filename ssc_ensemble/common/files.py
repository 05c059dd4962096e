"""Writing files so that nobody ever sees half of one."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only if the block finishes."""
    with _naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as folder:
            scratch = Path(folder, path.name)
            yield scratch
            scratch.replace(path)


def check_writable(path: Path, size: int = 1) -> None:
    """Refuse now, and not after the work, a place that has no room for a file of `size` bytes."""
    with _naming(path):
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        tempfile.TemporaryFile(dir=folder).close()
        if shutil.disk_usage(folder).free < size:
            raise OSError(errno.ENOSPC, "")


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """A failed write names a scratch file, or none. Name the user's."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise OSError(f"{path}: cannot write the file ({error})") from error
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
