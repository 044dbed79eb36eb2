"""Short, stable names for values and arrays. Stored files depend on them."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from streampca.core.tiles import Array


def digest(*items: object) -> str:
    """Digest values by their `repr`, which must therefore show all of them."""
    return hashlib.sha256(repr(items).encode()).hexdigest()[:32]


def digest_unordered(items: Iterable[object]) -> str:
    """Digest values whatever their order, in constant memory."""
    # Each term is `digest(item)` as a number.
    hashes = (hashlib.sha256(repr((item,)).encode()).digest()[:16] for item in items)
    return f"{sum(map(int.from_bytes, hashes)) % (1 << 128):032x}"


def content_digest(*arrays: Array) -> str:
    """Digest the shapes, types and values of arrays, whatever their layout in memory."""
    total = hashlib.sha256()
    for array in arrays:
        total.update(repr((array.shape, array.dtype)).encode())
        flags: Any = ["external_loop", "buffered", "zerosize_ok"]
        for piece in np.nditer(array, flags, buffersize=1 << 16, order="C"):
            total.update(np.asarray(piece).tobytes())
    return total.hexdigest()[:32]
