"""Receiving the body of a reply into memory that was made ready before the request.

One thread receives every reply, and the first touch of a page can take longer than filling it.
So the thread that asks touches the pages, while earlier requests wait for the store.
"""

import mmap
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

Room = NDArray[np.uint8]

# What asyncio takes from a socket at a time. Asking for more would join pieces, which is a copy.
_PIECE_BYTES = 256 << 10
# A shorter body has too few pages to matter.
_LEAST_ROOM_BYTES = 1 << 20
# Longer pages are rare, and too much to hold on a worker or after a lazy result.
_MOST_SPARE_BYTES = 8 << 20
# Spare pages serve a body that fills this share of them, so that little is held unused.
_LEAST_FILLED = 0.75
# The end of one reply lets the next request go, so a few are enough.
_spare: deque[mmap.mmap] = deque(maxlen=4)


def room_for(start: int, stop: int | None) -> Room | None:
    """Return memory for a long range. It is used again once nothing refers to it or to a view."""
    length = 0 if stop is None else stop - start
    if length < _LEAST_ROOM_BYTES:
        return None
    pages = _spare_pages(length) or _fresh_pages(length)
    room = np.frombuffer(pages, np.uint8, length)
    if len(pages) <= _MOST_SPARE_BYTES:
        weakref.finalize(room, _spare.append, pages)
    return room


def release_rooms() -> None:
    """Free the memory that no reply is using."""
    _spare.clear()


async def receive(stream: Any, length: int | None, room: Room | None) -> memoryview:
    """Return all of a stream that has an asynchronous `read`. `length` is its size, if known."""
    if room is None or length != len(room):
        return memoryview(await stream.read())
    body, filled = room.data, 0
    # Up to the empty read, on which an S3 client checks the body's checksum.
    while piece := await stream.read(_PIECE_BYTES):
        body[filled : filled + len(piece)] = piece
        filled += len(piece)
    if filled < length:  # the rest would be zeros, or an earlier reply
        raise ConnectionError("the reply was cut short")
    return body.toreadonly()


def _spare_pages(length: int) -> mmap.mmap | None:
    """Take spare pages that suit the length, if there are any."""
    with suppress(IndexError):  # other threads take them too
        for _ in range(len(_spare)):
            pages = _spare.popleft()
            if _LEAST_FILLED * len(pages) <= length <= len(pages):
                return pages
            _spare.append(pages)
    return None


def _fresh_pages(length: int) -> mmap.mmap:
    """Map small pages. NumPy would ask for huge ones, which a virtual machine is slow to give."""
    pages = mmap.mmap(-1, length + -length % _PIECE_BYTES, access=mmap.ACCESS_COPY)
    np.frombuffer(pages, np.uint8, length)[:: mmap.PAGESIZE] = 0  # without the GIL
    return pages
