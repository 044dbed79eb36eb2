"""Compressed sparse matrices, in memory or stored as data, indices and indptr.

Nothing reaches SciPy or our own loops before its structure is checked: neither looks at bounds.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.derived.gaps import AS_STORED, with_gaps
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
from streampca.errors import InputError
from streampca.formats.arrays.absent import AbsentChunks, refuse_absent
from streampca.formats.arrays.axes import Axes
from streampca.fs.digests import content_digest
from streampca.fs.failures import explain_read_errors

# The arrays by name. Each has a shape and a dtype, and gives the values of a box as Fetch does.
Arrays = Mapping[str, Any]
ARRAY_NAMES = ("data", "indices", "indptr")
# Longer blocks are no faster, and the rows of one bound the dense results that it gives.
_BLOCK_ENTRIES = 1 << 20
_BLOCK_ROWS = 1 << 15
# The block, its float64 and shifted copies, and the kernel's index of it.
_BYTES_PER_ENTRY = 56
# An entry that is gathered from columns takes 16 bytes, and is held as pieces, joined, and by rows.
_GATHERED_ENTRY_BYTES = 16
_GATHERED_COPIES = 3


def open_scipy(matrix: Any, reading: ReadOptions, name: str = "X") -> Source:
    """Open a SciPy sparse matrix. One in CSR format is not copied."""
    reading.refuse(name, "a sparse matrix", "sample_dims")
    refuse_absent(reading, name)
    Axes.of(matrix.shape, ReadOptions(), name)
    check_real(matrix.dtype, name)
    rows = matrix if matrix.format == "csr" else canonical(matrix, name)
    arrays = {key: getattr(rows, key) for key in ARRAY_NAMES}
    opener: Any = partial(nullcontext, arrays)
    stored = StoredSparse(
        name=name,
        shape=rows.shape,
        open_arrays=opener,
        by_column=False,
        capabilities=IN_MEMORY,
    )
    return stored.source(reading, Provenance.of_memory(partial(content_digest, *arrays.values())))


@dataclass(frozen=True, kw_only=True)
class StoredSparse:
    """A CSR or CSC matrix. A line is a row of the one, or a column of the other."""

    name: str
    shape: tuple[int, int]
    open_arrays: Callable[[], AbstractContextManager[Arrays]]
    by_column: bool
    capabilities: Capabilities
    absent: AbsentChunks | None = None  # for `data`; the other two prove themselves

    def source(self, reading: ReadOptions, provenance: Provenance) -> Source:
        """Return the matrix's rows as blocks of CSR."""
        rows, width = self.shape
        with explain_read_errors(self.name), self.open_arrays() as arrays:
            self._check_ends(arrays)
            dtype, entries = np.dtype(arrays["data"].dtype), arrays["data"].shape[0]
        check_real(dtype, self.name)
        row_bytes = int(max(entries / max(rows, 1), 1) * (dtype.itemsize + 4))
        source = Source(
            name=self.name,
            schema=Schema(width=width),
            dtype=dtype,
            rows=rows,
            nbytes=rows * row_bytes,
            capabilities=self.capabilities,
            parts=partial(self._parts, entries, row_bytes),
            density=entries / max(rows * width, 1),
            provenance=provenance,
        )
        if self.absent and self.absent.rule == "gap" and dtype.kind != "f":
            source = replace(source, dtype=np.dtype(np.float64))
        return with_gaps(source, reading)

    def _check_ends(self, arrays: Arrays) -> None:
        """Check that `indptr` has an entry for each line, and spans all the stored values."""
        starts, entries = arrays["indptr"], arrays["data"].shape[0]
        lines = self.shape[1] if self.by_column else self.shape[0]
        if starts.shape[0] == lines + 1 and arrays["indices"].shape[0] >= entries:
            ends = [np.asarray(starts[(slice(line, line + 1),)])[0] for line in (0, lines)]
            if ends == [0, entries]:
                return
        raise InputError(
            f"{self.name}: its indptr is corrupt: it must have {lines + 1:,} entries, and rise "
            f"from 0 to the {entries:,} stored values. Write the matrix again."
        )

    def _parts(self, entries: int, row_bytes: int, sizing: PartSizing) -> Iterator[Part]:
        rows = self.shape[0]
        row_entries = max(entries / max(rows, 1), 1)
        block_entries = min(_BLOCK_ENTRIES, 2 * sizing.room // _BYTES_PER_ENTRY)
        if self.by_column:  # the room is better spent on the gathered rows
            block_entries //= 4
        memory = _BYTES_PER_ENTRY * min(block_entries, entries)
        if self.by_column:  # each part goes through the whole matrix, so make few
            gathered_row_bytes = _GATHERED_ENTRY_BYTES * row_entries
            step = max(int(sizing.room / gathered_row_bytes), 1)
            memory += int(_GATHERED_COPIES * min(step, rows) * gathered_row_bytes)
        else:
            step = max(sizing.part_bytes // row_bytes, int(block_entries / row_entries / 2), 1)
        for start in range(0, rows, step):
            span = range(start, min(start + step, rows))
            read = partial(self._read, span, block_entries)
            yield Part(read=read, nbytes=len(span) * row_bytes, memory=memory, rows=len(span))

    def _read(self, span: range, block_entries: int) -> Iterator[Block]:
        with explain_read_errors(self.name), self.open_arrays() as arrays:
            lines = span
            if self.by_column:
                band = self._gather(arrays, span, block_entries)
                arrays, lines = {key: getattr(band, key) for key in ARRAY_NAMES}, range(len(span))
            row = span.start
            for data, indices, starts in self._runs(arrays, lines, block_entries, self.shape[1]):
                values = csr_block(data, indices, starts, self.shape[1])
                yield Block(values=values, place=row_place(self.name, row))
                row += values.shape[0]

    def _gather(self, arrays: Arrays, span: range, block_entries: int) -> Any:
        """Return some rows of a matrix that is stored by columns, as CSR."""
        height, width = self.shape
        values, rows, counts = [], [], [np.zeros(1, np.int64)]
        for data, indices, starts in self._runs(arrays, range(width), block_entries, height):
            inside = np.flatnonzero((indices >= span.start) & (indices < span.stop))
            values.append(data[inside])
            rows.append(indices[inside] - span.start)
            counts.append(np.diff(np.searchsorted(inside, starts)))
        starts = np.concatenate(counts).cumsum()
        return csr_block(np.concatenate(values), np.concatenate(rows), starts, len(span)).T.tocsr()

    def _runs(
        self, arrays: Arrays, lines: range, block_entries: int, line_length: int
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Yield the checked data, indices and starts of runs of lines."""
        stored_starts = arrays["indptr"][(slice(lines.start, lines.stop + 1),)]
        starts = np.asarray(stored_starts, np.int64)
        check_starts(
            starts, len(lines), arrays["indices"].shape[0], arrays["data"].shape[0], self.name
        )
        for first, last in _cuts(starts, block_entries):
            box = (slice(int(starts[first]), int(starts[last])),)
            stored_indices = arrays["indices"][box]
            indices = np.asarray(stored_indices)
            run_starts = starts[first : last + 1] - starts[first]
            check_indices(indices, line_length, self.name)
            if hasattr(stored_starts, "mask") or hasattr(stored_indices, "mask"):
                self._check_no_repeats(indices, run_starts)
            yield self._data(arrays, box), indices, run_starts

    def _data(self, arrays: Arrays, box: tuple[slice]) -> Array:
        data = arrays["data"][box]
        if self.absent is None:
            return np.asarray(data)
        data = self.absent.apply(data, box)
        return replace(AS_STORED, masked=self.absent.rule == "gap").decode(data)

    def _check_no_repeats(self, indices: Array, starts: Array) -> None:
        """Tell an index chunk of zeros, which is not written, from one that is lost.

        Zeros in place of real indices, or of real starts, put two entries into one cell.
        """
        lines = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        order = np.lexsort((indices, lines))
        if ((np.diff(lines[order]) == 0) & (np.diff(indices[order]) == 0)).any():
            raise InputError(
                f"{self.name}: a chunk of its indices or indptr is absent, and cannot have been "
                "all zeros. Copy or write the matrix again."
            )


def _cuts(starts: Array, block_entries: int) -> Iterator[tuple[int, int]]:
    """Yield ranges of lines with about this many entries."""
    first, length = 0, len(starts) - 1
    while first < length:
        last = int(np.searchsorted(starts, int(starts[first]) + block_entries, side="right")) - 1
        last = min(max(last, first + 1), first + _BLOCK_ROWS, length)
        yield first, last
        first = last
