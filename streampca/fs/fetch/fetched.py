"""The bytes of a file as a reader gets them, whether they lie on a disk or came from a store."""

from __future__ import annotations

import io
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from typing import IO, Any

from streampca.fs.locations import Location
from streampca.fs.seekable import seekable_file
from streampca.fs.stores.store import NO_BYTES


class Fetched(ABC):
    """Gives any bytes of a file. Those that were wanted come without waiting."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The size of a file that was wanted whole."""

    @abstractmethod
    def read_into(self, start: int, out: Any) -> None:
        """Fill a contiguous buffer with the bytes from `start` on."""

    def held(self, start: int, stop: int) -> memoryview | None:
        """Return these bytes without a copy, if they lie in memory in one piece."""
        return None

    def read(self, start: int, stop: int) -> memoryview:
        """Return these bytes, copied only if they must be."""
        data = self.held(start, stop)
        if data is None:
            data = memoryview(bytearray(stop - start))
            self.read_into(start, data)
        return data

    def as_file(self, size: int) -> IO[bytes]:
        """Return a seekable file of `size` bytes, for a library that reads by itself."""
        return seekable_file(self.read_into, size)


class OnDisk(Fetched):
    """A local file. The operating system reads ahead, so nothing is held here."""

    def __init__(self, file: Any) -> None:
        self._file = file

    @property
    def size(self) -> int:
        return int(self._file.seek(0, io.SEEK_END))

    def read_into(self, start: int, out: Any) -> None:
        left = memoryview(out).cast("B")
        self._file.seek(start)
        while left:
            if not (length := self._file.readinto(left)):
                raise EOFError("it is truncated, or was cut short while being read")
            left = left[length:]


class Downloaded(Fetched):
    """Stretches of a remote file. Any other bytes cost a request of their own."""

    def __init__(self, location: Location, stretches: Sequence[tuple[int, memoryview]]) -> None:
        """`stretches` are pairs of a start and its bytes, in rising order."""
        self._location = location
        self._starts = [start for start, _ in stretches]
        self._stretches = [stretch for _, stretch in stretches]

    @property
    def size(self) -> int:
        return self._starts[-1] + len(self._stretches[-1])

    def held(self, start: int, stop: int) -> memoryview | None:
        data = self._longest_from(start, stop)
        return data if len(data) == stop - start else None

    def read_into(self, start: int, out: Any) -> None:
        left = memoryview(out).cast("B")
        while len(left):
            stop = start + len(left)
            data = self._longest_from(start, stop) or self._location.download(start, stop)
            left[: len(data)] = data
            left, start = left[len(data) :], start + len(data)

    def _longest_from(self, start: int, stop: int) -> memoryview:
        """Return as much of the range as the stretch at its start holds, which may be nothing."""
        index = bisect_right(self._starts, start) - 1
        if index < 0:
            return NO_BYTES
        offset = self._starts[index]
        return self._stretches[index][start - offset : stop - offset]


class OnScratch(Fetched):
    """Stretches of a remote file that were too large for memory, in a sparse local file."""

    def __init__(self, location: Location, file: Any, stretches: Sequence[tuple[int, int]]) -> None:
        """`stretches` are the starts and stops of what `file` holds, in rising order."""
        self._location, self._disk = location, OnDisk(file)
        self._starts = [start for start, _ in stretches]
        self._stops = [stop for _, stop in stretches]

    @property
    def size(self) -> int:
        return self._stops[-1]

    def read_into(self, start: int, out: Any) -> None:
        left = memoryview(out).cast("B")
        while len(left):
            index = bisect_right(self._starts, start) - 1
            length = min(self._stops[index] - start, len(left)) if index >= 0 else 0
            if length <= 0:
                left[:] = self._location.download(start, start + len(left))
                return
            self._disk.read_into(start, left[:length])
            left, start = left[length:], start + length
