"""The folder that a reproduction writes."""

import json
from pathlib import Path

from ..common.files import check_writable

_WRITTEN = ("results.csv", "examples.npz", "manifest.json", "report.html", "tables", "figures")


def claim_folder(out: Path, force: bool) -> None:
    """Refuse now, and not after the training, a folder that is read-only or someone else's."""
    taken = [name for name in _WRITTEN if (out / name).exists()]
    if taken and not force and not _holds_results(out):
        raise FileExistsError(
            f"{out} holds {', '.join(taken)}, which no reproduction wrote; choose another folder "
            "with --out, or pass --force to replace them"
        )
    for path in (out / "results.csv", out / "tables/claims.csv", out / "figures/summary.png"):
        check_writable(path)


def _holds_results(out: Path) -> bool:
    try:
        manifest = json.loads((out / "manifest.json").read_bytes())
        return "format_version" in manifest and "comparison_eps" in manifest["settings"]
    except (OSError, ValueError, TypeError, KeyError):
        return False
