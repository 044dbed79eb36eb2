"""A few rows times a tile, by a compiled loop that reads the tile where it lies.

BLAS first copies the tile into a layout of its own, which takes as long as the product when the
other side is thin. This loop also converts the values as it loads them.
"""

import threading
from collections.abc import Callable
from functools import cache

import numpy as np

from streampca.core.compiled.code import Code, Memory, Value, Variable
from streampca.core.compiled.machine import vector_bytes
from streampca.core.tiles import LINE_BYTES, Array

# The thin matrix is taken this many rows at a time.
_GROUP = 4
# Of the tile, this many rows are read side by side, which is as many as can be fetched ahead.
_STREAMS = 16
_compiling = threading.Lock()


def can_multiply(tile: Array) -> bool:
    """Say whether this processor, and the tile's type and layout, suit the loop."""
    has_lines = tile.itemsize in tile.strides and tile.flags.aligned
    return bool(vector_bytes() and has_lines and tile.dtype.isnative and tile.itemsize <= 8)


def multiply(thin: Array, tile: Array, *, nan_as_zero: bool = False) -> Array:
    """Return `thin @ tile` in the type of `thin`."""
    count, (length, width) = len(thin), tile.shape
    if count % _GROUP:
        thin = np.pad(thin, ((0, -count % _GROUP), (0, 0)))
    thin, out = np.ascontiguousarray(thin), np.zeros((len(thin), width), thin.dtype)
    by_column = tile.strides[1] != tile.itemsize
    with _compiling:
        loop = _loop(tile.dtype, thin.dtype, by_column=by_column, nan_as_zero=nan_as_zero)
    stride = tile.strides[1 if by_column else 0] // tile.itemsize
    loop(thin.ctypes.data, tile.ctypes.data, out.ctypes.data, len(thin), length, width, stride)
    return out[:count]


@cache
def _loop(
    stored: np.dtype, dtype: np.dtype, *, by_column: bool, nan_as_zero: bool
) -> Callable[..., int]:
    writer = _Writer(stored, dtype, nan_as_zero)
    if by_column:
        writer.write_for_columns()
    else:
        writer.write_for_rows()
    writer.code.finish(0)
    return writer.code.compile()


class _Writer:
    """Writes the loop for one type of tile and one type of product."""

    def __init__(self, stored: np.dtype, dtype: np.dtype, nan_as_zero: bool) -> None:
        self._nan_as_zero = nan_as_zero
        self.code = code = Code(arguments=7)
        thin, tile, out, self._count, self._length, self._width, self._stride = code.arguments
        self._thin, self._out = code.memory(thin, dtype), code.memory(out, dtype)
        self._tile, self._dtype = code.memory(tile, stored), dtype
        self._lanes = vector_bytes() // dtype.itemsize
        # A group's sums for this many vectors of the tile fill three quarters of the registers.
        self._vectors = 6 if vector_bytes() == 64 else 3

    def write_for_rows(self) -> None:
        """Where the tile's rows are contiguous, add multiples of them to the rows of the result."""
        code, lanes = self.code, self._lanes
        with code.loop(0, self._length, _STREAMS) as top:
            rows = (top, code.math("smin", top + _STREAMS, self._length))
            start = code.index(0)
            for vectors, each in ((self._vectors, lanes), (1, lanes), (1, 1)):
                stop = self._width // (vectors * each) * (vectors * each)
                with code.loop(start, stop, vectors * each) as left:
                    self._add_multiples(rows, left, vectors=vectors, lanes=each)
                start = stop

    def write_for_columns(self) -> None:
        """Where its columns are contiguous, take their dot products with the thin rows."""
        code, start = self.code, self.code.index(0)
        for columns in (self._vectors, 1):
            stop = self._width // columns * columns
            with code.loop(start, stop, columns) as left:
                self._put_dot_products(left, columns)
            start = stop

    def _add_multiples(
        self, rows: tuple[Value, Value], left: Value, *, vectors: int, lanes: int
    ) -> None:
        code, starts = self.code, range(0, vectors * lanes, lanes)
        with code.loop(0, self._count, _GROUP) as group:
            targets = [self._out + (group + down) * self._width + left for down in range(_GROUP)]
            factors = [self._thin + (group + down) * self._length for down in range(_GROUP)]
            sums = [[Variable(target[start, lanes]) for start in starts] for target in targets]
            with code.loop(*rows) as row:
                line = self._tile + row * self._stride + left
                if vectors > 1:  # the processor cannot guess where the next rows are
                    below = line + self._stride * _STREAMS
                    for start in range(0, vectors * lanes, LINE_BYTES // line.dtype.itemsize):
                        (below + start).prefetch()
                values = [self._load(line, start, lanes) for start in starts]
                for thin_row, totals in zip(factors, sums, strict=True):
                    factor = values[0].like(thin_row[row])
                    for value, total in zip(values, totals, strict=True):
                        total.value = code.math("fma", value, factor, total.value)
            for target, totals in zip(targets, sums, strict=True):
                for start, total in zip(starts, totals, strict=True):
                    target[start, lanes] = total.value

    def _put_dot_products(self, left: Value, columns: int) -> None:
        code, lanes = self.code, self._lanes
        whole, zero = self._length // lanes * lanes, code.constant(0, self._dtype, lanes)
        lines = [self._tile + (left + across) * self._stride for across in range(columns)]
        with code.loop(0, self._count, _GROUP) as group:
            factors = [self._thin + (group + down) * self._length for down in range(_GROUP)]
            sums = [[Variable(zero) for _ in lines] for _ in factors]
            with code.loop(0, whole, lanes) as position:
                values = [self._load(line, position, lanes) for line in lines]
                for thin_row, totals in zip(factors, sums, strict=True):
                    factor = thin_row[position, lanes]
                    for value, total in zip(values, totals, strict=True):
                        total.value = code.math("fma", value, factor, total.value)
            for down, totals in enumerate(sums):
                target = self._out + (group + down) * self._width + left
                for across, total in enumerate(totals):
                    target[across] = self._sum_of_lanes(total.value)
        # The positions that do not fill a vector.
        with code.loop(whole, self._length) as position, code.loop(0, columns) as column:
            value = self._load(self._tile + (left + column) * self._stride, position, 1)
            with code.loop(0, self._count) as row:
                factor = self._thin[row * self._length + position]
                self._out[row * self._width + left + column] += value * factor

    def _load(self, line: Memory, position: Value | int, lanes: int) -> Value:
        value = line[position, lanes]
        if self._nan_as_zero and value.dtype.kind == "f":
            value = value.equals(value).choose(value, 0)
        return value if value.dtype == self._dtype else value.astype(self._dtype)

    def _sum_of_lanes(self, vector: Value) -> Value:
        name = f"llvm.vector.reduce.fadd.v{vector.lanes}f{8 * self._dtype.itemsize}"
        start = self.code.constant(-0.0, self._dtype).raw
        total = self.code.call_intrinsic(name, start.type, [start, vector.raw])
        total.fastmath.add("reassoc")  # so that halves are added, and not one lane after another
        return Value(self.code, total, self._dtype)
