"""Errors that a user can mend, and the one warning."""

from collections.abc import Sequence


class StreamPCAError(Exception):
    """Something that the user can mend. The message says what, where and how."""


class InputError(StreamPCAError, ValueError):
    """The data, a stored file or an option is wrong."""


class InputTypeError(InputError, TypeError):
    """The input is not made of numbers."""


class PathError(InputError, FileNotFoundError):
    """An input path matches nothing."""


class OutputError(StreamPCAError, ValueError):
    """The output cannot be written, or writing it would destroy something."""


class MemoryLimitError(StreamPCAError, ValueError):
    """The work cannot be done within the memory limit."""


class ConvergenceError(StreamPCAError, ValueError):
    """A solver could not show that its answer keeps the accuracy promise."""


class ClusterError(StreamPCAError):
    """The Dask cluster cannot be reached or cannot do the work."""


class MissingExtraError(StreamPCAError, ImportError):
    """A format needs a library that is not installed."""


class DataWarning(UserWarning):
    """The result is right for what was read, but the data may not be what was meant."""


def listed(names: Sequence[object], most: int = 8) -> str:
    """Join names for a message, and count those past the first `most`."""
    shown = ", ".join(str(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
