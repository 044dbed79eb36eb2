"""Files for libraries that seek and read by themselves, over bytes that lie anywhere."""

import io
from collections.abc import Callable
from typing import IO, Any, cast

from streampca.fs.stores.store import NO_BYTES

# Fills a buffer with a file's bytes from a position on.
ReadInto = Callable[[int, memoryview], None]


def seekable_file(read_into: ReadInto, size: int) -> IO[bytes]:
    """Return a read-only file of `size` bytes. It asks for none past its end."""
    return cast(IO[bytes], _File(read_into, size))


class OneBlock:
    """Holds one block of a remote file. A read outside it fetches the next."""

    def __init__(
        self,
        download: Callable[[int, int], memoryview],
        *,
        size: int,
        block_bytes: int,
        start: memoryview = NO_BYTES,
    ) -> None:
        """A block has at least `block_bytes`. `start` is the first, if it has been fetched."""
        self._download, self._size, self._block_bytes = download, size, block_bytes
        self._block, self._block_start = start, 0

    def read_into(self, start: int, left: memoryview) -> None:
        """Fill a buffer with the bytes from `start` on."""
        while left:
            if not 0 <= start - self._block_start < len(self._block):
                stop = min(start + max(len(left), self._block_bytes), self._size)
                # So that two blocks are never held.
                self._block, self._block_start = NO_BYTES, start
                self._block = self._download(start, stop)
            held = self._block[start - self._block_start :][: len(left)]
            left[: len(held)] = held
            left, start = left[len(held) :], start + len(held)


class _File(io.RawIOBase):
    """Keeps the position. See `io.RawIOBase` for its methods."""

    def __init__(self, read_into: ReadInto, size: int) -> None:
        self._read_into, self._size, self._position = read_into, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        if origin + offset < 0:
            raise OSError("cannot seek before the start of the file")
        self._position = origin + offset
        return self._position

    def readall(self) -> bytes:
        return self.read(max(self._size - self._position, 0)) or b""

    def readinto(self, out: Any) -> int:
        view = memoryview(out).cast("B")[: max(self._size - self._position, 0)]
        self._read_into(self._position, view)
        self._position += len(view)
        return len(view)
