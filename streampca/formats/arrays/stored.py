"""Arrays of any number of dimensions, cut into bands of rows or slabs of features."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, pairwise
from math import prod
from typing import Any

import numpy as np

from streampca.data.derived.gaps import AS_STORED, Coding, with_gaps
from streampca.data.derived.slabs import trimmed
from streampca.data.limits import check_declared
from streampca.data.options import ReadOptions
from streampca.data.provenance import Provenance
from streampca.data.source import (
    IN_FILES,
    Band,
    Capabilities,
    Part,
    PartSizing,
    Source,
)
from streampca.data.values import check_real
from streampca.formats.arrays.absent import AbsentChunks, refuse_absent
from streampca.formats.arrays.axes import Axes
from streampca.formats.arrays.boxes import Box, chunk_counts, shape_of, whole_box, with_side
from streampca.formats.arrays.part_reader import PartReader
from streampca.formats.arrays.readers.reader import Reader, Transposed, WithLeadingAxis

# A block of values that need no decoding is doubled while it stays under this share of the room.
_SMALL_BLOCK_SHARE = 1 / 16
# A band of chunks is shared among several parts if it is this many parts long, and this large.
_SHARED_BAND_PARTS, _SHARED_BAND_BYTES = 3, 16 << 20
# This many bands keep cores busy by themselves, and so do this many chunks in one band.
_SEVERAL = 4


@dataclass(frozen=True, kw_only=True)
class StoredArray:
    """What a format must tell about an array to have it read as a Source."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    reader: Reader  # picklable, if the capabilities say that it travels
    capabilities: Capabilities = IN_FILES
    chunks: tuple[int, ...] | None = None  # what is decoded as a whole
    fill: Any = None  # what an absent chunk reads as; None if nothing can be absent
    bands: Callable[[Axes], list[Band]] | None = None

    @property
    def chunk_bytes(self) -> int:
        """The size of a decoded chunk, or of one value if there are no chunks."""
        return prod(self.chunks or (1,)) * self.dtype.itemsize

    def source(
        self,
        axes: Axes,
        reading: ReadOptions,
        *,
        provenance: Provenance,
        coding: Coding = AS_STORED,
    ) -> Source:
        """Return the array's rows, with absent chunks settled and stored values decoded."""
        check_real(self.dtype, self.name)
        chunk_width = axes.layer_width
        if self.chunks:
            check_declared(self.name, chunks=prod(chunk_counts(self.shape, self.chunks)))
            chunk_width *= self.chunks[axes.feature_axes[0]]
        array, absent = self, None
        if self.fill is None:
            refuse_absent(reading, self.name)
        else:
            absent = AbsentChunks.of(self.name, self.fill, coding, reading)
            coding = replace(coding, masked=absent.rule == "gap")
            if absent.rule == "fill":
                array = replace(self, reader=self.reader.unmasked())
        cutter = _Cutter(array=array, axes=axes, absent=absent)
        source = Source(
            name=self.name,
            schema=axes.schema(),
            dtype=self.dtype,
            rows=axes.rows,
            nbytes=axes.rows * axes.width * self.dtype.itemsize,
            capabilities=self.capabilities,
            parts=cutter.parts,
            narrowed=cutter.narrowed,
            chunk_width=chunk_width,
            bands=partial(self.bands, axes) if self.bands else None,
            provenance=provenance,
        )
        return with_gaps(source, reading, coding)

    def with_leading_axis(self) -> StoredArray:
        """Return the array with a new first axis of length 1."""
        chunks = (1, *self.chunks) if self.chunks else None
        reader = WithLeadingAxis(self.reader)
        return replace(self, shape=(1, *self.shape), chunks=chunks, reader=reader, bands=None)

    def transposed(self) -> StoredArray:
        """Return the array with its axes in reverse order."""
        chunks = self.chunks[::-1] if self.chunks else None
        reader = Transposed(self.reader)
        return replace(self, shape=self.shape[::-1], chunks=chunks, reader=reader, bands=None)


