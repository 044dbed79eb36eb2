"""Where the stored bytes of each chunk lie."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod

from streampca.core.tiles import Array
from streampca.formats.arrays.boxes import Box, Index, shape_of
from streampca.fs.fetch.wanted import Wanted
from streampca.fs.locations import Location

ABSENT = -1  # the offset and the length of a chunk that has no storage


class Places(ABC):
    """Finds chunks. A grid is a box that counts in chunks."""

    @abstractmethod
    def within(self, grid: Box) -> Places:
        """Return what finds these chunks. It may take reading an index, and is small."""

    @abstractmethod
    def wanted(self, indexes: Sequence[Index]) -> list[Wanted | None]:
        """Name the bytes of each chunk, or None for one that is known to be absent."""

    @property
    def path_on_disk(self) -> Callable[[Index], str] | None:
        """What gives the path of a chunk, where each is a local file of its own."""
        return None

    def describe(self, index: Index) -> str:
        """Word a chunk for a message."""
        return f"chunk {list(index)}"

    def check_still_there(self) -> None:  # noqa: B027  (most places have nothing to check)
        """Refuse an array that is gone, since all its chunks would seem to be absent."""


@dataclass(frozen=True, kw_only=True)
class Extents:
    """The offset and the length of each chunk of a grid."""

    grid: Box
    table: Array  # of the grid's shape, with a last axis for the two numbers

    def within(self, grid: Box) -> Extents:
        """Return those of a smaller grid."""
        sides = zip(grid, self.grid, strict=True)
        place = tuple(slice(side.start - own.start, side.stop - own.start) for side, own in sides)
        return Extents(grid=grid, table=self.table[place])

    def wanted(self, index: Index, file: Location) -> Wanted | None:
        """Name the bytes of a chunk in its file, or None if it is absent."""
        place = tuple(number - side.start for number, side in zip(index, self.grid, strict=True))
        offset, length = self.table[place].tolist()
        if offset == ABSENT:
            return None
        return Wanted(location=file, ranges=((offset, offset + length),), nbytes=length)

    @property
    def lacks_any(self) -> bool:
        """Whether any of the chunks is absent."""
        return bool(prod(shape_of(self.grid)) and self.table.min() == ABSENT)


@dataclass(frozen=True, kw_only=True)
class InOneFile(Places):
    """Chunks at known offsets of one file, as in HDF5."""

    file: Location
    extents: Extents

    def within(self, grid: Box) -> Places:
        return replace(self, extents=self.extents.within(grid))

    def wanted(self, indexes: Sequence[Index]) -> list[Wanted | None]:
        return [self.extents.wanted(index, self.file) for index in indexes]
