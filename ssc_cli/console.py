"""The terminal: quiet imports, tables and one-line errors."""

import logging
import os
import sys
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table


def load_library() -> None:
    """Import `ssc_ensemble` without TensorFlow's notices, and show its own messages."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Without AVX-512 or VNNI, TensorFlow leaves these kernels off, and runs 2 to 7 times slower.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    # The oneDNN notice ignores that setting, and C++ writes it straight to the descriptor.
    stderr = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        import_module("ssc_ensemble")
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="keras")
    # A figure may lack a script that a file's name uses. The tables beside it have the name.
    warnings.filterwarnings("ignore", "Glyph .* missing from font")
    log = logging.getLogger("ssc_ensemble")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)


def printable(text: object) -> str:
    """Text on one line, with no control character that a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def print_error(error: object) -> None:
    print("error:", printable(" ".join(str(error).split())), file=sys.stderr)


def print_table(title: str, table: Any) -> None:
    """Show a pandas DataFrame."""
    columns = [Column(name, overflow="fold") for name in table.columns]
    shown = Table(
        *columns,
        title=printable(title),
        title_justify="left",
        box=box.SIMPLE_HEAD,
        padding=0,
        show_edge=False,
    )
    for row in table.itertuples(index=False):
        shown.add_row(*map(printable, row))
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = console.width if console.is_terminal else 200
    console.print(shown)
