"""The products of a packed strip: between its columns, and between them and its gaps."""

import numpy as np

from streampca.core.compiled.code import Code, Memory, Value, Variable
from streampca.core.compiled.workspace import (
    BLOCK_VECTORS,
    SHORT_SUM,
    STRIP_ROWS,
    WORD_ROWS,
    Variant,
)

Arrays = dict[str, Memory]
_LINE_DOUBLES = 8  # float64 in a cache line


def add_products(code: Code, variant: Variant, work: Arrays, *, rows: Value, factor: Value) -> None:
    """Add `factor` times the strip's products to the upper triangle of `products`."""
    slots, lanes = work["sizes"][0], variant.lanes
    # With three vectors across, this many rows of products fill three quarters of the registers.
    height = variant.vector_bytes // 8
    # A few panels stay in the nearest cache, while those before them pass by.
    with code.loop(0, slots, BLOCK_VECTORS * lanes) as first:
        stop = code.math("smin", first + BLOCK_VECTORS * lanes, slots)
        with code.loop(0, stop, height) as top:
            left = code.math("smax", first, top // lanes * lanes)
            for vectors in range(1, BLOCK_VECTORS + 1):
                with code.when((stop - left).equals(vectors * lanes)):
                    cells = [(down, across) for down in range(height) for across in range(vectors)]
                    target = work["products"] + top * slots + left
                    with code.loop(0, height) as down:
                        for line in range(0, vectors * lanes, _LINE_DOUBLES):
                            (target + down * slots + line).prefetch()
                    _multiply_block(code, work, cells, corner=(top, left), rows=rows, lanes=lanes)
                    _add_block(code, work, target, (height, vectors), factor=factor, lanes=lanes)


def _multiply_block(
    code: Code,
    work: Arrays,
    cells: list[tuple[int, int]],
    *,
    corner: tuple[Value, Value],
    rows: Value,
    lanes: int,
) -> None:
    """Put a block of products in `short_sums`. Each cell is a row of it and a vector across."""
    packed, totals = work["packed"], work["short_sums"]
    top, left = corner
    top_panel = top // lanes * lanes
    downward, across_start = packed + top_panel * STRIP_ROWS + (top - top_panel), left * STRIP_ROWS
    height, vectors = cells[-1][0] + 1, cells[-1][1] + 1
    zero = code.constant(0, packed.dtype, lanes)
    for number in range(len(cells)):
        totals[number * lanes, lanes] = zero
    with code.loop(0, rows * lanes, SHORT_SUM * lanes) as start:
        sums = [Variable(zero) for _ in cells]
        with code.loop(start, start + SHORT_SUM * lanes, lanes) as row:
            numbers, panels = downward + row, packed + across_start + row
            others = [panels[across * lanes * STRIP_ROWS, lanes] for across in range(vectors)]
            for down in range(height):
                number_in_lanes = zero.like(numbers[down])
                for across, other in enumerate(others):
                    total = sums[down * vectors + across]
                    total.value = code.math("fma", other, number_in_lanes, total.value)
        for number, total in enumerate(sums):
            totals[number * lanes, lanes] += total.value


def _add_block(
    code: Code, work: Arrays, target: Memory, shape: tuple[int, int], *, factor: Value, lanes: int
) -> None:
    """Add the block in `short_sums` to its place in the float64 products."""
    (height, vectors), slots = shape, work["sizes"][0]
    with code.loop(0, height) as down:
        found, row = work["short_sums"] + down * (vectors * lanes), target + down * slots
        for start in range(0, vectors * lanes, lanes):
            vector = found[start, lanes].to_float(np.float64)
            row[start, lanes] = code.math("fma", vector, factor, row[start, lanes])


def add_gap_products(code: Code, variant: Variant, work: Arrays, *, factor: Value) -> None:
    """For each column, add up the rows in which it has a gap, and the gaps of those rows."""
    slots, lanes = work["sizes"][0], variant.lanes
    zero = code.constant(0, np.float64, lanes)
    with code.loop(0, slots) as slot:
        count = _list_gap_rows(code, work, slot)
        work["gap_cells"][slot] += count
        with code.when(count > 0), code.loop(0, slots, lanes) as first:
            cross, pairs = Variable(zero), Variable(zero)
            panel = work["packed"] + first * STRIP_ROWS
            with code.loop(0, count) as number:
                row = work["gap_rows"][number]
                values = panel[row * lanes, lanes].to_float(np.float64)
                cross.value = code.math("fma", values, work["roots"][row], cross.value)
                words = work["gap_words"][row // WORD_ROWS * slots + first, lanes]
                present = (words & (code.index(1) << (row & WORD_ROWS - 1))).equals(0)
                pairs.value = present.choose(pairs.value, pairs.value + work["weights"][row])
            place = slot * slots + first
            work["gap_cross"][place, lanes] += cross.value * factor
            work["gap_pairs"][place, lanes] += pairs.value


def _list_gap_rows(code: Code, work: Arrays, slot: Value) -> Value:
    """Put the rows in which a column has a gap in `gap_rows`, and return their number."""
    count = Variable(code.index(0))
    with code.loop(0, STRIP_ROWS // WORD_ROWS) as number:
        word = Variable(work["gap_words"][number * work["sizes"][0] + slot])
        stop = count.value + code.math("ctpop", word.value)
        with code.loop(count.value, stop) as place:
            below_lowest_bit = ~word.value & (word.value - 1)
            work["gap_rows"][place] = number * WORD_ROWS + code.math("ctpop", below_lowest_bit)
            word.value &= word.value - 1
        count.value = stop
    return count.value


def move_products(code: Code, work: Arrays, total: Memory) -> None:
    """Add `products` to both triangles of a matrix for the live columns, and clear them."""
    slots, width, slot_of = work["sizes"][0], work["sizes"][1], work["slot_of"]
    # Going through bands of rows keeps the writes to the lower triangle within cache lines.
    with code.loop(0, width, _LINE_DOUBLES) as top, code.loop(top, width) as column:
        stop = code.math("smin", top + _LINE_DOUBLES, column + 1)
        products = work["products"] + slot_of[column]
        with code.loop(top, stop) as row:
            value = total[row * width + column] + products[slot_of[row] * slots]
            total[row * width + column] = total[column * width + row] = value
    zero = code.constant(0, np.float64, 4)
    with code.loop(0, slots) as row, code.loop(row // 4 * 4, slots, 4) as column:
        work["products"][row * slots + column, 4] = zero
