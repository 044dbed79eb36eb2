"""Which failures are the link's, and how long a request is tried again after one."""

import random
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

from streampca.errors import StreamPCAError

_Answer = TypeVar("_Answer")

# A request is stalled when no byte has moved for this long. There is no limit on its whole time.
STALL_SECONDS = 15.0
# Before each further attempt, at most. A store that asks to slow down needs some seconds.
PAUSES_SECONDS = (0.1, 0.4, 1.5, 4.0, 8.0)
# No attempt begins this long after the first has failed, so a stalled request is made three times.
_PATIENCE_SECONDS = 25.0

_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
# Each client has its own classes for a failed link, and none of them need be installed.
_LINK_ERROR = re.compile(
    r"Connect|Timeout|Payload|IncompleteRead|ResponseParser|HTTPClientError|ServiceRe(quest|sponse)"
)
_CERTIFICATE_ERROR = re.compile("Certificate|SSLError")


def retried(request: Callable[..., _Answer], *arguments: Any, **options: Any) -> _Answer:
    """Make a request, and again after a failure that may pass. Then raise ConnectionError."""
    pauses, attempts, first_failure = list(PAUSES_SECONDS), 0, None
    while True:
        attempts += 1
        try:
            return request(*arguments, **options)
        except Exception as error:
            if not may_pass(error):
                raise
            first_failure = first_failure or time.monotonic()
            if not pauses or time.monotonic() - first_failure > _PATIENCE_SECONDS:
                reason = f"{attempts} attempts failed, the last with: {_in_words(error)}"
                raise LinkError(reason) from error
        # Requests that failed together must not all come back together.
        time.sleep(pauses.pop(0) * random.SystemRandom().uniform(0.5, 1))


class LinkError(ConnectionError):
    """A request has failed every time that it was tried."""


def may_pass(error: BaseException) -> bool:
    """Tell whether an error is of the link or of a busy server, and not the server's answer."""
    if isinstance(error, LinkError | StreamPCAError):
        return False
    return _is_of_the_link(error) or status_of(error) in _PASSING_STATUSES


def status_of(error: BaseException) -> int | None:
    """Return the HTTP status behind the error of any client, if the server answered."""
    for each in (error, error.__cause__):
        response = getattr(each, "response", None)
        if isinstance(response, dict):  # botocore
            return int(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)) or None
        for name in ("status", "status_code", "code"):  # aiohttp, Azure, gcsfs
            status = getattr(each, name, None)
            if isinstance(status, int) and status >= 400:
                return status
    return None


def _is_of_the_link(error: BaseException) -> bool:
    names = " ".join(kind.__name__ for kind in type(error).__mro__)
    return bool(_LINK_ERROR.search(names)) and not _CERTIFICATE_ERROR.search(names)


def _in_words(error: Exception) -> str:
    if not _is_of_the_link(error):
        return f"the server's status {status_of(error)}"
    if any("Timeout" in kind.__name__ for kind in type(error).__mro__):
        return "a stalled connection"
    return str(error) or type(error).__name__