@dataclass(frozen=True, kw_only=True)
class _Cutter:
    """Cuts an array into parts along its first row axis. A layer is one index of that axis."""

    array: StoredArray
    axes: Axes
    absent: AbsentChunks | None

    def parts(self, sizing: PartSizing) -> Iterator[Part]:
        """Yield parts that hold whole rows."""
        whole = whole_box(self.axes.shape)
        if not self._shares_bands(sizing):
            yield from self._parts_of(whole, sizing)
            return
        block_layers = self._wanted_layers(sizing)
        part_layers = self._part_layers(whole, block_layers, sizing)
        for band in self._cut(whole, self._chunk_layers, sizing):
            pieces = list(self._cut(band, part_layers, sizing))
            if reader := self.array.reader.shared(band, len(pieces)):
                yield from (self._part(piece, reader, block_layers) for piece in pieces)
            else:
                yield from self._parts_of(band, sizing)

    def narrowed(self, sizing: PartSizing, columns: slice) -> Iterator[Part]:
        """Yield parts that hold some of the features, and read little else."""
        layers, inside = self.axes.layers_holding(columns)
        whole = whole_box(self.axes.shape)
        box = with_side(whole, self.axes.feature_axes[0], layers.start, layers.stop)
        return (trimmed(part, inside) for part in self._parts_of(box, sizing))

    def _parts_of(self, box: Box, sizing: PartSizing) -> Iterator[Part]:
        layer_bytes = self._layer_bytes(box)
        block_layers = self._block_layers(layer_bytes, sizing)
        part_layers = self._part_layers(box, block_layers, sizing)
        pieces = self._cut(box, part_layers, sizing)
        if sizing.keeps_pace:
            blocks = max(sizing.part_bytes / (block_layers * layer_bytes), 1)
            pieces = self._cut(box, block_layers, sizing, together=blocks)
        # Longer blocks spare the interpreter.
        is_small = 2 * block_layers * layer_bytes <= sizing.room * _SMALL_BLOCK_SHARE
        if is_small and not self.array.chunks:
            block_layers *= 2
        for piece in pieces:
            yield self._part(piece, self.array.reader.within(piece), block_layers)

    def _part_layers(self, box: Box, block_layers: int, sizing: PartSizing) -> int:
        """Return the layers in one part, which are a whole number of blocks."""
        block_bytes = block_layers * self._layer_bytes(box)
        return block_layers * max(round(sizing.part_bytes / block_bytes), 1)

    def _cut(self, box: Box, layers: int, sizing: PartSizing, together: float = 1) -> Iterator[Box]:
        """Cut what a box shares with the span that is asked for at multiples of so many layers.

        On average, a piece has so many of those multiples `together`.
        """
        axis = self.axes.row_axes[0]
        start, stop = box[axis].start, box[axis].stop if self.axes.rows else 0
        if sizing.span:
            start, stop = max(start, sizing.span.start), min(stop, sizing.span.stop)
        edges = (start + layers * round(number * together) for number in count())
        for first, last in pairwise(edges):
            if first >= stop:
                return
            yield with_side(box, axis, first, min(last, stop))

    def _shares_bands(self, sizing: PartSizing) -> bool:
        """Tell whether a band of chunks fits in memory, and is too much work for one core."""
        array, axis = self.array, self.axes.row_axes[0]
        if not array.chunks or sizing.span or not self.axes.rows:
            return False
        counts = chunk_counts(array.shape, array.chunks)
        bands, band_chunks = counts[axis], prod(counts) // counts[axis]
        # While one thread decodes a lone chunk the others wait, unless they take other bands.
        pays = bands == 1 or bands < _SEVERAL <= band_chunks
        chunk_bytes = array.chunk_bytes
        least = max(_SHARED_BAND_PARTS * sizing.part_bytes, _SHARED_BAND_BYTES)
        return pays and least <= band_chunks * chunk_bytes <= max(sizing.room, chunk_bytes)

    def _wanted_layers(self, sizing: PartSizing) -> int:
        return max(sizing.block_rows // max(self.axes.layer_rows, 1), 1)

    def _block_layers(self, layer_bytes: int, sizing: PartSizing) -> int:
        """Return the layers in one block: whole chunks, unless there is no room for them."""
        array, wanted = self.array, self._wanted_layers(sizing)
        wanted *= max(array.reader.least_bytes(self.axes.row_axes[0]) // (wanted * layer_bytes), 1)
        layers = self._chunk_layers * max(wanted // self._chunk_layers, 1)
        if layers * layer_bytes <= max(sizing.room, array.chunk_bytes):
            return layers
        # A band of column-wise chunks can be the whole array. It is then read in several goes.
        fitting = max(sizing.room // layer_bytes, 1)
        return 1 << (fitting.bit_length() - 1)

    def _part(self, box: Box, reader: Reader, block_layers: int) -> Part:
        axes, lengths = self.axes, shape_of(box)
        blocks = PartReader(
            name=self.array.name,
            reader=reader,
            axes=axes,
            absent=self.absent,
            box=box,
            block_layers=block_layers,
            layer_bytes=self._layer_bytes(box),
        )
        first = next(blocks.boxes())
        memory = reader.memory(first)
        if lengths[axes.row_axes[0]] > block_layers and block_layers % self._chunk_layers:
            memory += self.array.chunk_bytes  # later blocks begin inside a chunk
        if self._flattening_copies:
            memory += self._bytes(first)
        rows = prod(lengths[side] for side in axes.row_axes)
        return Part(
            read=blocks,
            wanted=blocks.wanted,
            nbytes=self._bytes(box),
            memory=memory,
            rows=rows,
        )

    @property
    def _flattening_copies(self) -> bool:
        """Whether the values of a box may not lie in the order of rows and features."""
        array, row_axes = self.array, self.axes.row_axes
        sides = zip(array.shape[1:], (array.chunks or ())[1:], strict=False)
        is_padded = any(length % size for length, size in sides)
        is_turned = row_axes != tuple(range(len(row_axes))) or isinstance(array.reader, Transposed)
        return len(array.shape) > 2 and (is_padded or is_turned)

    @property
    def _chunk_layers(self) -> int:
        return self.array.chunks[self.axes.row_axes[0]] if self.array.chunks else 1

    def _layer_bytes(self, box: Box) -> int:
        return max(self._bytes(with_side(box, self.axes.row_axes[0], 0, 1)), 1)

    def _bytes(self, box: Box) -> int:
        return prod(shape_of(box)) * self.array.dtype.itemsize
