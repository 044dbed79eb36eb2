"""Read buffers outlive their task, because touching fresh pages costs as much as reading."""

from collections.abc import Iterator
from contextlib import contextmanager

from streampca.core.tiles import Buffer

# A larger buffer is rare, and would hold memory that the next task was not planned with.
_LARGEST_KEPT_BYTES = 64 << 20
_spare: list[Buffer] = []


@contextmanager
def borrowed() -> Iterator[Buffer]:
    """Lend a buffer for the length of a `with` block."""
    try:
        buffer = _spare.pop()
    except IndexError:
        buffer = Buffer()
    try:
        yield buffer
    finally:
        if buffer.nbytes <= _LARGEST_KEPT_BYTES:
            _spare.append(buffer)


def release_buffers() -> None:
    """Free the buffers that are not lent out."""
    _spare.clear()
