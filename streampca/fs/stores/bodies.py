"""Receiving the body of a reply into one buffer."""

from typing import Any

import numpy as np

# What asyncio takes from a socket at a time. Asking for more would join pieces, which is a copy.
_PIECE_BYTES = 256 << 10


async def receive(stream: Any, length: int | None) -> memoryview:
    """Return all of a stream that has an asynchronous `read`. `length` is its size, if known.

    The stream's own way holds the body twice, in small pages, whose first touch can take longer
    than the transfer. NumPy asks for huge pages.
    """
    if length is None:
        return memoryview(await stream.read())
    body, filled = np.empty(length, np.uint8).data, 0
    # Up to the empty read, on which an S3 client checks the body's checksum.
    while piece := await stream.read(_PIECE_BYTES):
        body[filled : filled + len(piece)] = piece
        filled += len(piece)
    if filled < length:
        raise ConnectionError("the reply was cut short")
    return body.toreadonly()
