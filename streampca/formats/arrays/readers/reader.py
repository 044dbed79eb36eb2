"""What reads the boxes of a stored array, whatever its format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from streampca.core.tiles import Array, RowsInFile
from streampca.formats.arrays.boxes import Box
from streampca.fs.fetch.wanted import Wanted

# A box that is cut across the stored order takes many reads. From this size each is worth making.
SCATTERED_BOX_BYTES = 16 << 20


class Reader(ABC):
    """Reads boxes of one array. It behaves alike whether the bytes are local or remote."""

    @abstractmethod
    def read(self, boxes: Sequence[Box]) -> Iterator[Array]:
        """Yield the stored values of each box in turn, perhaps in one reused buffer.

        Where chunks are absent it yields a masked array, with the fill value under the mask.
        """

    @abstractmethod
    def memory(self, box: Box) -> int:
        """Return the most bytes that it holds while it reads boxes like this one."""

    def wanted(self, boxes: Sequence[Box]) -> list[Wanted]:
        """Name the bytes that `read` will fetch for these boxes."""
        return []

    def within(self, box: Box) -> Reader:
        """Return the reader that a part carries: it knows where this box lies, and no more."""
        return self

    def least_bytes(self, row_axis: int) -> int:
        """Return how large a box must be to repay its reading, if boxes are cut along this axis."""
        return 0

    def unmasked(self) -> Reader:
        """Return a reader that need not mask absent chunks, if that is quicker."""
        return self

    def shared(self, band: Box, parts: int) -> Reader | None:
        """Return a reader with which so many parts decode a box once, together. None if none."""
        return None

    def in_file(self, box: Box) -> Callable[[], AbstractContextManager[RowsInFile]] | None:
        """Return what opens a box, if it lies in one piece in a local file, just as it is read.

        A row is one index of the first axis.
        """
        return None

    def read_one(self, box: Box) -> Array:
        """Return one box in memory of its own."""
        (values,) = (each.copy() for each in self.within(box).read([box]))
        return values


@dataclass(frozen=True)
class _View(Reader):
    """Shows another reader's array with other axes."""

    inner: Reader

    @abstractmethod
    def _stored_box(self, box: Box) -> Box: ...

    @abstractmethod
    def _shown(self, values: Array) -> Array: ...

    def read(self, boxes: Sequence[Box]) -> Iterator[Array]:
        return map(self._shown, self.inner.read(list(map(self._stored_box, boxes))))

    def memory(self, box: Box) -> int:
        return self.inner.memory(self._stored_box(box))

    def wanted(self, boxes: Sequence[Box]) -> list[Wanted]:
        return self.inner.wanted(list(map(self._stored_box, boxes)))

    def within(self, box: Box) -> Reader:
        return type(self)(self.inner.within(self._stored_box(box)))

    def unmasked(self) -> Reader:
        return type(self)(self.inner.unmasked())


class WithLeadingAxis(_View):
    """Puts a first axis of length 1 before the stored ones."""

    def _stored_box(self, box: Box) -> Box:
        return box[1:]

    def _shown(self, values: Array) -> Array:
        return values[None]

    def least_bytes(self, row_axis: int) -> int:
        return self.inner.least_bytes(max(row_axis - 1, 0))


class Transposed(_View):
    """Reverses the order of the axes."""

    def _stored_box(self, box: Box) -> Box:
        return box[::-1]

    def _shown(self, values: Array) -> Array:
        return values.T

    def least_bytes(self, row_axis: int) -> int:
        return self.inner.least_bytes(-1 - row_axis)
