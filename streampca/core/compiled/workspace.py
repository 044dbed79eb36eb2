"""The arrays that the compiled loops work in, and how columns are laid out in them.

Rows are taken a *strip* at a time. A strip is shifted and packed into *panels*, each one vector
wide, and the panels are multiplied. A column's place among the panels is its *slot*. The last
panel overlaps the one before it, so that no load reaches past the end of a row.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

import numpy as np

from streampca.core.tiles import Array

# 256 products of bytes stay below 2²⁴, where float32 is exact. A strip also fits in the cache.
STRIP_ROWS = 256
# Products are added up this many at a time, and then those sums are. Rounding errors are then a
# tenth of those of one long sum.
SHORT_SUM = 16
# Rounding grows along a running float64 sum, so the products go to a total after so many strips.
STRIPS_IN_PRODUCTS = 256
# Rows whose gaps are marked in one 64-bit word.
WORD_ROWS = 64
# Rows of bytes that share a 32-bit lane, where they are multiplied as integers.
LANE_ROWS = 4
_ALIGNMENT, _MOST_LANES = 64, 16

# Why the loop over strips has stopped.
DONE, UNUSABLE, FAR_FROM_SHIFT, NO_LONGER_EMPTY = range(4)


@dataclass(frozen=True, kw_only=True)
class Variant:
    """All that a compiled loop depends on. The width is not part of it."""

    stored: np.dtype
    multiplied: np.dtype
    fills_gaps: bool
    vector_bytes: int

    @property
    def lanes(self) -> int:
        """The columns in a panel."""
        return self.vector_bytes // self.multiplied.itemsize

    @property
    def exact(self) -> bool:
        """Whether these are bytes in float32 or int32, whose products do not round."""
        return self.stored.itemsize == 1 and self.multiplied.itemsize == 4

    @property
    def in_integers(self) -> bool:
        """Whether these are bytes that the processor multiplies as they are."""
        return self.multiplied.kind == "i"

    @property
    def dithered(self) -> bool:
        """Whether float32 products round, so that each strip gets a scale of its own."""
        return self.multiplied == np.float32 and not self.exact


def fields(variant: Variant, *, slots: int, empty: int) -> dict[str, tuple[np.dtype, int]]:
    """Return the type and the length of each array of a workspace."""
    whole, real = np.dtype(np.int64), np.dtype(np.float64)
    gap_slots = slots if variant.fills_gaps else 0
    return {
        # Set once.
        "sizes": (whole, 3),  # the slots, the live columns and the empty columns
        "columns": (whole, slots),  # of the input, in each slot
        "adjacent": (whole, slots // variant.lanes),  # whether a panel's columns are neighbours
        "slot_of": (whole, slots),  # each live column
        "empty_columns": (whole, empty),
        "move_products": (whole, 1),  # the address of that function
        # Of the strip at hand.
        "factor": (real, 1),  # which undoes its scale in the products
        "weights": (real, STRIP_ROWS),
        "roots": (real, STRIP_ROWS),
        "packed": (variant.multiplied, slots * STRIP_ROWS),
        "strip_sums": (real, slots),
        "strip_squares": (real, slots),
        "strip_seen": (real, slots),  # the weight of the values that are not gaps
        "gap_words": (whole, gap_slots * STRIP_ROWS // WORD_ROWS),
        "gap_rows": (whole, STRIP_ROWS),
        # Since the shift last moved.
        "shift": (real, slots),
        "weight": (real, 1),
        "sums": (real, slots),
        "seen": (real, slots),
        # Since the products were last added to a total. Only the upper triangle is complete.
        "products": (real, slots * slots),
        "strips_in_products": (whole, 1),
        "total": (whole, 1),  # its address
        # Since the last scatter was made.
        "squares": (real, slots),
        "squared_squares": (real, slots),  # the sum over strips of their squares, squared
        "gap_cells": (whole, gap_slots),
        "gap_cross": (real, gap_slots * gap_slots),  # UᵀWZ, where U marks the gaps of Z
        "gap_pairs": (real, gap_slots * gap_slots),  # UᵀWU
        # Since the start.
        "all_squares": (real, slots),
        "strips": (real, 1),
        "stopped": (whole, 1),
    }


class Workspace:
    """Those arrays by name, and the table of their addresses that a compiled loop is given."""

    def __init__(self, variant: Variant, empty: Array) -> None:
        self.live = np.flatnonzero(~empty)
        width, lanes = len(self.live), variant.lanes
        self.slots = -(-width // lanes) * lanes
        self._places, starts, size = _places(variant, self.slots, len(empty) - width)
        memory = np.zeros(size + _ALIGNMENT, np.uint8)
        address = memory.ctypes.data
        self._memory = memory[-address % _ALIGNMENT :]
        self._table = starts + (address + -address % _ALIGNMENT)
        self.address: int = self._table.ctypes.data

        self.live_in_slot = np.arange(self.slots)
        self.live_in_slot[-lanes:] = np.maximum(np.arange(width - lanes, width), 0)
        self.slot_of = self["slot_of"][:width]
        self.slot_of[:] = np.arange(width)
        self.slot_of[self.slots - lanes :] += self.slots - width
        self["sizes"][:] = self.slots, width, len(empty) - width
        self["columns"][:] = self.live[self.live_in_slot]
        self["empty_columns"][:] = np.flatnonzero(empty)
        if width >= lanes:
            panels = self["columns"].reshape(-1, lanes)
            self["adjacent"][:] = panels[:, -1] - panels[:, 0] == lanes - 1

    def __getitem__(self, name: str) -> Array:
        dtype, length, start = self._places[name]
        return np.ndarray(length, dtype, self._memory, start)

    def take(self, name: str) -> Array:
        """Return a vector or a matrix for the live columns, and set it to zero here."""
        array = self[name]
        if name in ("gap_cross", "gap_pairs"):
            taken = array.reshape(self.slots, -1)[self.slot_of].take(self.slot_of, axis=1)
        else:
            taken = array[self.slot_of]
        array[:] = 0
        return taken


def workspace_bytes(width: int, *, fills_gaps: bool) -> int:
    """Return the most that a workspace takes, in any precision and on any processor."""
    real = np.dtype(np.float64)
    largest = Variant(stored=real, multiplied=real, fills_gaps=fills_gaps, vector_bytes=64)
    return _places(largest, width + -width % _MOST_LANES, width)[2]


@lru_cache(8)
def _places(
    variant: Variant, slots: int, empty: int
) -> tuple[dict[str, tuple[np.dtype, int, int]], Array, int]:
    """Return each array's type, length and first byte; those first bytes; and the total size."""
    arrays = fields(variant, slots=slots, empty=empty)
    sizes = [dtype.itemsize * length for dtype, length in arrays.values()]
    *starts, size = accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0)
    places = {name: (*arrays[name], start) for name, start in zip(arrays, starts, strict=True)}
    return places, np.array(starts, np.int64), size
