"""What libraries raise about files and missing packages, as messages that users can act on."""

import errno
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from streampca.errors import InputError, MissingExtraError, OutputError, StreamPCAError

# What stands before the host of a URL. A password may hold a slash; a port or a chain's :: is none.
_USER = re.compile(r"(?<=://)(?:[^/@:\s]*:(?!\d+/|:)[^@\s]*?@)?(?:[^/\s]*@)?")
_QUERY = re.compile(r"(://[^\s?]*)\?[^/\s]*=[^\s'\"]*")
_REASON_CHARACTERS = 300

# Libraries give these causes no exception class of their own, so their words must tell.
_NO_CODEC = re.compile(r"codec.*not (available|built)|unknown ?codec|plugin|required filter", re.I)
_NO_ACCESS = re.compile(r"credentials|forbidden|unauthorized|permission denied", re.I)
_NO_CONNECTION = re.compile(r"connect|timeout|timed out|payload|ClientResponseError", re.I)
_UNSUPPORTED = re.compile(r"unsupported|(not|n't) (yet )?(support|implemented)", re.I)
_DAMAGE = re.compile(
    r"checksum|\bcrc|truncated|corrupt|ended before|magic bytes|while decompressing", re.I
)


def needs_extra(extra: str) -> str:
    """Say how to install one of the package's extras."""
    return (
        f'this needs the "{extra}" extra. Install it from a clone of streampca with: '
        f'pip install ".[{extra}]" (as a requirement: streampca[{extra}])'
    )


@contextmanager
def extra(name: str, subject: object) -> Iterator[None]:
    """Turn a failed import in the block into advice to install the extra `name`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(f"{subject}: {needs_extra(name)}") from error


@contextmanager
def explain_read_errors(subject: object) -> Iterator[None]:
    """Turn whatever the block raises into an InputError with the cause and a remedy."""
    try:
        yield
    except (StreamPCAError, MemoryError):
        raise
    except Exception as error:
        message = f"{subject}: cannot be read ({_reason(error)}). {_remedy_for_reading(error)}"
        raise InputError(without_credentials(message)) from _safe_cause(error)


@contextmanager
def explain_write_errors(subject: object) -> Iterator[None]:
    """Turn whatever the block raises into an OutputError with the cause and a remedy."""
    try:
        yield
    except (StreamPCAError, MemoryError):
        raise
    except Exception as error:
        remedy = "Check the free space, the permissions and the connection."
        if isinstance(error, FileExistsError | NotADirectoryError):
            remedy = "What is there was left as it is. Choose another name."
        elif isinstance(error, FileNotFoundError):
            remedy = "Check that its folder or bucket exists, and that nothing else is changing it."
        message = f"{subject}: cannot be written ({_reason(error)}). {remedy}"
        raise OutputError(without_credentials(message)) from _safe_cause(error)


def changed(subject: object) -> InputError:
    """Return the error for a file that is no longer as it was when it was opened."""
    return InputError(f"{subject}: has changed since it was opened. Open it again.")


def changed_while_read(subject: object) -> InputError:
    """Return the error for a file that was written to between two reads of it."""
    return InputError(
        f"{subject}: changed while it was being read, or since it was opened, so the result would "
        "not be of the data that was meant. Run again when nothing is writing to it."
    )


def is_about(error: StreamPCAError, subject: object) -> bool:
    """Tell whether an error blames this file. Every message starts with the name of its subject."""
    return str(error).startswith(str(subject))


def without_credentials(text: str) -> str:
    """Remove the user, the password and the query from every URL in a text."""
    return _QUERY.sub(r"\1", _USER.sub("", text))


def _remedy_for_reading(error: Exception) -> str:
    """Advise by the cause. Only errors that prove damage are called so."""
    # The name of a file must not be taken for a cause.
    words = re.sub(r"\S*[/\\]\S*", "", f"{type(error).__name__} {_reason(error)}")
    code = getattr(error, "errno", None)
    if isinstance(error, ConnectionError):
        return "Check the connection to its store, then run again."
    if "certificate" in words.lower():
        return "If its certificate is to be trusted, name the file of its issuer in SSL_CERT_FILE."
    if isinstance(error, PermissionError) or _NO_ACCESS.search(words):
        return "Check its permissions, or the credentials for its store."
    if isinstance(error, FileNotFoundError | NotADirectoryError) or code == errno.ELOOP:
        return "Check the path and any links in it, and that its disk or server can be reached."
    if isinstance(error, ImportError) or _NO_CODEC.search(words):
        return "Install the package or codec that it needs, or store the data without that."
    if isinstance(error, BlockingIOError):
        return "Another program has it locked. Run again when that has closed it."
    if code in (errno.EMFILE, errno.ENFILE):
        return "Raise the limit on open files (ulimit -n)."
    if isinstance(error, EOFError) or _DAMAGE.search(words):
        return "It is damaged or incomplete. Copy or write it again."
    if isinstance(error, NotImplementedError) or _UNSUPPORTED.search(words):
        return "It uses a feature that cannot be read here. Store the data without that."
    if code or _NO_CONNECTION.search(words):
        return "Check its disk or the connection to its store, then run again."
    return (
        "Check it with the program that wrote it. If that reads it, the fault is streampca's: "
        "please report it."
    )


def _reason(error: Exception) -> str:
    """Return the first line of what the library said."""
    text = str(getattr(error, "strerror", None) or error).strip() or type(error).__name__
    return without_credentials(text).splitlines()[0][:_REASON_CHARACTERS]


def _safe_cause(error: Exception) -> Exception | None:
    """Return the error to show in a traceback, unless that would show credentials."""
    shown = "".join(traceback.format_exception(error, limit=0))
    return error if without_credentials(shown) == shown else None
