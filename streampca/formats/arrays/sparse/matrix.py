"""Compressed sparse matrices, in memory or stored as data, indices and indptr.

Nothing reaches SciPy or our own loops before its structure is checked: neither looks at bounds.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.derived.gaps import with_gaps
from streampca.data.options import ReadOptions
from streampca.data.provenance import Provenance
from streampca.data.schema import Schema
from streampca.data.source import Part, PartSizing, Source
from streampca.data.sparse_values import canonical, check_starts
from streampca.data.values import check_real
from streampca.errors import InputError
from streampca.formats.arrays.absent import AbsentChunks, refuse_absent
from streampca.formats.arrays.axes import Axes
from streampca.formats.arrays.numpy import in_memory
from streampca.formats.arrays.sparse.runs import Runs, run_length
from streampca.formats.arrays.stored import StoredArray
from streampca.fs.digests import content_digest

ARRAY_NAMES = ("data", "indices", "indptr")
# Longer blocks are no faster.
_BLOCK_ENTRIES = 1 << 20
# The block, its float64 and shifted copies, and the kernel's index of it.
_BYTES_PER_ENTRY = 56
# An entry that is gathered from columns takes 16 bytes, and is held as pieces, joined, and by rows.
_GATHERED_ENTRY_BYTES = 16
_GATHERED_COPIES = 3
# To cut parts, `indptr` is read in stretches of this many lines. Most matrices have just one.
_STRETCH_LINES = 1 << 20


def open_scipy(matrix: Any, reading: ReadOptions, name: str) -> Source:
    """Open a SciPy sparse matrix. One in CSR format is not copied."""
    reading.refuse(name, "a sparse matrix", "sample_dims")
    refuse_absent(reading, name)
    Axes.of(matrix.shape, ReadOptions(), name)
    check_real(matrix.dtype, name)
    rows = matrix if matrix.format == "csr" else canonical(matrix, name)
    arrays = [getattr(rows, key) for key in ARRAY_NAMES]
    data, indices, indptr = (in_memory(array, name) for array in arrays)
    stored = StoredSparse(name=name, shape=rows.shape, data=data, indices=indices, indptr=indptr)
    return stored.source(reading, Provenance.of_memory(partial(content_digest, *arrays)))


@dataclass(frozen=True, kw_only=True)
class StoredSparse:
    """A CSR or CSC matrix. A line is a row of the one, or a column of the other."""

    name: str
    shape: tuple[int, int]
    data: StoredArray
    indices: StoredArray
    indptr: StoredArray
    by_column: bool = False
    absent: AbsentChunks | None = None  # for `data`; the other two prove themselves
    _stretch: dict[int, Array] = field(default_factory=dict)  # the last one read, by first line

    def source(self, reading: ReadOptions, provenance: Provenance) -> Source:
        """Return the matrix's rows as blocks of CSR."""
        (rows, width), dtype = self.shape, self.data.dtype
        self._check_ends()
        check_real(dtype, self.name)
        source = Source(
            name=self.name,
            schema=Schema(width=width),
            dtype=dtype,
            rows=rows,
            nbytes=rows * self._row_bytes,
            capabilities=self.data.capabilities,
            parts=self._parts,
            density=self._entries / max(rows * width, 1),
            provenance=provenance,
        )
        if self.absent and self.absent.rule == "gap" and dtype.kind != "f":
            source = replace(source, dtype=np.dtype(np.float64))
        return with_gaps(source, reading)

    @property
    def _entries(self) -> int:
        return self.data.shape[0]

    @property
    def _lines(self) -> int:
        return self.shape[1] if self.by_column else self.shape[0]

    @property
    def _row_entries(self) -> float:
        return max(self._entries / max(self.shape[0], 1), 1)

    @property
    def _row_bytes(self) -> int:
        return int(self._row_entries * (self.data.dtype.itemsize + 4))

    def _check_ends(self) -> None:
        """Check that `indptr` has an entry for each line, and spans all the stored values."""
        lines, entries = self._lines, self._entries
        if self.indptr.shape == (lines + 1,) and self.indices.shape[0] >= entries:
            last_line = max(lines - 1, 0)
            if self._starts_from(last_line)[-1] == entries and self._starts_from(0)[0] == 0:
                return
        raise InputError(
            f"{self.name}: its indptr is corrupt: it must have {lines + 1:,} entries, and rise "
            f"from 0 to the {entries:,} stored values. Write the matrix again."
        )

    def _starts_from(self, line: int) -> Array:
        """Return the checked starts from a line on, to the end of its stretch."""
        first = line - line % _STRETCH_LINES
        starts = self._stretch.get(first)
        if starts is None:
            stop = min(first + _STRETCH_LINES, self._lines)
            starts = np.asarray(self.indptr.reader.read_one((slice(first, stop + 1),)), np.int64)
            check_starts(starts, stop - first, self.indices.shape[0], self._entries, self.name)
            self._stretch.clear()
            self._stretch[first] = starts
        return starts[line - first :]

    def _parts(self, sizing: PartSizing) -> Iterator[Part]:
        rows = self.shape[0]
        block_entries = min(_BLOCK_ENTRIES, 2 * sizing.room // _BYTES_PER_ENTRY)
        if self.by_column:  # the room is better spent on the gathered rows
            block_entries //= 4
        block = (slice(0, min(block_entries, self._entries)),)
        memory = _BYTES_PER_ENTRY * block[0].stop
        for array in (self.data, self.indices):
            memory += array.reader.memory(block) - block[0].stop * array.dtype.itemsize
            if block_entries < self._entries:  # later blocks begin inside a chunk
                memory += 2 * array.chunk_bytes
        every_column = None
        if self.by_column:  # each part goes through the whole matrix, so make few
            gathered_row_bytes = _GATHERED_ENTRY_BYTES * self._row_entries
            step = max(int(sizing.room / gathered_row_bytes), 1)
            memory += int(_GATHERED_COPIES * min(step, rows) * gathered_row_bytes)
            every_column = self._runs(range(self._lines), block_entries)
        else:
            least = int(block_entries / self._row_entries / 2)
            step = max(sizing.part_bytes // self._row_bytes, least, 1)
        for start in range(0, rows, step):
            span = range(start, min(start + step, rows))
            runs = every_column or self._runs(span, block_entries)
            read = partial(runs.gathered_rows, span, block_entries) if every_column else runs.rows
            nbytes = len(span) * self._row_bytes
            yield Part(read=read, wanted=runs.wanted, nbytes=nbytes, memory=memory, rows=len(span))

    def _runs(self, lines: range, block_entries: int) -> Runs:
        """Cut some lines into runs of about so many entries."""
        line_cuts, entry_cuts = [lines.start], [int(self._starts_from(lines.start)[0])]
        while line_cuts[-1] < lines.stop:
            starts = self._starts_from(line_cuts[-1])[: lines.stop - line_cuts[-1] + 1]
            length = run_length(starts, block_entries)
            line_cuts.append(line_cuts[-1] + length)
            entry_cuts.append(int(starts[length]))
        entries = (slice(entry_cuts[0], entry_cuts[-1]),)
        return Runs(
            name=self.name,
            line_length=self.shape[0] if self.by_column else self.shape[1],
            line_cuts=line_cuts,
            entry_cuts=entry_cuts,
            data=self.data.reader.within(entries),
            indices=self.indices.reader.within(entries),
            indptr=self.indptr.reader.within((slice(lines.start, lines.stop + 1),)),
            absent=self.absent,
        )
