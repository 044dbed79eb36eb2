"""Compressed sparse matrices, in memory or stored as data, indices and indptr.

Nothing reaches SciPy or our own loops before its structure is checked: neither looks at bounds.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from streampca.core.tiles import Array
from streampca.data.options import Reading
from streampca.data.schema import Features
from streampca.data.source import Block, Grain, Part, Source, Storage, check_real, row_place
from streampca.errors import InputError
from streampca.formats.arrays.stored import Axes
from streampca.fs.digests import content_digest
from streampca.fs.failures import reading

Arrays = Callable[[], AbstractContextManager[Mapping[str, Any]]]
_BLOCK_ENTRIES = 1 << 20
_BLOCK_ROWS = 1 << 15
# The block, its float64 and shifted copies, and the kernel's index of it.
_BYTES_PER_ENTRY = 56


def open_scipy(matrix: Any, how: Reading, name: str = "X") -> Source:
    how.refuse(name, "a sparse matrix", "sample_dims")
    Axes.of(matrix.shape, Reading(), name)
    check_real(matrix.dtype, name)
    rows = matrix if matrix.format == "csr" else canonical(matrix, name)
    arrays = {"data": rows.data, "indices": rows.indices, "indptr": rows.indptr}
    opener: Any = partial(nullcontext, arrays)
    stored = StoredSparse(name, rows.shape, opener, by_column=False)
    return stored.source(Storage.MEMORY, stamp=partial(content_digest, *arrays.values()))


def canonical(matrix: Any, name: str) -> Any:
    """Checked CSR with sorted, unique indices. The argument is left as it is."""
    if matrix.format in ("csr", "csc"):
        shape = matrix.shape if matrix.format == "csr" else matrix.shape[::-1]
        _check_starts(matrix.indptr, shape[0], len(matrix.indices), len(matrix.data), name)
        _check_indices(matrix.indices[: matrix.indptr[-1]], shape[1], name)
    elif matrix.format == "coo":
        for indices, size in zip(matrix.coords, matrix.shape, strict=True):
            _check_indices(indices, size, name)
        if matrix.dtype.kind in "iu" and matrix.dtype.itemsize < 8:  # repeats are about to be added
            matrix = sparse.coo_array((matrix.data.astype(np.int64), matrix.coords), matrix.shape)
    rows = matrix.tocsr()
    return _block(rows.data, rows.indices, rows.indptr, rows.shape[1])


def _block(data: Array, indices: Array, starts: Array, width: int) -> Any:
    if not data.dtype.isnative or data.dtype == np.float16:
        data = data.astype(np.promote_types(data.dtype, np.float32).newbyteorder("="))
    narrow = np.int32 if starts[-1] < 2**31 else np.int64
    structure = (indices.astype(narrow, copy=False), starts.astype(narrow, copy=False))
    block = sparse.csr_array((data, *structure), shape=(len(starts) - 1, width))
    if not block.has_canonical_format:
        wide = np.promote_types(data.dtype, np.int64) if data.dtype.kind != "b" else data.dtype
        block = sparse.csr_array((data.astype(wide), *map(np.array, structure)), block.shape)
        block.sum_duplicates()
    return block


def _check_starts(starts: Array, length: int, indices: int, values: int, name: str) -> None:
    falls = starts[1:] < starts[:-1]
    if (
        len(starts) != length + 1
        or falls.any()
        or starts[0] < 0
        or starts[-1] > min(indices, values)
    ):
        raise InputError(
            f"{name}: its indptr is corrupt: it must have one more entry than the matrix has rows "
            f"or columns, and rise from 0 to the {values:,} stored values. Write the matrix again."
        )


def _check_indices(indices: Array, size: int, name: str) -> None:
    if len(indices) and (indices.min() < 0 or indices.max() >= size):
        wrong = indices[(indices < 0) | (indices >= size)][0]
        raise InputError(
            f"{name}: its indices are corrupt: {wrong:,} is out of range for an axis of "
            f"{size:,}. Write the matrix again."
        )


@dataclass(frozen=True)
class StoredSparse:
    name: str
    shape: tuple[int, int]
    arrays: Arrays  # opens the three arrays
    by_column: bool

    def source(self, storage: Storage, **more: Any) -> Source:
        rows, width = self.shape
        with reading(self.name), self.arrays() as arrays:
            starts, dtype = arrays["indptr"], np.dtype(arrays["data"].dtype)
            major, stored = (width if self.by_column else rows), arrays["data"].shape[0]
            ends = np.array([starts[0], starts[starts.shape[0] - 1]])
            sound = starts.shape[0] == major + 1 and ends[0] == 0 and ends[1] == stored
            _check_starts(ends, int(sound) or -1, arrays["indices"].shape[0], stored, self.name)
        check_real(dtype, self.name)
        row_entries = max(stored / max(rows, 1), 1)
        row_bytes = int(row_entries * (dtype.itemsize + 4))

        def parts(grain: Grain) -> Iterator[Part]:
            entries = min(_BLOCK_ENTRIES, 2 * grain.room // _BYTES_PER_ENTRY)
            step = max(grain.part_bytes // row_bytes, int(entries / row_entries / 2), 1)
            memory = _BYTES_PER_ENTRY * min(entries, stored)
            if self.by_column:  # each part goes through the whole matrix, so make few
                step = max(int(grain.room / 16 / row_entries), 1)
                memory += int(48 * min(step, rows) * row_entries)
            for start in range(0, rows, step):
                stop = min(start + step, rows)
                read = partial(self._read, start, stop, entries)
                yield Part(read, (stop - start) * row_bytes, memory, stop - start)

        density = stored / max(rows * width, 1)
        return Source(
            self.name, Features(width), dtype, rows, rows * row_bytes, storage, parts,
            density=density, **more,
        )  # fmt: skip

    def _read(self, start: int, stop: int, entries: int) -> Iterator[Block]:
        with reading(self.name), self.arrays() as arrays:
            if self.by_column:
                band = self._gather(arrays, start, stop, entries)
                data, indices, starts = band.data, band.indices, band.indptr
            else:
                data, indices = arrays["data"], arrays["indices"]
                starts = np.asarray(arrays["indptr"][start : stop + 1], np.int64)
            _check_starts(starts, stop - start, indices.shape[0], data.shape[0], self.name)
            for first, last in _runs(starts, entries):
                span = slice(int(starts[first]), int(starts[last]))
                columns = np.asarray(indices[span])
                _check_indices(columns, self.shape[1], self.name)
                own = starts[first : last + 1] - span.start
                block = _block(np.asarray(data[span]), columns, own, self.shape[1])
                yield Block(block, row_place(self.name, start + first))

    def _gather(self, arrays: Mapping[str, Any], start: int, stop: int, entries: int) -> Any:
        """Some rows of a matrix that is stored by columns."""
        data, indices = arrays["data"], arrays["indices"]
        starts = np.asarray(arrays["indptr"][:], np.int64)
        _check_starts(starts, self.shape[1], indices.shape[0], data.shape[0], self.name)
        values, rows, counts = [], [], [np.zeros(1, np.int64)]
        for first, last in _runs(starts, entries):
            span = slice(int(starts[first]), int(starts[last]))
            found = np.asarray(indices[span])
            _check_indices(found, self.shape[0], self.name)
            inside = np.flatnonzero((found >= start) & (found < stop))
            values.append(np.asarray(data[span])[inside])
            rows.append(found[inside] - start)
            counts.append(np.diff(np.searchsorted(inside, starts[first : last + 1] - span.start)))
        joined = (np.concatenate(values), np.concatenate(rows), np.concatenate(counts).cumsum())
        return _block(*joined, stop - start).T.tocsr()


def _runs(starts: Array, entries: int) -> Iterator[tuple[int, int]]:
    """Ranges of rows with about this many entries."""
    first, length = 0, len(starts) - 1
    while first < length:
        last = int(np.searchsorted(starts, int(starts[first]) + entries, side="right")) - 1
        last = min(max(last, first + 1), first + _BLOCK_ROWS, length)
        yield first, last
        first = last
