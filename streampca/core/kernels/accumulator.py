"""Blocks in, one Scatter out. Each stretch of rows goes to the cheapest kernel that takes it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module
from math import inf
from typing import Any

import numpy as np

from streampca.core.compiled.workspace import STRIP_ROWS
from streampca.core.kernels.compiled import CompiledKernel
from streampca.core.kernels.precision import FastProducts
from streampca.core.kernels.protocol import Kernel, RowKind, Rows, SumsWanted
from streampca.core.kernels.registry import registered_kernels
from streampca.core.stats.scatter import Scatter
from streampca.core.tiles import Array, Buffer, RowsInFile, is_sparse

# A kernel's running sums, the scatter so far, and the result of merging the two.
_SCATTERS_HELD = 3
# A diagonal scatter is about ten vectors of float64.
_DIAGONAL_BYTES_PER_COLUMN = 80


def scatter_bytes(width: int, missing: str, diagonal: bool = False) -> int:
    """Return the most memory that one Scatter takes."""
    if diagonal:
        return _DIAGONAL_BYTES_PER_COLUMN * width
    matrices = 3 if missing == "mean" else 1  # the products, and two of sums over the gaps
    return 8 * width * width * matrices


def working_bytes(wanted: SumsWanted, rows: int | None) -> int:
    """Return the peak memory of one accumulator, its result included."""
    scratch = max(kernel.memory(wanted, rows) for kernel in registered_kernels())
    return scratch + _SCATTERS_HELD * scatter_bytes(wanted.width, wanted.missing, wanted.diagonal)


def row_cost(wanted: SumsWanted, kind: RowKind) -> float:
    """Return the cost of adding one row with the cheapest kernel."""
    return min(kernel.cost(wanted, kind) for kernel in registered_kernels())


class Accumulator:
    """Sums the blocks of one task. `kernels` defaults to those registered in this process."""

    def __init__(
        self,
        width: int,
        missing: str = "error",
        *,
        diagonal: bool = False,
        fast: FastProducts | None = None,
        may_be_empty: bool = True,
        compiled: bool = False,
        kernels: Sequence[type[Kernel]] | None = None,
    ) -> None:
        self._wanted = SumsWanted(
            width=width,
            missing=missing,
            diagonal=diagonal,
            fast=fast,
            may_be_empty=may_be_empty,
            compiled=compiled,
        )
        if compiled:  # now, while the first block may still be on its way from a store
            import_module("streampca.core.compiled.sums")
        self._kernel_types = kernels or registered_kernels()
        self._kernels: dict[tuple[type[Kernel], np.dtype, bool], Kernel] = {}
        self._for_dense: dict[np.dtype, list[type[Kernel]]] = {}
        self._total: Scatter | None = None

    def add(
        self, values: Any, weights: Array | None = None, place: Callable[[int], str] = str
    ) -> None:
        """Add a dense or CSR block. `place` words a row's position, for errors found later."""
        positions = None
        if weights is not None and not weights.all():
            positions = np.flatnonzero(weights)
            values, weights = values[positions], weights[positions]
        if not values.shape[0]:
            return
        rows = Rows(values=values, weights=weights, positions=positions, place=place)
        kernel_types = self._cheapest_first(values)
        start = 0
        while start < len(rows):
            start += self._add_some(kernel_types, rows, start)

    @property
    def reads_files(self) -> bool:
        """Whether it is worth offering rows to `add_from_file`."""
        return self._wanted.compiled

    def add_from_file(self, rows: RowsInFile, block_rows: int, buffer: Buffer) -> int:
        """Add the first rows, if the kernel can read them itself, and return how many.

        The sums get the very bits that `add` would give them from blocks of `block_rows`.
        """
        cheapest = self._for_dense.get(rows.dtype)
        kernel = self._kernels.get((cheapest[0], rows.dtype, False)) if cheapest else None
        if not isinstance(kernel, CompiledKernel):
            return 0
        if block_rows % STRIP_ROWS:  # `add` would begin a strip with each block
            return 0
        taken = kernel.add_from_file(rows, buffer)
        if kernel.full:
            self._merge(kernel.drain())
        return taken

    def result(self) -> Scatter:
        """Return the scatter of all the rows. Each kernel's memory is freed as it is drained."""
        for key in list(self._kernels):
            self._merge(self._kernels.pop(key).drain())
        if self._total is None:
            nothing = Scatter.nothing(self._wanted.width, self._wanted.diagonal)
            return replace(nothing, missing=self._wanted.missing)
        return self._total

    def _cheapest_first(self, values: Any) -> list[type[Kernel]]:
        """Return the kernels that may take the block. Dense blocks of a dtype are all alike."""
        if is_sparse(values):
            return self._by_cost(_kind_of_sparse(values))
        if values.dtype not in self._for_dense:
            self._for_dense[values.dtype] = self._by_cost(RowKind(dtype=values.dtype))
        return self._for_dense[values.dtype]

    def _by_cost(self, kind: RowKind) -> list[type[Kernel]]:
        costs = {kernel: kernel.cost(self._wanted, kind) for kernel in self._kernel_types}
        return sorted((kernel for kernel in costs if costs[kernel] < inf), key=costs.__getitem__)

    def _add_some(self, kernel_types: Sequence[type[Kernel]], rows: Rows, start: int) -> int:
        """Offer the rows from `start` on to each kernel in turn. Return how many were taken."""
        dtype, weighted = rows.values.dtype, rows.weights is not None
        for kernel_type in kernel_types:
            key = (kernel_type, dtype, weighted)
            if key not in self._kernels:
                self._kernels[key] = kernel_type(self._wanted, dtype=dtype, weighted=weighted)
            kernel = self._kernels[key]
            taken = kernel.add(rows, start)
            if kernel.full:
                self._merge(kernel.drain())
                taken = taken or self._add_some(kernel_types, rows, start)
            if taken:
                return taken
        raise AssertionError("the general kernel takes any rows")

    def _merge(self, part: Scatter | None) -> None:
        if part is not None:
            part = replace(part, missing=self._wanted.missing)
            self._total = part if self._total is None else self._total + part


def _kind_of_sparse(values: Any) -> RowKind:
    entries = np.diff(values.indptr).astype(np.float64)
    return RowKind(
        dtype=values.dtype,
        entries=float(entries.mean()),
        squared_entries=float(entries @ entries) / len(entries),
    )
