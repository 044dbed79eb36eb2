"""A file for bytes that are needed again and have no room in memory."""

import errno
import shutil
import tempfile
import threading
from collections.abc import Sequence
from typing import IO, Any

# Other programs need the disk too, so it counts as full when no more than this is free.
_LEFT_FREE_BYTES = 256 << 20


class Scratch:
    """Grows at its end. Threads can share it.

    It has no name, so only this process can read it, and no exit leaves it behind.
    """

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        self.error: OSError | None = None  # why the disk took no more

    def append(self, buffers: Sequence[memoryview]) -> int | None:
        """Write some bytes, and return where they begin, or None once the disk takes no more."""
        if self.error:
            return None
        try:
            needed = _LEFT_FREE_BYTES + sum(map(len, buffers))
            if shutil.disk_usage(tempfile.gettempdir()).free < needed:
                raise OSError(errno.ENOSPC, "The disk is nearly full")
            with self._lock:
                # With a buffer, bytes that a full disk refused would fail every later read too.
                self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                start = self._file.seek(0, 2)
                for left in buffers:
                    while left:
                        left = left[self._file.write(left) :]
        except OSError as error:
            self.error = error
            return None
        return start

    def read_into(self, start: int, buffers: Sequence[Any]) -> None:
        """Fill some buffers of bytes with what lies from `start` on."""
        file: Any = self._file
        with self._lock:
            file.seek(start)
            for left in buffers:
                while len(left):
                    if not (length := file.readinto(left)):
                        raise EOFError("the scratch file was cut short")
                    left = left[length:]

    def close(self) -> None:
        """Give back the disk."""
        with self._lock:
            self.error = self.error or OSError(errno.EBADF, "The scratch file is closed")
            if self._file:
                self._file.close()
