"""Arrays of any number of dimensions, cut into bands of rows or slabs of features."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.derived.gaps import AS_STORED, Coding, with_gaps
from streampca.data.derived.slabs import trimmed
from streampca.data.limits import check_declared
from streampca.data.options import ReadOptions
from streampca.data.provenance import Provenance
from streampca.data.source import (
    IN_FILES,
    Band,
    Block,
    Capabilities,
    Part,
    PartSizing,
    Source,
    row_place,
)
from streampca.data.values import check_real
from streampca.formats.arrays.absent import AbsentChunks, refuse_absent
from streampca.formats.arrays.axes import Axes
from streampca.formats.arrays.boxes import (
    Box,
    Fetch,
    chunk_counts,
    shape_of,
    whole_box,
    with_side,
)

# A block of values that need no decoding is doubled while it stays under this share of the room.
_SMALL_BLOCK_SHARE = 1 / 16


@dataclass(frozen=True, kw_only=True)
class StoredArray:
    """What a format must tell about an array to have it read as a Source."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    fetch: Fetch  # picklable, if the capabilities say that it travels
    capabilities: Capabilities = IN_FILES
    chunks: tuple[int, ...] | None = None  # what is decoded as a whole
    fill: Any = None  # what an absent chunk reads as; None if nothing can be absent
    fetch_filled: Fetch | None = None  # a quicker fetch, which does not look for absent chunks
    # Reading a box takes this many copies of it, and this many bytes beside.
    copies: int = 1
    overhead: int = 0
    least_bytes: int = 0  # of a box, where each costs a request
    bands: Callable[[Axes], list[Band]] | None = None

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
        array = self
        if self.fill is None:
            refuse_absent(reading, self.name)
        else:
            absent = AbsentChunks.of(self.name, self.fill, coding, reading)
            fetch = (self.fetch_filled or self.fetch) if absent.rule == "fill" else self.fetch
            array = replace(self, fetch=partial(absent.fetch, fetch))
            coding = replace(coding, masked=absent.rule == "gap")
        cutter = _Cutter(array=array, axes=axes)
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
        return replace(
            self._fetched_through(_fetch_with_leading_axis),
            shape=(1, *self.shape),
            chunks=(1, *self.chunks) if self.chunks else None,
        )

    def transposed(self) -> StoredArray:
        """Return the array with its axes in reverse order."""
        return replace(
            self._fetched_through(_fetch_transposed),
            shape=self.shape[::-1],
            chunks=self.chunks[::-1] if self.chunks else None,
            copies=self.copies + 1,
        )

    def _fetched_through(self, adapter: Callable[..., Iterator[Array]]) -> StoredArray:
        filled = partial(adapter, self.fetch_filled) if self.fetch_filled else None
        return replace(self, fetch=partial(adapter, self.fetch), fetch_filled=filled, bands=None)


@dataclass(frozen=True, kw_only=True)
class _Cutter:
    """Cuts an array into parts along its first row axis. A layer is one index of that axis."""

    array: StoredArray
    axes: Axes

    def parts(self, sizing: PartSizing) -> Iterator[Part]:
        """Yield parts that hold whole rows."""
        return self._parts_of(whole_box(self.axes.shape), sizing)

    def narrowed(self, sizing: PartSizing, columns: slice) -> Iterator[Part]:
        """Yield parts that hold some of the features, and read little else."""
        layers, inside = self.axes.layers_holding(columns)
        whole = whole_box(self.axes.shape)
        box = with_side(whole, self.axes.feature_axes[0], layers.start, layers.stop)
        return (trimmed(part, inside) for part in self._parts_of(box, sizing))

    def _parts_of(self, box: Box, sizing: PartSizing) -> Iterator[Part]:
        axis = self.axes.row_axes[0]
        layer_bytes = max(self._bytes(with_side(box, axis, 0, 1)), 1)
        block_layers = self._block_layers(layer_bytes, sizing)
        block_bytes = block_layers * layer_bytes
        part_layers = block_layers * max(round(sizing.part_bytes / block_bytes), 1)
        # Longer blocks spare the interpreter.
        if not self.array.chunks and 2 * block_bytes <= sizing.room * _SMALL_BLOCK_SHARE:
            block_layers *= 2
        extent = sizing.span or range(self.axes.shape[axis] if self.axes.rows else 0)
        for start in extent[::part_layers]:
            stop = min(start + part_layers, extent.stop)
            yield self._part(with_side(box, axis, start, stop), block_layers)

    def _block_layers(self, layer_bytes: int, sizing: PartSizing) -> int:
        """Return the layers in one block: whole chunks, unless there is no room for them."""
        chunks = self.array.chunks
        wanted = max(sizing.block_rows // max(self.axes.layer_rows, 1), 1)
        wanted *= max(self.array.least_bytes // (wanted * layer_bytes), 1)
        chunk_layers = chunks[self.axes.row_axes[0]] if chunks else 1
        layers = chunk_layers * max(wanted // chunk_layers, 1)
        if layers * layer_bytes <= max(sizing.room, self._chunk_bytes):
            return layers
        # A band of column-wise chunks can be the whole array. It is then read in several goes.
        fitting = max(sizing.room // layer_bytes, 1)
        return 1 << (fitting.bit_length() - 1)

    def _part(self, box: Box, block_layers: int) -> Part:
        axes, array, lengths = self.axes, self.array, shape_of(box)
        axis = axes.row_axes[0]
        block_bytes = self._bytes(with_side(box, axis, 0, min(block_layers, lengths[axis])))
        rows_lead = axes.row_axes == tuple(range(len(axes.row_axes)))
        copies = array.copies if rows_lead or len(box) == 2 else array.copies + 1
        memory = block_bytes * copies + array.overhead
        if array.chunks and prod(array.chunks[side] for side in axes.feature_axes) < axes.width:
            memory += self._chunk_bytes  # a chunk is decoded beside the block that it joins
        read = partial(_read, array.fetch, axes, name=array.name, box=box, step=block_layers)
        rows = prod(lengths[side] for side in axes.row_axes)
        return Part(read=read, nbytes=self._bytes(box), memory=memory, rows=rows)

    @property
    def _chunk_bytes(self) -> int:
        return prod(self.array.chunks or (1,)) * self.array.dtype.itemsize

    def _bytes(self, box: Box) -> int:
        return prod(shape_of(box)) * self.array.dtype.itemsize


def _read(fetch: Fetch, axes: Axes, *, name: str, box: Box, step: int) -> Iterator[Block]:
    axis = axes.row_axes[0]
    starts = range(box[axis].start, box[axis].stop, step)
    boxes = [with_side(box, axis, start, min(start + step, starts.stop)) for start in starts]
    for values, start in zip(fetch(boxes), starts, strict=True):
        yield Block(values=axes.flatten(values), place=row_place(name, start * axes.layer_rows))


def _fetch_with_leading_axis(fetch: Fetch, boxes: Sequence[Box]) -> Iterator[Array]:
    return (values[np.newaxis] for values in fetch([box[1:] for box in boxes]))


def _fetch_transposed(fetch: Fetch, boxes: Sequence[Box]) -> Iterator[Array]:
    return (values.T for values in fetch([box[::-1] for box in boxes]))
