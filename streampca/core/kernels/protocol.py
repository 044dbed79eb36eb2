"""What a kernel is: something that adds rows to running sums, and knows what that takes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from streampca.core.kernels.precision import FastProducts
from streampca.core.stats.scatter import Scatter
from streampca.core.tiles import Array, cached_rows, densify, product_rows

# Costs are counted in the floating-point operations that BLAS does in the same time.
# This is the cost of casting, shifting and summing one dense cell.
CELL_COST = 50


@dataclass(frozen=True, kw_only=True)
class SumsWanted:
    """Which sums a pass is to find."""

    width: int
    missing: str = "error"
    diagonal: bool = False  # only each column's squares, and no products between columns
    fast: FastProducts | None = None
    may_be_empty: bool = True  # whether missing="error" allows a column without any value
    compiled: bool = False  # whether the job is large enough to repay compiling its loops

    @property
    def tile_rows(self) -> int:
        """The rows in a dense tile."""
        return cached_rows(self.width) if self.diagonal else product_rows(self.width)

    def tile_bytes(self, rows: int | None) -> int:
        """Return the size of a float64 tile, for an input with this many rows."""
        return 8 * self.width * min(self.tile_rows, rows or self.tile_rows)


@dataclass(frozen=True, kw_only=True)
class RowKind:
    """What the cost of a row depends on."""

    dtype: np.dtype
    # Of sparse rows, the mean number of entries and the mean of its square. None for dense rows.
    entries: float | None = None
    squared_entries: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Rows:
    """The rows of a block that count: dense or canonical CSR, and all of positive weight."""

    values: Any
    weights: Array | None
    positions: Array | None  # of each row in its block, if some were left out
    place: Callable[[int], str]  # words a position in the block, for errors

    def __len__(self) -> int:
        return int(self.values.shape[0])

    def tile(self, start: int, length: int) -> tuple[Array, Array | None]:
        """Return up to `length` rows as a dense array, and their weights."""
        chosen = slice(start, start + length)
        return densify(self.values[chosen]), None if self.weights is None else self.weights[chosen]


class Kernel(Protocol):
    """Adds up rows of one dtype. Each task makes its own, so it needs no locks."""

    def __init__(self, wanted: SumsWanted, *, dtype: np.dtype, weighted: bool) -> None: ...

    @staticmethod
    def cost(wanted: SumsWanted, kind: RowKind) -> float:
        """Return the cost of one row, or infinity for rows that this kernel never takes."""

    @staticmethod
    def memory(wanted: SumsWanted, rows: int | None) -> int:
        """Return its scratch memory in bytes, beside the sums, for an input of this many rows."""

    @property
    def full(self) -> bool:
        """Whether it must be drained before more rows are added."""

    def add(self, rows: Rows, start: int) -> int:
        """Add some rows from `start` on, and return how many.

        Returning 0, with nothing added, passes them to the kernel that is next in cost. That is
        the way to deal with gaps and with values out of range. If the kernel is then `full`,
        it is drained and asked again.
        """

    def drain(self) -> Scatter | None:
        """Return the scatter of the rows added since the last call, or None if there were none."""
