"""Bytes that came from a store, kept for passes that may cut the same files in other ways."""

from __future__ import annotations

import threading
from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

from streampca.data.memory.scratch import Scratch
from streampca.fs.locations import Location

_start_of = attrgetter("start")


@dataclass(frozen=True, kw_only=True, slots=True)
class _Reply:
    """A range of a file that is kept."""

    start: int
    stop: int
    kept: memoryview | int  # the bytes, or where they begin on scratch disk


class Downloads:
    """Downloads each byte once, as far as memory and the disk have room. Threads can share it."""

    def __init__(self, reserve: Callable[[int], bool], scratch: Scratch) -> None:
        """`reserve` tells whether so many more bytes may stay in memory."""
        self._reserve, self._scratch = reserve, scratch
        self._replies: dict[Location, list[_Reply]] = defaultdict(list)  # in rising order
        self._sizes: dict[Location, int] = {}  # of the files that were fetched to their end
        self._is_keeping = True
        self._unjudged, self._lock = threading.Lock(), threading.Lock()

    def download(self, location: Location, start: int, stop: int | None) -> memoryview:
        """Do as `Location.download`, but ask only for what is not kept."""
        if not self._is_keeping:
            return location.download(start, stop)
        stop = self._sizes.get(location) if stop is None else stop
        if stop is None:
            data = self._fetch(location, start, None)
            self._sizes[location] = start + len(data)
            return data
        pieces = []
        while start < stop:
            pieces.append(self._first_piece(location, start, stop))
            start += len(pieces[-1])
        return pieces[0] if len(pieces) == 1 else memoryview(b"".join(pieces))

    def stop_unless(self, is_worthwhile: Callable[[], bool]) -> None:
        """Keep nothing, if that is the answer. Only the first caller is asked."""
        if self._unjudged.acquire(blocking=False) and not is_worthwhile():
            self.stop()

    def stop(self) -> None:
        """Give back the memory, and keep no more."""
        self._is_keeping = False
        self._replies.clear()

    def _first_piece(self, location: Location, start: int, stop: int) -> memoryview:
        """Return the start of a range: what one kept reply holds, or what lies before the next."""
        with self._lock:
            replies = self._replies[location]
            after = bisect_right(replies, start, key=_start_of)
            reply = replies[after - 1] if after else None
            next_start = replies[after].start if after < len(replies) else stop
        if reply is None or reply.stop <= start:
            return self._fetch(location, start, min(next_start, stop))
        skipped, length = start - reply.start, min(reply.stop, stop) - start
        if isinstance(reply.kept, memoryview):
            return reply.kept[skipped : skipped + length]
        data = memoryview(bytearray(length))
        self._scratch.read_into(reply.kept + skipped, [data])
        return data.toreadonly()

    def _fetch(self, location: Location, start: int, stop: int | None) -> memoryview:
        """Download a range, and keep it if there is room."""
        data = location.download(start, stop)
        if self._is_keeping and data:
            kept = data if self._reserve(len(data)) else self._scratch.append([data])
            if kept is not None:
                reply = _Reply(start=start, stop=start + len(data), kept=kept)
                with self._lock:
                    insort(self._replies[location], reply, key=_start_of)
        return data
