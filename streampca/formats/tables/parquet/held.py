"""What was fetched to open remote files, kept so that the pass need not fetch it again."""

import io
import tempfile
import threading
import weakref
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

# Several hundred small files, or some thousands of footers. Opening an input should stay quick,
# since nothing is decoded meanwhile, and a cluster's workers fetch for themselves.
_MOST_FOR_ONE_INPUT = 64 << 20
# More than this goes to a file that has no name, so that it takes none of the memory limit.
_MOST_IN_MEMORY_FOR_ONE_INPUT = 2 << 20
# For all the inputs that are open in this process, such as the partitions of an update.
_MOST_IN_MEMORY, _MOST_ON_DISK = 16 << 20, 256 << 20

_open_stores: "weakref.WeakSet[HeldTails]" = weakref.WeakSet()
_opening = threading.Lock()


class HeldTails:
    """The last bytes of some files, which for a small file are all of them."""

    def __init__(self, wished_bytes: int) -> None:
        self._on_disk = wished_bytes > _MOST_IN_MEMORY_FOR_ONE_INPUT
        self._file: IO[bytes] = io.BytesIO()
        self._lock = threading.Lock()
        with _opening:
            taken = sum(other.room for other in _open_stores if other._on_disk == self._on_disk)
            left = (_MOST_ON_DISK if self._on_disk else _MOST_IN_MEMORY) - taken
            self.room: int = min(wished_bytes, _MOST_FOR_ONE_INPUT, left)
            _open_stores.add(self)
        if self._on_disk and self.room:
            try:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            except OSError:
                self.room = 0
        weakref.finalize(self, self._file.close)

    def hold(self, data: Any) -> "Tail | None":
        """Keep a file's last bytes, unless there is no room for them or the disk is full."""
        with self._lock, suppress(OSError):
            offset = self._file.seek(0, io.SEEK_END)
            if offset + len(data) <= self.room and self._file.write(data) == len(data):
                return Tail(store=self, offset=offset, nbytes=len(data))
        return None

    def read(self, offset: int, nbytes: int) -> bytes:
        """Return some of what is held. Threads may ask at the same time."""
        with self._lock:
            self._file.seek(offset)
            return self._file.read(nbytes)


@dataclass(frozen=True, kw_only=True)
class Tail:
    """The last bytes of one file. Sent to another process, it arrives as None."""

    store: HeldTails
    offset: int
    nbytes: int

    def read(self) -> bytes:
        """Return the bytes."""
        return self.store.read(self.offset, self.nbytes)

    def __reduce__(self) -> tuple[Any, ...]:
        return _nothing, ()


def _nothing() -> None:
    return None
