"""Read buffers outlive their task, because touching fresh pages costs as much as reading."""

from collections.abc import Iterator
from contextlib import contextmanager

from streampca.core.tiles import Buffer

_spare: list[Buffer] = []


@contextmanager
def borrowed() -> Iterator[Buffer]:
    try:
        buffer = _spare.pop()
    except IndexError:
        buffer = Buffer()
    try:
        yield buffer
    finally:
        if buffer.nbytes <= 64 << 20:
            _spare.append(buffer)


def release_buffers() -> None:
    _spare.clear()
