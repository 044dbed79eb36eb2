"""A remote file as a stream, whose requests run ahead of whoever reads it."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

from streampca.fs.fetch.fetched import Fetched
from streampca.fs.fetch.wanted import Range, Wanted
from streampca.fs.locations import Location

# The stream can go back within one step, which must be enough for finding the end of a row.
_STEP_BYTES = 2 << 20


def in_steps(file: Location, start: int, stop: int) -> list[Wanted]:
    """Name a range in steps, so that only a few need be in memory at a time."""
    firsts = range(start, stop, _STEP_BYTES)
    return [Wanted.of(file, (first, min(first + _STEP_BYTES, stop))) for first in firsts]


class Steps:
    """Goes through the ranges that were named, in their order. Other bytes are fetched as asked."""

    def __init__(
        self,
        file: Location,
        size: int,
        wanted: Sequence[Wanted],
        fetches: Iterator[Fetched],
        *,
        unnamed_bytes: int = _STEP_BYTES,
    ) -> None:
        """`unnamed_bytes` is the length of the first request for other bytes."""
        self.size, self._unnamed_bytes = size, unnamed_bytes
        self._file, self._fetches = file, fetches
        self._coming: list[Range] = [span for each in wanted for span in each.ranges or ()]
        self._taken = 0
        self._named = self._unnamed = (0, memoryview(b""))

    def bytes_from(self, position: int) -> memoryview:
        """Return some bytes from a position within the file on."""
        for start, data in (self._named, self._unnamed):
            if start <= position < start + len(data):
                return data[position - start :]
        for index in range(self._taken, len(self._coming)):
            start, stop = self._coming[index]
            if start <= position < stop:
                while self._taken <= index:
                    fetched = next(self._fetches)
                    self._taken += 1
                self._named = start, fetched.read(start, stop)
                return self._named[1][position - start :]
        stop = min(position + self._unnamed_bytes, self.size)
        self._unnamed_bytes = _STEP_BYTES
        self._unnamed = position, memoryview(self._file.download(position, stop))
        return self._unnamed[1]


class RemoteFile(io.RawIOBase):
    """A file that starts at the top. Closing it leaves the steps to the next one."""

    def __init__(self, steps: Steps) -> None:
        self._steps, self._position = steps, 0

    def readable(self) -> bool:
        """Say that it can be read."""
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Move to a position. Nothing is fetched until it is read."""
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._steps.size}
        self._position = origin[whence] + offset
        return self._position

    def readinto(self, out: Any) -> int:
        """Fill a buffer, or as much of it as the file has bytes left."""
        view = memoryview(out).cast("B")[: max(self._steps.size - self._position, 0)]
        filled = 0
        while filled < len(view):
            data = self._steps.bytes_from(self._position)[: len(view) - filled]
            view[filled : filled + len(data)] = data
            filled += len(data)
            self._position += len(data)
        return filled
