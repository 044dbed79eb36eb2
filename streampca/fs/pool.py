"""The threads that send requests to stores, many at once."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

_Item = TypeVar("_Item")
_Answer = TypeVar("_Answer")

# A request mostly waits, so their number follows the link and not the cores. A cloud store answers
# after about 40 ms, so this many fetch some thousands of small files a second.
REQUESTS_AT_ONCE = 128

_THREAD_NAME = "streampca-request"


def request_pool() -> ThreadPoolExecutor:
    """Return this process's pool. What runs in it must not wait for other work in it."""
    return _pool_of(os.getpid())


def at_once(ask: Callable[[_Item], _Answer], items: Iterable[_Item]) -> list[_Answer]:
    """Return `ask` of each item, asked side by side. The first error in order is raised."""
    items = list(items)
    if len(items) < 2 or threading.current_thread().name.startswith(_THREAD_NAME):
        return [ask(item) for item in items]
    return list(request_pool().map(ask, items))


@cache
def _pool_of(process: int) -> ThreadPoolExecutor:
    """Make a pool for each process, since a forked one inherits a pool but not its threads."""
    return ThreadPoolExecutor(REQUESTS_AT_ONCE, _THREAD_NAME)
