"""The program: its commands, and errors as one line."""

import contextvars
import functools
import sys
from collections.abc import Callable

import typer

from .commands.audit import audit
from .commands.detect import detect
from .commands.harden import harden
from .commands.protect import protect
from .commands.reproduce import reproduce
from .console import load_library, print_error
from .options import join_per_channel

app = typer.Typer(
    help="Defend image classifiers against adversarial examples, and audit the defense.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _with_library(command: Callable[..., None]) -> Callable[..., None]:
    """The command, after a quiet import. Typer's own callback would run before `--help` too."""

    @functools.wraps(command)
    def started(**options: object) -> None:
        load_library()
        from ssc_ensemble.common.wording import on_command_line

        on_command_line.set(True)
        command(**options)

    return started


for _command in (reproduce, protect, harden, audit, detect):
    app.command()(_with_library(_command))


def run() -> None:
    try:
        # A context of its own, so that a program that calls this keeps Python's wording.
        contextvars.copy_context().run(app, list(join_per_channel(sys.argv[1:])))
    except (ValueError, TypeError, OSError, MemoryError) as error:
        print_error(error)
        sys.exit(1)
