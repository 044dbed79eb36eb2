"""Lending a task the cores that have no task of their own.

One row group or one band of chunks cannot be cut into tasks by rows, but its columns can be
decoded side by side. What is done this way must give the same bits on any number of cores.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_lent: ContextVar[tuple[int, ThreadPoolExecutor] | None] = ContextVar("cores", default=None)


@contextmanager
def lending_cores(count: int) -> Iterator[None]:
    """Let the task in this block use `count` threads, its own included. None outlives the block."""
    if count < 2:
        yield
        return
    with ThreadPoolExecutor(count - 1, "streampca-spare") as pool:
        token = _lent.set((count, pool))
        try:
            yield
        finally:
            _lent.reset(token)


def task_cores() -> int:
    """Return how many threads the running task may use."""
    lent = _lent.get()
    return lent[0] if lent else 1


def across_cores(work: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """Return `work` of each item, in order. Give about as many items as `task_cores`."""
    lent = _lent.get()
    if lent is None or len(items) < 2:
        return [work(item) for item in items]
    others = [lent[1].submit(work, item) for item in items[1:]]
    try:
        return [work(items[0]), *(future.result() for future in others)]
    finally:
        for future in others:  # after an error, they must not go on writing to borrowed memory
            if not future.cancel():
                future.exception()
