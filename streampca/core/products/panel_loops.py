"""Compiled loops that multiply sparse rows by a few columns, cached on disk and free of the GIL.

The entries are cut into tiles of rows, and each tile into panels of columns. A *segment* is what
one row has in one panel. Segments are stored by tile, then panel, then row, and `ends` says where
each stops. So the rows of the other matrix that a panel needs stay in cache while it is used.

That matrix comes as (groups, features, lanes): each feature has one vector in each group.
The loops check nothing: indices must be in range, sorted and unique.
"""

import numpy as np
from numba import njit, uint64

from streampca.core.products.lanes import add, load, multiply_add, store, zeros_like_row
from streampca.core.tiles import Array

_compiled = njit(cache=True, nogil=True)
# The scores of this many rows take 64 kB, and their entries mostly stay in the last-level cache.
TILE_ROWS = 1024


@_compiled
def pack(
    rows: tuple[Array, Array, Array], panel_width: int, packed: tuple[Array, Array, Array]
) -> None:
    """Copy CSR (starts, columns, values) to (ends, columns within their panels, values)."""
    starts, columns, values = rows
    ends, packed_columns, packed_values = packed
    length = len(starts) - 1
    panels = (len(ends) - 1) // max(length, 1)
    ends[0] = 0
    cuts = np.empty((TILE_ROWS, panels + 1), np.uint64)
    for top in range(0, length, TILE_ROWS):
        height = min(TILE_ROWS, length - top)
        for row in range(height):
            cuts[row, 0], cuts[row, panels] = starts[top + row], starts[top + row + 1]
            for panel in range(1, panels):
                cuts[row, panel] = _first_from(
                    columns, cuts[row, panel - 1], cuts[row, panels], panel * panel_width
                )
        segment = top * panels
        for panel in range(panels):
            for row in range(height):
                source, target = cuts[row, panel], uint64(ends[segment])
                count = cuts[row, panel + 1] - source
                for step in range(count):
                    packed_columns[target + step] = columns[source + step] - panel * panel_width
                for step in range(count):
                    packed_values[target + step] = values[source + step]
                segment += 1
                ends[segment] = target + count


@_compiled
def _first_from(columns: Array, start: int, stop: int, column: int) -> int:
    """Return the first of these entries whose column is at least `column`, else `stop`."""
    entry = start
    stride = uint64(16)  # a cache line of columns
    while entry + stride <= stop and columns[entry + stride - uint64(1)] < column:
        entry += stride
    before = uint64(0)
    for other in range(entry, min(entry + stride, stop)):
        before += uint64(columns[other] < column)
    return entry + before  # type: ignore[no-any-return]


@_compiled
def unpack(
    packed: tuple[Array, Array, Array], panel_width: int, rows: tuple[Array, Array, Array]
) -> None:
    """Undo `pack`."""
    ends, packed_columns, packed_values = packed
    starts, columns, values = rows
    length = len(starts) - 1
    panels = (len(ends) - 1) // max(length, 1)
    starts[0] = 0
    for row in range(length):
        top = row - row % TILE_ROWS
        target = uint64(starts[row])
        for panel in range(panels):
            segment = top * panels + panel * min(TILE_ROWS, length - top) + row - top
            source = uint64(ends[segment])
            count = uint64(ends[segment + 1]) - source
            for step in range(count):
                columns[target + step] = packed_columns[source + step] + panel * panel_width
            for step in range(count):
                values[target + step] = packed_values[source + step]
            target += count
        starts[row + 1] = target


@_compiled
def multiply(
    packed: tuple[Array, Array, Array], panel_width: int, matrix: Array, scores: Array
) -> None:
    """Add X @ matrix to `scores`, which is (groups, rows, lanes)."""
    for top in range(0, scores.shape[1], TILE_ROWS):
        for group in range(len(matrix)):
            tile_scores = scores[group, top : top + TILE_ROWS]
            _gather(packed, panel_width, top, matrix[group], tile_scores)


@_compiled
def multiply_twice(
    packed: tuple[Array, Array, Array],
    panel_width: int,
    weights: Array,
    operand: tuple[Array, Array],
    result: tuple[Array, Array],
) -> None:
    """With S = weights * (X @ matrix + offset), add Xᵀ @ S to `total` and its rows to `sums`.

    `operand` is (matrix, offset), and `result` is (total, sums).
    """
    matrix, offset = operand
    total, sums = result
    scratch = np.empty((TILE_ROWS, matrix.shape[2]), matrix.dtype)
    zero = zeros_like_row(scratch)
    for top in range(0, len(weights), TILE_ROWS):
        scores = scratch[: min(TILE_ROWS, len(weights) - top)]
        for group in range(len(matrix)):
            for row in range(len(scores)):
                store(scores, row, load(offset, group))
            _gather(packed, panel_width, top, matrix[group], scores)
            tile_sum = zero
            for row in range(len(scores)):
                if weights[top + row]:  # a row of no weight may hold anything, and overflow
                    weighted = multiply_add(weights[top + row], load(scores, row), zero)
                    store(scores, row, weighted)
                    tile_sum = add(tile_sum, weighted)
            store(sums, group, add(load(sums, group), tile_sum))
            _scatter(packed, panel_width, top, (scores, weights[top:]), total[group])


@_compiled
def _gather(
    packed: tuple[Array, Array, Array], panel_width: int, top: int, matrix: Array, scores: Array
) -> None:
    """Add to `scores` the tile that begins at row `top`, times one group of the matrix."""
    ends, columns, values = packed
    one, two, three, four = uint64(1), uint64(2), uint64(3), uint64(4)
    segment = top * -(-len(matrix) // panel_width)
    for left in range(0, len(matrix), panel_width):
        panel = matrix[left:]
        for row in range(len(scores)):
            entry, stop = uint64(ends[segment]), uint64(ends[segment + 1])
            segment += 1
            # Four sums, so that a multiplication need not wait for the one before it.
            a = load(scores, row)
            b = c = d = zeros_like_row(scores)
            while entry + four <= stop:
                a = multiply_add(values[entry], load(panel, columns[entry]), a)
                b = multiply_add(values[entry + one], load(panel, columns[entry + one]), b)
                c = multiply_add(values[entry + two], load(panel, columns[entry + two]), c)
                d = multiply_add(values[entry + three], load(panel, columns[entry + three]), d)
                entry += four
            while entry < stop:
                a = multiply_add(values[entry], load(panel, columns[entry]), a)
                entry += one
            store(scores, row, add(add(a, b), add(c, d)))


@_compiled
def _scatter(
    packed: tuple[Array, Array, Array],
    panel_width: int,
    top: int,
    rows: tuple[Array, Array],
    total: Array,
) -> None:
    """Add to one group of `total` the transposed tile that begins at `top`, times the scores.

    `rows` is (scores, weights). The rows of no weight are left out.
    """
    ends, columns, values = packed
    scores, weights = rows
    segment = top * -(-len(total) // panel_width)
    for left in range(0, len(total), panel_width):
        panel = total[left:]
        for row in range(len(scores)):
            score = load(scores, row)
            stop = ends[segment + 1] if weights[row] else ends[segment]
            for entry in range(uint64(ends[segment]), uint64(stop)):
                column = columns[entry]
                store(panel, column, multiply_add(values[entry], score, load(panel, column)))
            segment += 1
