"""Writing many files without waiting for each, and keeping small ones in memory instead."""

import io
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import IO, Any, Self

from streampca.fs.locations import Location
from streampca.fs.pool import Begun
from streampca.fs.stores.s3_upload import UPLOAD_BYTES

# Each local file that waits for the disk is still open.
_MOST_OPEN_FILES = 8


class BackgroundWrites:
    """Ends the upload or the flush of each file while the next is made. The block waits for all."""

    def __init__(self, room: int) -> None:
        """`room` is the memory that finished files may hold until they are sent."""
        self._room = room
        self._under_way: deque[tuple[Begun[None], int, ExitStack]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                self.wait()
        finally:
            while self._under_way:
                ending, _size, stack = self._under_way.popleft()
                ending.abandon()
                # A file whose end had not begun is given up as after any other error.
                stack.__exit__(InterruptedError, InterruptedError(), None)

    @contextmanager
    def create(self, location: Location, *, durable: bool) -> Iterator[IO[bytes]]:
        """Write a file that appears whole or not at all, as `Location.create` does, but later."""
        with ExitStack() as stack:
            file = stack.enter_context(location.create(durable))
            yield file
            size = min(file.tell(), UPLOAD_BYTES)
            if location.local:
                size = self._room // _MOST_OPEN_FILES
            if size <= self._room and (durable or not location.local):
                self.wait(room=self._room - size)
                later = stack.pop_all()
                self._under_way.append((Begun(later.close), size, later))

    def wait(self, room: int = -1) -> None:
        """Wait until the files that are under way hold at most `room`, or else for all."""
        while self._under_way and sum(size for _, size, _ in self._under_way) > room:
            self._under_way.popleft()[0].result()


class Spool(io.RawIOBase):
    """A stream that stays in memory if it is short, and else goes on in a file."""

    def __init__(self, most_bytes: int, open_file: Callable[[], IO[bytes]]) -> None:
        self._most_bytes, self._open_file = most_bytes, open_file
        self._memory: io.BytesIO | None = io.BytesIO()
        self._out: IO[bytes] = self._memory
        self._size = 0

    @property
    def held(self) -> bytes | None:
        """All that was written, or None if that went to the file."""
        return None if self._memory is None else self._memory.getvalue()

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        size = memoryview(data).nbytes
        self._size += size
        if self._memory is not None and self._size > self._most_bytes:
            self._out = self._open_file()
            self._out.write(self._memory.getvalue())
            self._memory = None
        self._out.write(data)
        return size


@contextmanager
def spooled(most_bytes: int, file: AbstractContextManager[IO[bytes]]) -> Iterator[Spool]:
    """Give a stream that is held in memory up to `most_bytes`, and past that enters `file`."""
    with ExitStack() as stack:
        yield Spool(most_bytes, lambda: stack.enter_context(file))
