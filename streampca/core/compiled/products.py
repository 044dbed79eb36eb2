"""The products of a packed strip: between its columns, and between them and its gaps."""

import numpy as np

from streampca.core.compiled.code import Code, Memory, Value, Variable
from streampca.core.compiled.workspace import (
    LANE_ROWS,
    SHORT_SUM,
    STRIP_ROWS,
    WORD_ROWS,
    Variant,
)

Arrays = dict[str, Memory]
_LINE_DOUBLES = 8  # float64 in a cache line
_BLOCK_VECTORS = 3  # in each row of the block of products that is held in registers
_SIGN_BITS = -0x7F7F7F80  # of the four bytes of an int32


class Multiply:
    """Writes the loop that adds a strip's products to the upper triangle of `products`."""

    def __init__(self, code: Code, variant: Variant, work: Arrays) -> None:
        self._code, self._variant, self._work, self._lanes = code, variant, work, variant.lanes
        self._slots = work["sizes"][0]
        # A block of products is this high, and fills three quarters of the registers.
        self._height = variant.vector_bytes // 8
        self._block = code.scratch(variant.multiplied, self._height * _BLOCK_VECTORS * self._lanes)
        self._zero = code.constant(0, variant.multiplied, self._lanes)

    def write(self, *, rows: Value, share: Value, shares: Value) -> None:
        """Write it. Threads can each take one of several shares of the columns."""
        code, lanes, across = self._code, self._lanes, _BLOCK_VECTORS * self._lanes
        # A few panels stay in the nearest cache, while those before them pass by.
        with code.loop(share * across, self._slots, shares * across) as first:
            stop = code.math("smin", first + across, self._slots)
            with code.loop(0, stop, self._height) as top:
                left = code.math("smax", first, top // lanes * lanes)
                target = self._work["products"] + top * self._slots + left
                with code.loop(0, self._height) as down:
                    for line in range(0, across, _LINE_DOUBLES):
                        (target + down * self._slots + line).prefetch()
                for vectors in range(1, _BLOCK_VECTORS + 1):
                    with code.when((stop - left).equals(vectors * lanes)):
                        self._multiply_block(top=top, left=left, vectors=vectors, rows=rows)
                self._add_block(target, top=top, columns=stop - left)

    def _multiply_block(self, *, top: Value, left: Value, vectors: int, rows: Value) -> None:
        """Find the block of products that starts at these slots and is so many vectors wide."""
        code, lanes, packed = self._code, self._lanes, self._work["packed"]
        top_panel = top // lanes * lanes
        downward = packed + top_panel * STRIP_ROWS + (top - top_panel)
        cells = [(down, across) for down in range(self._height) for across in range(vectors)]
        places = {cell: ((cell[0] * _BLOCK_VECTORS + cell[1]) * lanes, lanes) for cell in cells}
        for place in places.values():
            self._block[place] = self._zero
        # Integers do not round, so they need no short sums.
        lines = (rows + LANE_ROWS - 1) // LANE_ROWS if self._variant.in_integers else rows
        length = lines * lanes if self._variant.in_integers else SHORT_SUM * lanes
        with code.loop(0, lines * lanes, length) as start:
            sums = {cell: Variable(self._zero) for cell in cells}
            with code.loop(start, start + length, lanes) as line:
                numbers, panels = downward + line, packed + left * STRIP_ROWS + line
                others = [panels[across * lanes * STRIP_ROWS, lanes] for across in range(vectors)]
                for down in range(self._height):
                    number = self._zero.like(numbers[down])
                    for across, other in enumerate(others):
                        self._multiply_add(sums[down, across], other, number)
            for cell, place in places.items():
                self._block[place] += sums[cell].value

    def _multiply_add(self, total: Variable, vector: Value, number: Value) -> None:
        if self._variant.in_integers:  # one side must be unsigned, so it gets 128 more
            total.value = self._code.add_byte_products(total.value, vector ^ _SIGN_BITS, number)
        else:
            total.value = self._code.math("fma", vector, number, total.value)

    def _add_block(self, target: Memory, *, top: Value, columns: Value) -> None:
        """Add the block to its place in the float64 products."""
        code, work, lanes = self._code, self._work, self._lanes
        factor = work["factor"][0]
        with code.loop(0, columns, lanes) as start:
            for down in range(self._height):
                found = (self._block + start)[down * _BLOCK_VECTORS * lanes, lanes]
                found = found.astype(np.float64)
                if self._variant.in_integers:  # takes away those 128
                    found -= work["strip_sums"][top + down] * 128
                place = self._slots * down + start, lanes
                target[place] = code.math("fma", found, factor, target[place])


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
                values = panel[row * lanes, lanes].astype(np.float64)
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
    work["strips_in_products"][0] = code.index(0)
