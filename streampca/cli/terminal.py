"""The one way to the terminal.

Names, paths and cells come from files that anyone may have written. A control character in one
could move the cursor, retitle the window or forge a line, so each is shown as its escape.
"""

import atexit
import gc
import logging
import re
from collections.abc import Iterable
from typing import Any

import click

from streampca.cli.help import Command

# The C0 and C1 controls, line separators, marks that reorder text, and the surrogates that stand
# for bytes of a file name which are not text.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Importing the libraries makes some hundred thousand objects, and none is garbage.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def printable(text: str) -> str:
    r"""Return text as one line that a terminal only displays, with "\x1b" for ESC and so on."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def show(lines: Iterable[str], *, to_stderr: bool = False) -> None:
    """Print some lines."""
    click.echo("\n".join(map(printable, lines)), err=to_stderr)


class Notes(logging.Handler):
    """Prints what is logged to standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        show([record.getMessage()], to_stderr=True)


class Commands(click.Group):
    """A group whose usage errors are printable too, since they quote the command line."""

    command_class = Command

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Run as the program itself. Python's collector would take a fifth of a short command."""
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)  # at the exit, searching the libraries for garbage gains nothing
        return super().__call__(*arguments, **options)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            raise click.UsageError(printable(error.format_message()), error.ctx) from None
