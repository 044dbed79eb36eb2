"""What every line of a piece must look like, and reading the numbers of lines that do."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from streampca.core.tiles import Array
from streampca.data.source import PartSizing
from streampca.formats.tables.selection import Selection

# The loop takes 0.06 s to start, and saves about 2 ns a byte, which the cores share.
_BYTES_WORTH_SCANNING = 64 << 20
# The compiler makes some 60 MB resident. This is the room for a block under twice that limit.
_LEAST_ROOM = 15_000_000
WORD_BYTES = 8
# The loop loads whole words and vectors, which may reach this far past the last line.
_PADDING = 64
_NEWLINE = ord("\n")

# A step of the loop matches up to a word of fixed bytes, and then reads any cell that follows.
STEP_FIELDS = ("word", "mask", "length", "spelling", "column")
NO_CELL, NO_COLUMN = 0, -1


def repays_scanning(nbytes: int, sizing: PartSizing) -> bool:
    """Say whether an input of this size is for the loop, under the memory limit of a pass."""
    return nbytes >= _BYTES_WORTH_SCANNING and sizing.room >= _LEAST_ROOM


def reads_only_features(selection: Selection) -> bool:
    """Say whether no weights, kept columns or conditions are wanted, which the loop lacks."""
    return selection.weights is None and not selection.kept and not selection.filters


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One value of a line."""

    before: bytes  # all that stands between it and the value before
    column: int = NO_COLUMN  # of the matrix, if it is a feature
    spelling: Array  # a table of `spellings`: for a feature, that of its gaps


class Layout:
    """The cells of a line, of which one fills each column of the matrix."""

    def __init__(self, cells: Sequence[Cell], *, end: bytes = b"", decimal: str = ".") -> None:
        """`end` is what stands between the last cell and the line end."""
        self._cells = cells  # they keep the tables alive, whose addresses the steps hold
        self._decimal = decimal
        self._width = sum(cell.column != NO_COLUMN for cell in cells)
        steps = []
        for cell in cells:
            *earlier, last = _words(cell.before)
            steps += [(*word, NO_CELL, NO_COLUMN) for word in earlier]
            steps.append((*last, cell.spelling.ctypes.data, cell.column))
        if end:
            steps += [(*word, NO_CELL, NO_COLUMN) for word in _words(end)]
        self._steps = np.array(steps, np.int64)

    def read(self, piece: Any) -> Array | None:
        """Return the features of some whole lines, or None unless the loop takes every line."""
        from streampca.formats.tables.scanning.loop import scan

        text, length = _padded(piece)
        is_newline = np.equal(text, _NEWLINE, out=_empty(len(text), bool))
        rows = int(np.count_nonzero(is_newline))
        if not 0 < rows * self._width <= length:  # every cell takes a byte
            return None
        values = _empty(rows * self._width, np.float64).reshape(rows, self._width)
        return values if scan(text, self._steps, values, self._decimal) == length else None


@lru_cache  # most cells follow the same separator
def _words(fixed: bytes) -> list[tuple[int, int, int]]:
    """Cut some bytes into words, at least one, and return each with its mask and its length."""
    words = (fixed[start : start + WORD_BYTES] for start in range(0, len(fixed) or 1, WORD_BYTES))
    return [(_as_integer(word), _as_integer(b"\xff" * len(word)), len(word)) for word in words]


def _as_integer(word: bytes) -> int:
    """Return up to a word of bytes as the loop loads them."""
    return int.from_bytes(word.ljust(WORD_BYTES, b"\0"), "little", signed=True)


def _padded(piece: Any) -> tuple[Array, int]:
    """Return a copy that ends in a line end and then zeros, and its length without the zeros.

    Nothing in a layout matches a zero, so the loop cannot run past them.
    """
    length = len(piece)
    text = _empty(length + 1 + _PADDING, np.uint8)
    text[:length], text[length:] = np.frombuffer(piece, np.uint8), 0
    if length and text[length - 1] != _NEWLINE:
        text[length] = _NEWLINE
        length += 1
    return text, length


def _empty(length: int, dtype: type) -> Array:
    """Return an array from Arrow's pool, which reuses pages where malloc would give them back."""
    return np.frombuffer(pa.allocate_buffer(length * np.dtype(dtype).itemsize), dtype)
