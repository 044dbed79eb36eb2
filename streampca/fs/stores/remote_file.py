"""A file in a store, for a reader that seeks and reads by itself."""

import io
from collections.abc import Callable
from typing import Any


class RemoteFile(io.RawIOBase):
    """Holds one block. A read outside it fetches the next, of at least `block_bytes`."""

    def __init__(
        self, download: Callable[[int, int], bytes], *, size: int, block_bytes: int, start: bytes
    ) -> None:
        """`start` is as much of the file's start as has been fetched already."""
        self._download, self._size, self._block_bytes = download, size, block_bytes
        self._block, self._block_start = start, 0
        self._position = 0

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
        left = memoryview(out).cast("B")[: max(self._size - self._position, 0)]
        count = len(left)
        while left:
            if not 0 <= self._position - self._block_start < len(self._block):
                stop = min(self._position + max(len(left), self._block_bytes), self._size)
                self._block = b""  # so that two blocks are never held
                self._block_start = self._position
                self._block = self._download(self._position, stop)
            held = memoryview(self._block)[self._position - self._block_start :][: len(left)]
            left[: len(held)] = held
            left = left[len(held) :]
            self._position += len(held)
        return count
