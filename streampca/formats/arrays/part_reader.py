"""Reading one part of a stored array, block by block."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

from streampca.data.source import Block, row_place
from streampca.data.unread_blocks import SkippableReader, UnreadBlocks
from streampca.formats.arrays.absent import AbsentChunks
from streampca.formats.arrays.axes import Axes
from streampca.formats.arrays.boxes import Box, shape_of, with_side
from streampca.formats.arrays.readers.reader import Reader
from streampca.fs.fetch.wanted import Wanted


@dataclass(frozen=True, kw_only=True)
class PartReader(SkippableReader):
    """The recipe of one part. A layer is one index of the first row axis."""

    name: str
    reader: Reader
    axes: Axes
    absent: AbsentChunks | None
    box: Box
    block_layers: int
    layer_bytes: int

    def boxes(self) -> Iterator[Box]:
        """Yield the box of each block."""
        axis = self.axes.row_axes[0]
        side = self.box[axis]
        for start in range(side.start, side.stop, self.block_layers):
            yield with_side(self.box, axis, start, min(start + self.block_layers, side.stop))

    def wanted(self) -> list[Wanted]:
        """Name the bytes that reading will fetch."""
        return self.reader.wanted(list(self.boxes()))

    def __call__(self) -> Iterator[Block]:
        axes, boxes = self.axes, list(self.boxes())
        for values, box in zip(self.reader.read(boxes), boxes, strict=True):
            settled = self.absent.apply(values, box) if self.absent else values
            first_row = box[axes.row_axes[0]].start * axes.layer_rows
            yield Block(values=axes.flatten(settled), place=row_place(self.name, first_row))

    def blocks_or_unread(self, least_bytes: int) -> Iterator[Block | UnreadBlocks]:
        length, least_rows = self.block_layers, least_bytes / self.layer_bytes
        if self.axes.row_axes != (0,) or length < least_rows:
            return self()
        rows = shape_of(self.box)[0]
        # A last block that is too small is read, after the others.
        unread_rows = rows if rows % length >= least_rows else rows - rows % length
        opened = self.reader.in_file(self._box_of_rows(0, unread_rows))
        if opened is None or unread_rows <= length:
            return self()
        unread = UnreadBlocks(opened=opened, block_rows=length, rest_of_block=self._rest_of_block)
        return chain([unread], self._rest_of_block(unread_rows) if unread_rows < rows else ())

    def _rest_of_block(self, start: int) -> Iterator[Block]:
        stop = start + self.block_layers - start % self.block_layers
        return replace(self, box=self._box_of_rows(start, stop))()

    def _box_of_rows(self, start: int, stop: int) -> Box:
        """Return what the part has of these rows, which count from its own first."""
        side = self.box[0]
        return with_side(self.box, 0, side.start + start, min(side.start + stop, side.stop))
