"""Rows that are stored by column, decoded once by all the threads that read some of them.

Every row of one Parquet row group, or of one band of tall chunks, needs every column. As one part
it would be one core's work, and as several each would decode it all. So its parts meet here: each
decodes the shares that are left, waits for the others, and then takes its own rows.
"""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streampca.core.tiles import Array

# How long values that nobody reads wait for their other parts. Those may be on other workers.
# What was slow to decode waits longer, so that a slow consumer does not fetch it for every part.
_IDLE_SECONDS, _IDLE_PER_DECODING = 0.5, 4

# Decodes the share with the given number into its place in the array.
Fill = Callable[[Array, int], Any]

_lock = threading.Lock()
_meetings: dict[str, "_Meeting"] = {}


@dataclass(frozen=True, kw_only=True)
class Shared:
    """An array that several parts fill together. Each of them carries this."""

    shape: tuple[int, ...]
    dtype: np.dtype
    shares: int
    parts: int
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    @contextmanager
    def filled(self, fill: Fill) -> Iterator[tuple[Array, list[Any]]]:
        """Give the whole array, and what `fill` returned for each share. The last part frees it."""
        with _lock:
            if self.key not in _meetings:
                for key in [key for key, other in _meetings.items() if not other.present]:
                    del _meetings[key]
                _meetings[self.key] = _Meeting(self)
            meeting = _meetings[self.key]
            meeting.present += 1
            meeting.visits += 1
        try:
            yield meeting.values, meeting.complete(fill)
        finally:
            with _lock:
                meeting.present -= 1
                if meeting.visits >= self.parts or meeting.has_failed:
                    _meetings.pop(self.key, None)
                elif not meeting.present:
                    timer = threading.Timer(meeting.idle_seconds, _drop, (self.key, meeting.visits))
                    timer.daemon = True
                    timer.start()


class _Meeting:
    """The array in this process, and who decodes which share."""

    def __init__(self, shared: Shared) -> None:
        self.values = np.empty(shared.shape, shared.dtype)
        self.present = self.visits = 0
        self.has_failed = False
        self.idle_seconds = _IDLE_SECONDS
        self._outcomes: list[Future[Any]] = [Future() for _ in range(shared.shares)]
        self._untaken = iter(range(shared.shares))

    def complete(self, fill: Fill) -> list[Any]:
        """Decode the shares that are left, and wait for the others."""
        begun = time.monotonic()
        while (number := self._take()) is not None:
            try:
                self._outcomes[number].set_result(fill(self.values, number))
            except BaseException as error:
                self.has_failed = True
                self._outcomes[number].set_exception(error)
                raise
        results = [outcome.result() for outcome in self._outcomes]
        self.idle_seconds = max(self.idle_seconds, _IDLE_PER_DECODING * (time.monotonic() - begun))
        return results

    def _take(self) -> int | None:
        with _lock:
            return next(self._untaken, None)


def _drop(key: str, visits: int) -> None:
    """Free an array, unless it has been read again meanwhile."""
    with _lock:
        if key in _meetings and _meetings[key].visits == visits:
            del _meetings[key]
