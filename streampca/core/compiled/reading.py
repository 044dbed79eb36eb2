"""The loop that reads rows from a file and adds them, piece by piece, without Python.

A piece is still in the nearest cache when it is multiplied, which a whole block is not.
"""

import ctypes
import os
from collections.abc import Callable
from functools import cache

from streampca.core.compiled.code import Code
from streampca.core.compiled.machine import address_of
from streampca.core.compiled.strips import compiling
from streampca.core.compiled.workspace import STRIP_ROWS
from streampca.core.tiles import Buffer, RowsInFile

_PIECE_BYTES = 512 << 10


def read_and_add(
    rows: RowsInFile, buffer: Buffer, *, add_rows: int, workspace: int, multiply: int
) -> int:
    """Give the first rows to `Loops.add_rows`, and return how many it took.

    It stops before a piece that cannot be read whole, and leaves it to the caller to learn why.
    """
    if os.name != "posix":
        return 0
    length = STRIP_ROWS * max(_PIECE_BYTES // (STRIP_ROWS * rows.row_bytes), 1)
    piece = buffer.take((length, rows.width), rows.dtype)
    with compiling:
        loop, pread = _compile()
    file = (pread, rows.descriptor, rows.offset, rows.count)
    return loop(*file, piece.ctypes.data, length, *piece.strides, add_rows, workspace, multiply)


@cache
def _compile() -> tuple[Callable[..., int], int]:
    """Return the loop, and the address of the system's `pread`."""
    code = Code(11)
    pread, descriptor, offset, count = code.arguments[:4]
    piece, length, row_bytes, item_bytes = code.arguments[4:8]
    add_rows, workspace, multiply = code.arguments[8:]
    with code.loop(0, count, length) as start:
        rows = code.math("smin", count - start, length)
        found = code.call(pread, descriptor, piece, rows * row_bytes, offset + start * row_bytes)
        with code.when(found < rows * row_bytes):
            code.finish(start)
        no_weights = none_may_be_far = 0
        block = (piece, rows, row_bytes, item_bytes)
        taken = code.call(add_rows, workspace, *block, no_weights, none_may_be_far, multiply)
        with code.when(taken < rows):
            code.finish(start + taken)
    code.finish(count)
    return code.compile(), address_of(ctypes.CDLL(None).pread)
