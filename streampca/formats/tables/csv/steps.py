"""The bytes of a remote file, fetched in steps that run ahead of whoever reads them."""

from collections.abc import Iterator, Sequence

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
        self, file: Location, size: int, wanted: Sequence[Wanted], fetches: Iterator[Fetched]
    ) -> None:
        self._file, self._size, self._fetches = file, size, fetches
        self._coming: list[Range] = [span for each in wanted for span in each.ranges or ()]
        self._taken = 0
        self._named = self._unnamed = (0, memoryview(b""))

    def read_into(self, start: int, left: memoryview) -> None:
        """Fill a buffer with the bytes from `start` on."""
        while left:
            data = self._bytes_from(start)[: len(left)]
            left[: len(data)] = data
            left, start = left[len(data) :], start + len(data)

    def _bytes_from(self, position: int) -> memoryview:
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
        stop = min(position + _STEP_BYTES, self._size)
        self._unnamed = position, self._file.download(position, stop)
        return self._unnamed[1]
