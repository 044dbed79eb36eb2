"""Cache-sized tiles of rows, cast and shifted in a reused buffer."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

# Larger than the second-level cache: between threads, passing the GIL costs more than a miss.
_CACHED_CELLS = 1 << 18
# Wide tiles keep this many rows for BLAS to work on, as long as they stay within these cells.
_WIDE_TILE_ROWS, _WIDE_TILE_CELLS = 256, 1 << 20
_LEAST_ROWS, _MOST_ROWS = 16, 1 << 16
# With this many rows for each column, adding an m×m result to the sums costs little beside SYRK.
_ROWS_PER_COLUMN = 12
_MOST_PRODUCT_ROWS = 4096
# A band of a square matrix, and its neighbours in an operation, fit in the second-level cache.
_BAND_CELLS = 1 << 16
# An inner loop of this length hides NumPy's cost of starting it.
_LONG_LOOP = 1024
# The median of this many rows is within about a third of a standard deviation of the mean.
_SHIFT_SAMPLE_ROWS = 15
# Left unshifted, a mean of this many standard deviations costs a score one digit, a square two.
NEAR_ZERO = 10.0
# A cache line, which is also the widest vector of any usual processor.
LINE_BYTES = 64


def _power_of_two(at_most: int) -> int:
    return 1 << max(at_most, 1).bit_length() - 1


def cached_rows(width: int) -> int:
    """Return the rows in a tile that stays in cache while it is used."""
    floor = min(_WIDE_TILE_ROWS, max(_LEAST_ROWS, _WIDE_TILE_CELLS // width))
    return _power_of_two(min(max(_CACHED_CELLS // width, floor), _MOST_ROWS))


def product_rows(width: int) -> int:
    """Return the rows in a tile for the m×m product."""
    return max(cached_rows(width), _power_of_two(min(_ROWS_PER_COLUMN * width, _MOST_PRODUCT_ROWS)))


def bands(size: int) -> list[slice]:
    """Cut a square matrix into bands that stay in cache through several operations."""
    step = max(_BAND_CELLS // size, _LEAST_ROWS)
    return [slice(start, start + step) for start in range(0, size, step)]


def suits_blas(tile: Any) -> bool:
    """Say whether it can be multiplied where it lies: whole rows, or a stretch of each column."""
    if is_sparse(tile):
        return False
    in_columns = tile.strides[0] == tile.itemsize and tile.strides[1] >= tile[:, 0].nbytes
    return bool(tile.flags.aligned and (tile.flags.c_contiguous or in_columns))


def is_sparse(values: object) -> bool:
    """Say whether a block's values are sparse, without importing SciPy."""
    return not isinstance(values, np.ndarray)


def densify(values: Any) -> Array:
    """Return a block's values as a NumPy array."""
    return np.asarray(values.toarray()) if is_sparse(values) else values


class Buffer:
    """Scratch memory that is allocated once. Allocating per tile is dominated by page faults."""

    def __init__(self) -> None:
        self._bytes = np.empty(0, np.uint8)

    @property
    def nbytes(self) -> int:
        """The memory that it holds."""
        return len(self._bytes)

    def take(self, shape: tuple[int, ...], dtype: DTypeLike, by_column: bool = False) -> Array:
        """Return an uninitialised array, which overwrites the one that was taken before."""
        size = np.dtype(dtype).itemsize
        for length in shape:
            size *= length
        if size > len(self._bytes):
            self._bytes = np.empty(size, np.uint8)
        return np.ndarray(shape, dtype, self._bytes.data, order="F" if by_column else "C")


@dataclass(frozen=True, kw_only=True)
class RowsInFile:
    """Rows that follow each other in an open local file, as they would in an array."""

    descriptor: int
    offset: int
    count: int
    width: int
    dtype: np.dtype

    @property
    def row_bytes(self) -> int:
        """The size of one row."""
        return self.width * self.dtype.itemsize

    def from_row(self, start: int, *, most: int) -> "RowsInFile":
        """Return at most so many rows, from `start` on."""
        offset = self.offset + start * self.row_bytes
        return replace(self, offset=offset, count=min(self.count - start, most))


class Shift:
    """Subtracts one row from tiles of any real dtype, rounding only the difference."""

    def __init__(self, row: Array, dtype: DTypeLike = np.float64) -> None:
        self.row = row.astype(dtype)
        # NumPy's inner loop runs along a row, so short rows are handled several at a time.
        self._fold = _power_of_two(_LONG_LOOP // len(row))
        self._long_row = self.row[None].repeat(self._fold, axis=0).ravel()

    def subtract(self, tile: Array, buffer: Buffer) -> Array:
        """Return tile - row in the buffer, in the tile's own order of rows and columns."""
        by_column = len(tile) > 1 and abs(tile.strides[0]) < abs(tile.strides[1])
        out = buffer.take(tile.shape, self.row.dtype, by_column)
        if tile.dtype.kind in "iu" and tile.itemsize == 8 and np.abs(self.row).max() >= 2.0**52:
            low = tile & 2047  # float64 holds each of the two halves exactly
            np.subtract(tile - low, self.row, out=out)
            out += low
            return out
        if tile.dtype == np.float16:  # NumPy converts these in software, at a third of the speed
            flip = np.transpose if by_column else np.asarray
            _halves(out.dtype).take(flip(tile).view(np.uint16), out=flip(out), mode="wrap")
            tile = out
        elif tile.dtype != out.dtype and np.can_cast(tile.dtype, out.dtype):
            np.copyto(out, tile)  # faster than casting within the subtraction
            tile = out
        if tile.flags.c_contiguous and not by_column and len(tile) % self._fold == 0:
            long = (-1, len(self._long_row))
            np.subtract(tile.reshape(long), self._long_row, out=out.reshape(long))
        else:
            np.subtract(tile, self.row, out=out)
        return out


@cache
def _halves(dtype: np.dtype) -> Array:
    """Return the value of every float16, indexed by its bits."""
    with np.errstate(invalid="ignore"):
        return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(dtype)


def middle_values(tile: Array) -> Array:
    """Return the median of a few of each column's values, or 0 where those are all gaps."""
    sample = np.sort(tile[:: max(len(tile) // _SHIFT_SAMPLE_ROWS, 1)], axis=0)  # gaps come last
    middle = np.count_nonzero(sample == sample, axis=0) // 2
    row = sample[middle, np.arange(len(middle))].astype(np.float64)
    return np.where(np.isnan(row), 0.0, row)


def near_mean(tile: Array, weights: Array | None, buffer: Buffer) -> Array:
    """Return a shift for these rows. It is exactly the value of a constant column."""
    row = middle_values(tile)
    if weights is None:
        return row
    # One heavy row can carry the mean far from the typical row.
    return np.asarray(row + weights @ Shift(row).subtract(tile, buffer) / weights.sum())
