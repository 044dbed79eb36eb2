"""Compressed sparse matrices, in memory or stored as data, indices and indptr.

Nothing reaches SciPy or our own loops before its structure is checked: neither looks at bounds.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.options import ReadOptions
from streampca.data.provenance import Provenance
from streampca.data.schema import Schema
from streampca.data.source import (
    IN_MEMORY,
    Block,
    Capabilities,
    Part,
    PartSizing,
    Source,
    row_place,
)
from streampca.data.sparse_values import canonical, check_indices, check_starts, csr_block
from streampca.data.values import check_real
from streampca.formats.arrays.stored import Axes
from streampca.fs.digests import content_digest
from streampca.fs.failures import explain_read_errors

Arrays = Callable[[], AbstractContextManager[Mapping[str, Any]]]
_BLOCK_ENTRIES = 1 << 20
_BLOCK_ROWS = 1 << 15
# The block, its float64 and shifted copies, and the kernel's index of it.
_BYTES_PER_ENTRY = 56


def open_scipy(matrix: Any, reading: ReadOptions, name: str = "X") -> Source:
    reading.refuse(name, "a sparse matrix", "sample_dims")
    Axes.of(matrix.shape, ReadOptions(), name)
    check_real(matrix.dtype, name)
    rows = matrix if matrix.format == "csr" else canonical(matrix, name)
    arrays = {"data": rows.data, "indices": rows.indices, "indptr": rows.indptr}
    opener: Any = partial(nullcontext, arrays)
    stored = StoredSparse(name, rows.shape, opener, by_column=False)
    return stored.source(IN_MEMORY, Provenance.of_memory(partial(content_digest, *arrays.values())))


@dataclass(frozen=True)
class StoredSparse:
    name: str
    shape: tuple[int, int]
    arrays: Arrays  # opens the three arrays
    by_column: bool

    def source(self, capabilities: Capabilities, provenance: Provenance) -> Source:
        rows, width = self.shape
        with explain_read_errors(self.name), self.arrays() as arrays:
            starts, dtype = arrays["indptr"], np.dtype(arrays["data"].dtype)
            major, stored = (width if self.by_column else rows), arrays["data"].shape[0]
            ends = np.array([starts[0], starts[starts.shape[0] - 1]])
            sound = starts.shape[0] == major + 1 and ends[0] == 0 and ends[1] == stored
            check_starts(ends, int(sound) or -1, arrays["indices"].shape[0], stored, self.name)
        check_real(dtype, self.name)
        row_entries = max(stored / max(rows, 1), 1)
        row_bytes = int(row_entries * (dtype.itemsize + 4))

        def parts(sizing: PartSizing) -> Iterator[Part]:
            entries = min(_BLOCK_ENTRIES, 2 * sizing.room // _BYTES_PER_ENTRY)
            step = max(sizing.part_bytes // row_bytes, int(entries / row_entries / 2), 1)
            memory = _BYTES_PER_ENTRY * min(entries, stored)
            if self.by_column:  # each part goes through the whole matrix, so make few
                step = max(int(sizing.room / 16 / row_entries), 1)
                memory += int(48 * min(step, rows) * row_entries)
            for start in range(0, rows, step):
                stop = min(start + step, rows)
                read = partial(self._read, start, stop, entries)
                yield Part(
                    read=read, nbytes=(stop - start) * row_bytes, memory=memory, rows=stop - start
                )

        density = stored / max(rows * width, 1)
        return Source(
            name=self.name,
            schema=Schema(width=width),
            dtype=dtype,
            rows=rows,
            nbytes=rows * row_bytes,
            capabilities=capabilities,
            parts=parts,
            density=density,
            provenance=provenance,
        )

    def _read(self, start: int, stop: int, entries: int) -> Iterator[Block]:
        with explain_read_errors(self.name), self.arrays() as arrays:
            if self.by_column:
                band = self._gather(arrays, start, stop, entries)
                data, indices, starts = band.data, band.indices, band.indptr
            else:
                data, indices = arrays["data"], arrays["indices"]
                starts = np.asarray(arrays["indptr"][start : stop + 1], np.int64)
            check_starts(starts, stop - start, indices.shape[0], data.shape[0], self.name)
            for first, last in _runs(starts, entries):
                span = slice(int(starts[first]), int(starts[last]))
                columns = np.asarray(indices[span])
                check_indices(columns, self.shape[1], self.name)
                own = starts[first : last + 1] - span.start
                block = csr_block(np.asarray(data[span]), columns, own, self.shape[1])
                yield Block(values=block, place=row_place(self.name, start + first))

    def _gather(self, arrays: Mapping[str, Any], start: int, stop: int, entries: int) -> Any:
        """Some rows of a matrix that is stored by columns."""
        data, indices = arrays["data"], arrays["indices"]
        starts = np.asarray(arrays["indptr"][:], np.int64)
        check_starts(starts, self.shape[1], indices.shape[0], data.shape[0], self.name)
        values, rows, counts = [], [], [np.zeros(1, np.int64)]
        for first, last in _runs(starts, entries):
            span = slice(int(starts[first]), int(starts[last]))
            found = np.asarray(indices[span])
            check_indices(found, self.shape[0], self.name)
            inside = np.flatnonzero((found >= start) & (found < stop))
            values.append(np.asarray(data[span])[inside])
            rows.append(found[inside] - start)
            counts.append(np.diff(np.searchsorted(inside, starts[first : last + 1] - span.start)))
        joined = (np.concatenate(values), np.concatenate(rows), np.concatenate(counts).cumsum())
        return csr_block(*joined, stop - start).T.tocsr()


def _runs(starts: Array, entries: int) -> Iterator[tuple[int, int]]:
    """Ranges of rows with about this many entries."""
    first, length = 0, len(starts) - 1
    while first < length:
        last = int(np.searchsorted(starts, int(starts[first]) + entries, side="right")) - 1
        last = min(max(last, first + 1), first + _BLOCK_ROWS, length)
        yield first, last
        first = last
