"""What libraries raise about files and missing packages, as messages that users can act on."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from streampca.errors import InputError, MissingExtraError, OutputError, StreamPCAError


def needs_extra(extra: str) -> str:
    return (
        f'this needs the "{extra}" extra. Install it from a clone of streampca with: '
        f'pip install ".[{extra}]" (as a requirement: streampca[{extra}])'
    )


@contextmanager
def extra(name: str, subject: object) -> Iterator[None]:
    """Around the imports that an optional feature needs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(f"{subject}: {needs_extra(name)}") from error


@contextmanager
def explain_read_errors(subject: object) -> Iterator[None]:
    """Libraries report a damaged file or a failed request in many ways; users get one."""
    try:
        yield
    except (StreamPCAError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"{subject}: cannot be read ({_brief(error)}). "
            "Check that it is complete and undamaged, and that you may read it."
        ) from error


@contextmanager
def explain_write_errors(subject: object) -> Iterator[None]:
    try:
        yield
    except (StreamPCAError, MemoryError):
        raise
    except Exception as error:
        raise OutputError(
            f"{subject}: cannot be written ({_brief(error)}). "
            "Check the free space, the permissions and the connection."
        ) from error


def changed(subject: object) -> InputError:
    return InputError(f"{subject}: has changed since it was opened. Open it again.")


def _brief(error: Exception) -> str:
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return re.sub(r"(?<=://)[^/@\s]*@|\?\S*=\S*", "", str(text).splitlines()[0])[:300]
