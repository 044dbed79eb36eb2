"""Short, stable names for values and arrays. Stored files depend on them."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from streampca.core.tiles import Array


def digest(*items: object) -> str:
    return hashlib.sha256(repr(items).encode()).hexdigest()[:32]


def digest_unordered(items: Iterable[object]) -> str:
    """In constant memory, however long the listing."""
    return f"{sum(int(digest(item), 16) for item in items) % (1 << 128):032x}"


def content_digest(*arrays: Array) -> str:
    total = hashlib.sha256()
    for array in arrays:
        total.update(repr((array.shape, array.dtype)).encode())
        flags: Any = ["external_loop", "buffered", "zerosize_ok"]
        for piece in np.nditer(array, flags, buffersize=1 << 16, order="C"):
            total.update(np.asarray(piece).tobytes())
    return total.hexdigest()[:32]
