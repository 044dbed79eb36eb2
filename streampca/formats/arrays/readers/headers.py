"""A remote file for parsers of headers and indexes, which learn what to read by reading."""

import io
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import IO, Any

from streampca.fs.fetch.ahead import fetch_present
from streampca.fs.fetch.fetched import Fetched
from streampca.fs.fetch.wanted import Range, Wanted
from streampca.fs.locations import Location

_PAGE_BYTES = 16 << 10
# A request for this much takes hardly longer than one for a byte, and holds most headers whole.
_LEAST_AHEAD_BYTES = 256 << 10
_BEHIND_BYTES = 64 << 10  # what belongs together is not always read in its order
# A parser that keeps going forward gets twice as much each time, up to this.
_MOST_AHEAD_BYTES = 8 << 20
KEPT_BYTES = 2 * _MOST_AHEAD_BYTES
# A node of HDF5's version 1 B-tree of chunks: its signature, then its level and its count.
_CHUNK_TREE = b"TREE\x01"
_NODE_HEADER_BYTES, _ADDRESS_BYTES, _MOST_CHILDREN = 24, 8, 64


class _Paged(Fetched):
    """Fetches the pages of a file as they are asked for, and keeps the latest."""

    def __init__(self, file: Location, size: int) -> None:
        self._file, self._size = file, size
        self._pages: dict[int, bytes] = {}
        self._ahead, self._last_stop = 0, 0

    @property
    def size(self) -> int:
        return self._size

    def read_into(self, start: int, out: Any) -> None:
        left = memoryview(out).cast("B")
        if start + len(left) > self._size:
            raise EOFError("it is truncated")
        while len(left):
            number, skipped = divmod(start, _PAGE_BYTES)
            if number not in self._pages:
                self._fetch_from(start, len(left))
            data = memoryview(self._pages[number])[skipped : skipped + len(left)]
            left[: len(data)] = data
            left, start = left[len(data) :], start + len(data)
        self._fetch(_nodes_below(memoryview(out).cast("B")))

    def _fetch(self, ranges: Iterable[Range]) -> None:
        """Fetch the pages of some ranges side by side."""
        numbers = {
            number
            for start, stop in ranges
            for number in range(start // _PAGE_BYTES, -(-min(stop, self._size) // _PAGE_BYTES))
        }
        starts = [number * _PAGE_BYTES for number in sorted(numbers - self._pages.keys())]
        if not starts:
            return
        pages = [(start, min(start + _PAGE_BYTES, self._size)) for start in starts]
        while self._pages and (len(self._pages) + len(pages)) * _PAGE_BYTES > KEPT_BYTES:
            del self._pages[next(iter(self._pages))]
        for fetched in fetch_present([Wanted.of(self._file, *pages)]):
            for start, stop in pages:
                self._pages[start // _PAGE_BYTES] = bytes(fetched.read(start, stop))

    def _fetch_from(self, start: int, length: int) -> None:
        goes_on = abs(start - self._last_stop) <= self._ahead
        ahead = max(2 * self._ahead if goes_on else 0, _LEAST_AHEAD_BYTES)
        self._ahead = min(ahead, _MOST_AHEAD_BYTES)
        self._last_stop = start + min(max(length, self._ahead), _MOST_AHEAD_BYTES)
        self._fetch([(max(start - _BEHIND_BYTES, 0), self._last_stop)])


def _nodes_below(data: memoryview) -> list[Range]:
    """Return the children of a node in HDF5's index of chunks, or nothing for any other bytes.

    HDF5 would ask for them one after another. A wrong guess costs only some bytes.
    """
    if data[: len(_CHUNK_TREE)] != _CHUNK_TREE or len(data) < _NODE_HEADER_BYTES or not data[5]:
        return []
    # Keys and addresses alternate, with a key at each end. A node has room for all its children.
    step = (len(data) - _NODE_HEADER_BYTES + _ADDRESS_BYTES) // (_MOST_CHILDREN + 1)
    count = min(int.from_bytes(data[6:8], "little"), _MOST_CHILDREN)
    ends = [_NODE_HEADER_BYTES + step * number for number in range(1, count + 1)]
    starts = [int.from_bytes(data[end - _ADDRESS_BYTES : end], "little") for end in ends]
    return [(start, start + min(len(data), _PAGE_BYTES)) for start in starts]


def open_for_parsing(file: Location, size: int | None) -> AbstractContextManager[IO[bytes]]:
    """Open a local or remote file. Knowing its `size` spares a store one request."""
    if file.local:
        return file.open()
    size = file.stat()[0] if size is None else size
    if size is None:  # a web server that tells no lengths must send it all
        for fetched in fetch_present([Wanted.whole(file, about_bytes=_MOST_AHEAD_BYTES)]):
            return io.BytesIO(fetched.read(0, fetched.size))
    return _Paged(file, size).as_file(size)
