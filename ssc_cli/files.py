"""The files that commands read and write: their hashes, and checks before the work starts."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from ssc_ensemble.common.files import check_writable
from ssc_ensemble.data import named_file

from .console import printable


def distinct_names(paths: Sequence[Path]) -> list[str]:
    """The files' names or, if those are alike, as much more as tells them apart."""
    for names in ([path.name for path in paths], [str(path) for path in paths]):
        if len(set(names)) == len(names):
            return list(map(printable, names))
    return [printable(f"{path.name} ({place})") for place, path in enumerate(paths, 1)]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_output(
    path: Path | None, suffix: str, force: bool, data: str, inputs: Iterable[Path | None] = ()
) -> None:
    """`data` is the value of --data, and `inputs` are the other files that the command reads."""
    if path is None:
        return
    if path.suffix != suffix or path.is_dir():
        raise ValueError(f"{path}: the output must be a file whose name ends in {suffix}")
    read = [each for each in (Path(data).expanduser(), named_file(data), *inputs) if each]
    if path.exists() and any(each.exists() and path.samefile(each) for each in read):
        raise ValueError(f"{path} is also an input; choose another name for the output")
    if path.exists() and not force:
        raise FileExistsError(f"{path} exists already; pass --force to replace it")
    check_writable(path)
