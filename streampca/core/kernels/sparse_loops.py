"""Compiled loops over CSR arrays, cached on disk and free of the GIL.

They check nothing: indices must be in range, sorted and unique. Indices are unsigned, which
spares Numba the test for negative ones.
"""

import numpy as np
from numba import njit

from streampca.core.tiles import Array

_compiled = njit(cache=True, nogil=True)
# Two squares of float64 with this side fit in the first-level cache.
_SQUARE = 32


@_compiled
def add_row_pairs(starts: Array, columns: Array, values: Array, upper: Array) -> None:
    """Add XᵀX to `upper`, on and above the diagonal.

    A row of the result is finished before the next is begun, so the scattered additions stay in
    the first-level cache.
    """
    width = len(upper)
    ends = np.zeros(width + 1, np.int64)
    for column in columns:
        ends[column + 1] += 1
    ends = np.cumsum(ends)
    # For each column, its entries and where their rows end.
    tails = np.empty((len(columns), 2), np.uint32)
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            slot = ends[columns[entry]]
            tails[slot, 0], tails[slot, 1] = entry, starts[row + 1]
            ends[columns[entry]] += 1
    sums = np.zeros(width)
    begin = 0
    for column in range(width):
        if ends[column] == begin:
            continue
        for slot in range(begin, ends[column]):
            value = np.float64(values[tails[slot, 0]])
            for entry in range(np.uint64(tails[slot, 0]), np.uint64(tails[slot, 1])):
                sums[columns[entry]] += value * values[entry]
        begin = ends[column]
        target, found = upper[column, column:], sums[column:]
        for index in range(len(found)):
            target[index] += found[index]
            found[index] = 0.0


@_compiled
def mirror(upper: Array) -> None:
    """Copy the upper triangle to the lower, in squares that stay in cache."""
    width = len(upper)
    for top in range(0, width, _SQUARE):
        for left in range(0, top + 1, _SQUARE):
            for row in range(top, min(top + _SQUARE, width)):
                for column in range(left, min(left + _SQUARE, row)):
                    upper[row, column] = upper[column, row]


@_compiled
def column_sums(starts: Array, columns: Array, values: Array, weights: Array, width: int) -> Array:
    """Return the count, weight, weighted sum and weighted squares of each column's entries."""
    sums = np.zeros((width, 4))
    for row in range(len(starts) - 1):
        weight = weights[row]
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            column, value = columns[entry], values[entry]
            sums[column, 0] += 1.0
            sums[column, 1] += weight
            sums[column, 2] += weight * value
            sums[column, 3] += weight * value * value
    return sums


@_compiled
def fill_dense(starts: Array, columns: Array, values: Array, slots: Array, dense: Array) -> None:
    """Copy each entry to the column of `dense` that is its slot, unless that is -1."""
    for row in range(len(dense)):
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            slot = slots[columns[entry]]
            if slot >= 0:
                dense[row, slot] = values[entry]


@_compiled
def with_columns(
    starts: Array, columns: Array, values: Array, chosen: Array, dense: Array
) -> tuple[Array, Array, Array]:
    """Return the entries in float64, with the rising `chosen` columns replaced by `dense`."""
    new_starts = np.zeros(len(starts), np.int64)
    new_columns = np.empty(len(columns) + dense.size, np.uint32)
    new_values = np.empty(len(new_columns))
    filled = np.uint64(0)
    one = np.uint64(1)
    for row in range(len(dense)):
        entry, stop = np.uint64(starts[row]), np.uint64(starts[row + 1])
        for slot in range(len(chosen) + 1):
            limit = chosen[slot] if slot < len(chosen) else 1 << 32
            while entry < stop and columns[entry] < limit:
                new_columns[filled], new_values[filled] = columns[entry], values[entry]
                filled, entry = filled + one, entry + one
            if entry < stop and columns[entry] == limit:
                entry += one
            if slot < len(chosen):
                new_columns[filled], new_values[filled] = limit, dense[row, slot]
                filled += one
        new_starts[row + 1] = filled
    return new_starts, new_columns[:filled], new_values[:filled]
