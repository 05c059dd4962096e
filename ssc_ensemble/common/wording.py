"""Advice in the reader's own terms: arguments in Python, options on the command line."""

from contextvars import ContextVar

on_command_line = ContextVar("on_command_line", default=False)


def for_reader(*, python: str, command: str) -> str:
    return command if on_command_line.get() else python
