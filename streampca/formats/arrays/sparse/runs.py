"""Reading runs of lines of a compressed sparse matrix, each checked before anything uses it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from streampca.core.tiles import Array
from streampca.data.derived.gaps import AS_STORED
from streampca.data.source import Block, row_place
from streampca.data.sparse_values import check_indices, check_starts, csr_block
from streampca.errors import InputError
from streampca.formats.arrays.absent import AbsentChunks
from streampca.formats.arrays.boxes import Box
from streampca.formats.arrays.readers.reader import Reader
from streampca.fs.failures import changed
from streampca.fs.fetch.wanted import Wanted

# The rows of a block bound the dense results that it gives.
_MOST_LINES = 1 << 15


def run_length(starts: Array, entries: int) -> int:
    """Return how many of the first lines hold about so many entries."""
    fitting = int(np.searchsorted(starts, int(starts[0]) + entries, side="right")) - 1
    return min(max(fitting, 1), _MOST_LINES)


@dataclass(frozen=True, kw_only=True)
class Runs:
    """The recipe of one part: where its runs begin and end, in lines and in stored entries."""

    name: str
    line_length: int
    line_cuts: Sequence[int]
    entry_cuts: Sequence[int]
    data: Reader
    indices: Reader
    indptr: Reader
    absent: AbsentChunks | None

    def wanted(self) -> list[Wanted]:
        """Name the bytes that are read, about in the order of their use."""
        lines, entries = self._boxes()
        lists = self.indptr.wanted(lines), self.indices.wanted(entries), self.data.wanted(entries)
        # Each array is used up evenly, so the share of it that comes before a piece says when.
        timed = [
            (number * len(entries) // len(pieces), array, number, piece)
            for array, pieces in enumerate(lists)
            for number, piece in enumerate(pieces)
        ]
        return [piece for *_, piece in sorted(timed)]

    def rows(self) -> Iterator[Block]:
        """Yield each run of a CSR matrix as a block."""
        for arrays, first_row in zip(self._checked(), self.line_cuts[:-1], strict=True):
            values = csr_block(*arrays, self.line_length)
            yield Block(values=values, place=row_place(self.name, first_row))

    def gathered_rows(self, span: range, block_entries: int) -> Iterator[Block]:
        """Go through the columns of a CSC matrix, and yield some of its rows."""
        values, rows, counts = [], [], [np.zeros(1, np.int64)]
        for data, indices, starts in self._checked():
            inside = np.flatnonzero((indices >= span.start) & (indices < span.stop))
            values.append(data[inside])
            rows.append(indices[inside] - span.start)
            counts.append(np.diff(np.searchsorted(inside, starts)))
        starts = np.concatenate(counts).cumsum()
        band = csr_block(np.concatenate(values), np.concatenate(rows), starts, len(span)).T.tocsr()
        del values, rows
        row = 0
        while row < len(span):
            stop = row + run_length(band.indptr[row:], block_entries)
            yield Block(values=band[row:stop], place=row_place(self.name, span.start + row))
            row = stop

    def _boxes(self) -> tuple[list[Box], list[Box]]:
        """Return the box of each run in `indptr`, and in the other two arrays."""
        return (
            [(slice(first, last + 1),) for first, last in pairwise(self.line_cuts)],
            [(slice(first, last),) for first, last in pairwise(self.entry_cuts)],
        )

    def _checked(self) -> Iterator[tuple[Array, Array, Array]]:
        """Yield the data, indices and starts of each run."""
        lines, entries = self._boxes()
        read = self.indptr.read(lines), self.indices.read(entries), self.data.read(entries)
        for stored_starts, stored_indices, data, box in zip(*read, entries, strict=True):
            starts = np.asarray(stored_starts, np.int64) - box[0].start
            indices = np.asarray(stored_indices)
            if starts[0] != 0 or starts[-1] != len(indices):
                raise changed(self.name)
            check_starts(starts, len(starts) - 1, len(indices), len(data), self.name)
            check_indices(indices, self.line_length, self.name)
            if hasattr(stored_starts, "mask") or hasattr(stored_indices, "mask"):
                self._check_no_repeats(indices, starts)
            yield self._settled(data, box), indices, starts

    def _settled(self, data: Array, box: Box) -> Array:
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
