"""Arrays of any number of dimensions, cut into bands of rows or slabs of features."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.derived.slabs import trimmed
from streampca.data.options import ReadOptions
from streampca.data.provenance import Provenance
from streampca.data.schema import Grid, Plain, Schema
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
from streampca.errors import InputError

Box = tuple[slice, ...]
Fetch = Callable[[Sequence[Box]], Iterator[Array]]


@dataclass(frozen=True)
class Axes:
    """Which axes count as rows. The others are flattened to features."""

    shape: tuple[int, ...]
    row_axes: tuple[int, ...]

    @classmethod
    def of(
        cls, shape: Sequence[int], reading: ReadOptions, subject: object, dims: Sequence[Any] = ()
    ) -> "Axes":
        if len(shape) < 2:
            raise InputError(
                f"{subject}: Expected 2D array, got {len(shape)}D array instead. Reshape your data "
                "to rows × features: reshape(-1, 1) for one feature, reshape(1, -1) for one row."
            )
        numbers = {str(axis): axis % len(shape) for axis in range(-len(shape), len(shape))}
        known = numbers | {str(dim): axis for axis, dim in enumerate(dims)}
        wanted = [str(dim) for dim in reading.sample_dims or (0,)]
        if unknown := [dim for dim in wanted if dim not in known]:
            if reading.given("sample_dims"):
                there = ", ".join(map(str, dims or range(len(shape))))
                raise InputError(
                    f'{subject}: has no dimension "{unknown[0]}" (sample_dims). It has {there}.'
                )
            wanted = ["0"]
        axes = cls(tuple(shape), tuple(dict.fromkeys(known[dim] for dim in wanted)))
        if not axes.feature_axes:
            raise InputError(f"{subject}: sample_dims names every dimension, leaving no features.")
        if not axes.width:
            raise InputError(
                f"{subject}: has 0 feature(s) (shape={tuple(shape)}) "
                "while a minimum of 1 is required."
            )
        return axes

    @cached_property
    def feature_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.row_axes)

    @property
    def rows(self) -> int:
        return prod(self.shape[axis] for axis in self.row_axes)

    @property
    def width(self) -> int:
        return prod(self.shape[axis] for axis in self.feature_axes)

    def describe(self) -> Schema:
        sizes = {f"dim_{axis}": self.shape[axis] for axis in self.feature_axes}
        return Schema(width=self.width, layout=Grid(dims=sizes) if len(sizes) > 1 else Plain())

    def flatten(self, values: Array) -> Array:
        if self.feature_axes == (1,) and values.ndim == 2:
            return values
        width = prod(values.shape[axis] for axis in self.feature_axes)
        return values.transpose(self.row_axes + self.feature_axes).reshape(-1, width)


@dataclass(frozen=True)
class StoredArray:
    """What a format must tell about an array. `fetch` is picklable and yields each box in turn."""

    name: str
    dtype: np.dtype
    axes: Axes
    fetch: Fetch
    capabilities: Capabilities = IN_FILES
    chunks: tuple[int, ...] | None = None  # what is decoded as a whole
    # Memory for reading a box: this many copies of it, and this much beside.
    copies: int = 1
    overhead: int = 0
    least_bytes: int = 0  # of a box, where each costs a request
    bands: Callable[[], list[Band]] | None = None

    def source(self, provenance: Provenance) -> Source:
        check_real(self.dtype, self.name)
        axes = self.axes
        nbytes = axes.rows * axes.width * self.dtype.itemsize
        chunk = self.chunks[axes.feature_axes[0]] if self.chunks else 1
        return Source(
            name=self.name,
            schema=axes.describe(),
            dtype=self.dtype,
            rows=axes.rows,
            nbytes=nbytes,
            capabilities=self.capabilities,
            parts=self._parts,
            narrowed=self._narrowed,
            chunk_width=chunk * self._layer_width,
            bands=self.bands,
            provenance=provenance,
        )

    def _parts(self, sizing: PartSizing, whole: Box | None = None) -> Iterator[Part]:
        axis, whole = self.axes.row_axes[0], whole or self._whole()
        step = self._band(whole, sizing)
        bands = round(sizing.part_bytes / max(self._bytes(_with(whole, axis, 0, step)), 1))
        span = step * max(bands, 1)
        extent = sizing.span or range(self.axes.shape[axis] if self.axes.rows else 0)
        # Where nothing is decoded, a block can be two bands, which spares the interpreter.
        if not self.chunks and 2 * self._bytes(_with(whole, axis, 0, step)) <= sizing.room // 16:
            step *= 2
        for start in extent[::span]:
            stop = min(start + span, extent.stop)
            yield self._part(_with(whole, axis, start, stop), step)

    @property
    def _layer_width(self) -> int:
        """The features at one index of the first feature axis."""
        return self.axes.width // self.axes.shape[self.axes.feature_axes[0]]

    def _narrowed(self, sizing: PartSizing, columns: slice) -> Iterator[Part]:
        each = self._layer_width
        first, last = columns.start // each, -(-columns.stop // each)
        inside = slice(columns.start - first * each, columns.stop - first * each)
        box = _with(self._whole(), self.axes.feature_axes[0], first, last)
        return (trimmed(part, inside) for part in self._parts(sizing, box))

    def _band(self, box: Box, sizing: PartSizing) -> int:
        """How far along the first row axis one block reaches."""
        axis = self.axes.row_axes[0]
        layer = max(self._bytes(_with(box, axis, 0, 1)), 1)
        layer_rows = max(self.axes.rows // max(self.axes.shape[axis], 1), 1)
        wanted = max(sizing.block_rows // layer_rows, 1)
        wanted *= max(self.least_bytes // (wanted * layer), 1)
        chunk = self.chunks[axis] if self.chunks else 1
        step = chunk * max(wanted // chunk, 1)
        # A band of column-wise chunks can be the whole array. It is then read in several goes.
        chunk_bytes = prod(self.chunks or (1,)) * self.dtype.itemsize
        if step * layer > max(sizing.room, chunk_bytes):
            step = 1 << max(sizing.room // layer, 1).bit_length() - 1
        return step

    def _part(self, box: Box, step: int) -> Part:
        axis = self.axes.row_axes[0]
        rows = prod(box[axis].stop - box[axis].start for axis in self.axes.row_axes)
        band = self._bytes(_with(box, axis, 0, min(step, box[axis].stop - box[axis].start)))
        in_order = self.axes.row_axes == tuple(range(len(self.axes.row_axes))) or len(box) == 2
        memory = band * (self.copies + (not in_order)) + self.overhead
        read = partial(_read, self.fetch, self.axes, self.name, box, step)
        return Part(read=read, nbytes=self._bytes(box), memory=memory, rows=rows)

    def _whole(self) -> Box:
        return tuple(slice(0, length) for length in self.axes.shape)

    def _bytes(self, box: Box) -> int:
        return prod(side.stop - side.start for side in box) * self.dtype.itemsize


def _with(box: Box, axis: int, start: int, stop: int) -> Box:
    return (*box[:axis], slice(start, stop), *box[axis + 1 :])


def _read(fetch: Fetch, axes: Axes, name: str, box: Box, step: int) -> Iterator[Block]:
    axis = axes.row_axes[0]
    starts = range(box[axis].start, box[axis].stop, step)
    boxes = [_with(box, axis, start, min(start + step, starts.stop)) for start in starts]
    layer_rows = axes.rows // axes.shape[axis]
    for values, start in zip(fetch(boxes), starts, strict=True):
        yield Block(values=axes.flatten(values), place=row_place(name, start * layer_rows))
