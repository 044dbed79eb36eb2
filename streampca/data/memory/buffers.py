"""Read buffers outlive their task, because touching fresh pages costs as much as reading."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from streampca.core.tiles import Buffer

# A larger buffer is rare, and would hold memory that the next task was not planned with.
_LARGEST_KEPT_BYTES = 64 << 20
_spare: list[Buffer] = []
_passes: list[object] = []  # one entry for each block of `reusing_large_buffers` that is running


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
        if _passes or buffer.nbytes <= _LARGEST_KEPT_BYTES:
            _spare.append(buffer)


@contextmanager
def reusing_large_buffers() -> Iterator[None]:
    """Keep buffers of any size during one pass, whose tasks were all planned with them."""
    _passes.append(None)
    try:
        yield
    finally:
        _passes.pop()
        for _ in range(len(_spare)):
            with suppress(IndexError):  # another run may borrow meanwhile
                if (buffer := _spare.pop(0)).nbytes <= _LARGEST_KEPT_BYTES:
                    _spare.append(buffer)


def release_buffers() -> None:
    """Free the buffers that are not lent out."""
    _spare.clear()
