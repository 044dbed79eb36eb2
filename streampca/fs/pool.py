"""The threads that send requests to stores, many at once."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any, Generic, TypeVar

_Item = TypeVar("_Item")
_Answer = TypeVar("_Answer")

# A request mostly waits, so their number follows the link and not the cores. A cloud store answers
# after about 40 ms, so this many fetch some thousands of small files a second.
REQUESTS_AT_ONCE = 128


class Begun(Generic[_Answer]):
    """A call that goes on in the pool. It may itself wait for others."""

    def __init__(self, call: Callable[[], _Answer]) -> None:
        self._call = call
        self._future: Future[_Answer] = _pool_of(os.getpid()).submit(call)

    def result(self) -> _Answer:
        """Wait for the answer. A call that no thread has taken up is made here: none is stuck."""
        if self._future.cancel():
            answer = self._call()
            self._future = Future()
            self._future.set_result(answer)
        return self._future.result()

    def abandon(self) -> None:
        """Drop the call, or if it is under way wait for its end, whatever that is."""
        if not self._future.cancel():
            self._future.exception()

    def cancel(self) -> None:
        """Drop the call, unless it is under way."""
        self._future.cancel()


def together(*calls: Callable[[], Any]) -> list[Any]:
    """Return the answers of calls that are made side by side, or raise the first error in order."""
    others = [Begun(call) for call in calls[1:]]
    try:
        return [call() for call in calls[:1]] + [other.result() for other in others]
    except BaseException as error:
        for other in others:
            other.cancel()
        if isinstance(error, Exception):  # what is cleared up next must not still be written to
            for other in others:
                other.abandon()
        raise


def at_once(
    ask: Callable[[_Item], _Answer], items: Iterable[_Item], *, remote: bool = True
) -> list[_Answer]:
    """Return `ask` of each item: side by side, or in turn where nothing `remote` is waited for."""
    if not remote:
        return [ask(item) for item in items]
    return together(*(partial(ask, item) for item in items))


@cache
def _pool_of(process: int) -> ThreadPoolExecutor:
    """Return this process's pool. A forked process inherits a pool but not its threads."""
    pool = ThreadPoolExecutor(REQUESTS_AT_ONCE, "streampca-request")
    # Python ends a pool at exit only if it has noted one of its threads, and an interrupt can come
    # between a thread's start and that note. So the first is started where none can come.
    starter = threading.Thread(target=pool.submit, args=[int])
    starter.start()
    starter.join()
    return pool
