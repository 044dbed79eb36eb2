"""Many small chunk files on a disk, read with as few calls as there can be.

Each call hands the GIL to another thread and back, which takes longer than decoding such a chunk.
"""

import os
from collections.abc import Sequence

from streampca.core.tiles import Array
from streampca.formats.arrays.readers.codecs import SLACK_BYTES, Decoder

SMALL_FILE_BYTES = 256 << 10
_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
# Files are decoded in batches of this size, which stay in cache.
BATCH_BYTES = 1 << 20


def try_to_fill(stack: Array, paths: Sequence[str], decoder: Decoder) -> bool:
    """Decode one file into each row of a stack, and tell whether that went well.

    If it did not, the ordinary way of reading finds the chunk that is absent or damaged.
    """
    most = stack.shape[1] + SLACK_BYTES
    step = max(BATCH_BYTES // stack.shape[1], 1)
    try:
        for start in range(0, len(paths), step):
            files = [_read(path, most) for path in paths[start : start + step]]
            if not all(0 < len(file) < most for file in files):
                return False
            decoder.decode_each_into(files, stack[start : start + step])
    except Exception:  # each codec has errors of its own
        return False
    return True


def _read(path: str, most: int) -> bytes:
    descriptor = os.open(path, _FLAGS)
    try:
        return os.read(descriptor, most)
    finally:
        os.close(descriptor)
