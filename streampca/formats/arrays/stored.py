"""Arrays of any number of dimensions, cut into bands of rows or slabs of features."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.derived.slabs import trimmed
from streampca.data.options import Reading
from streampca.data.schema import Features
from streampca.data.source import Band, Block, Grain, Part, Source, Storage, check_real, row_place
from streampca.errors import InputError

Box = tuple[slice, ...]
Fetch = Callable[[Sequence[Box]], Iterator[Array]]


@dataclass(frozen=True)
class Axes:
    """Which axes count as rows. The others are flattened to features."""

    shape: tuple[int, ...]
    samples: tuple[int, ...]

    @classmethod
    def of(
        cls, shape: Sequence[int], reading: Reading, subject: object, dims: Sequence[Any] = ()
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
        if not axes.features:
            raise InputError(f"{subject}: sample_dims names every dimension, leaving no features.")
        if not axes.width:
            raise InputError(
                f"{subject}: has 0 feature(s) (shape={tuple(shape)}) "
                "while a minimum of 1 is required."
            )
        return axes

    @cached_property
    def features(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.samples)

    @property
    def rows(self) -> int:
        return prod(self.shape[axis] for axis in self.samples)

    @property
    def width(self) -> int:
        return prod(self.shape[axis] for axis in self.features)

    def describe(self) -> Features:
        sizes = {f"dim_{axis}": self.shape[axis] for axis in self.features}
        return Features(self.width, dims=sizes if len(sizes) > 1 else {})

    def flatten(self, values: Array) -> Array:
        if self.features == (1,) and values.ndim == 2:
            return values
        width = prod(values.shape[axis] for axis in self.features)
        return values.transpose(self.samples + self.features).reshape(-1, width)


@dataclass(frozen=True)
class StoredArray:
    """What a format must tell about an array. `fetch` is picklable and yields each box in turn."""

    name: str
    dtype: np.dtype
    axes: Axes
    fetch: Fetch
    storage: Storage = Storage.FILES
    chunks: tuple[int, ...] | None = None  # what is decoded as a whole
    # Memory for reading a box: this many copies of it, and this much beside.
    copies: int = 1
    overhead: int = 0
    least_bytes: int = 0  # of a box, where each costs a request
    bands: Callable[[], list[Band]] | None = None

    def source(self, **more: Any) -> Source:
        check_real(self.dtype, self.name)
        axes = self.axes
        nbytes = axes.rows * axes.width * self.dtype.itemsize
        chunk = self.chunks[axes.features[0]] if self.chunks else 1
        return Source(
            self.name, axes.describe(), self.dtype, axes.rows, nbytes, self.storage,
            self._parts, self._narrowed, chunk * self._layer_width, bands=self.bands, **more,
        )  # fmt: skip

    def _parts(self, grain: Grain, whole: Box | None = None) -> Iterator[Part]:
        axis, whole = self.axes.samples[0], whole or self._whole()
        step = self._band(whole, grain)
        bands = round(grain.part_bytes / max(self._bytes(_with(whole, axis, 0, step)), 1))
        span = step * max(bands, 1)
        extent = grain.span or range(self.axes.shape[axis] if self.axes.rows else 0)
        # Where nothing is decoded, a block can be two bands, which spares the interpreter.
        if not self.chunks and 2 * self._bytes(_with(whole, axis, 0, step)) <= grain.room // 16:
            step *= 2
        for start in extent[::span]:
            stop = min(start + span, extent.stop)
            yield self._part(_with(whole, axis, start, stop), step)

    @property
    def _layer_width(self) -> int:
        """The features at one index of the first feature axis."""
        return self.axes.width // self.axes.shape[self.axes.features[0]]

    def _narrowed(self, grain: Grain, columns: slice) -> Iterator[Part]:
        each = self._layer_width
        first, last = columns.start // each, -(-columns.stop // each)
        inside = slice(columns.start - first * each, columns.stop - first * each)
        box = _with(self._whole(), self.axes.features[0], first, last)
        return (trimmed(part, inside) for part in self._parts(grain, box))

    def _band(self, box: Box, grain: Grain) -> int:
        """How far along the first row axis one block reaches."""
        axis = self.axes.samples[0]
        layer = max(self._bytes(_with(box, axis, 0, 1)), 1)
        layer_rows = max(self.axes.rows // max(self.axes.shape[axis], 1), 1)
        wanted = max(grain.block_rows // layer_rows, 1)
        wanted *= max(self.least_bytes // (wanted * layer), 1)
        chunk = self.chunks[axis] if self.chunks else 1
        step = chunk * max(wanted // chunk, 1)
        # A band of column-wise chunks can be the whole array. It is then read in several goes.
        chunk_bytes = prod(self.chunks or (1,)) * self.dtype.itemsize
        if step * layer > max(grain.room, chunk_bytes):
            step = 1 << max(grain.room // layer, 1).bit_length() - 1
        return step

    def _part(self, box: Box, step: int) -> Part:
        axis = self.axes.samples[0]
        rows = prod(box[axis].stop - box[axis].start for axis in self.axes.samples)
        band = self._bytes(_with(box, axis, 0, min(step, box[axis].stop - box[axis].start)))
        in_order = self.axes.samples == tuple(range(len(self.axes.samples))) or len(box) == 2
        memory = band * (self.copies + (not in_order)) + self.overhead
        read = partial(_read, self.fetch, self.axes, self.name, box, step)
        return Part(read, self._bytes(box), memory, rows)

    def _whole(self) -> Box:
        return tuple(slice(0, length) for length in self.axes.shape)

    def _bytes(self, box: Box) -> int:
        return prod(side.stop - side.start for side in box) * self.dtype.itemsize


def _with(box: Box, axis: int, start: int, stop: int) -> Box:
    return (*box[:axis], slice(start, stop), *box[axis + 1 :])


def _read(fetch: Fetch, axes: Axes, name: str, box: Box, step: int) -> Iterator[Block]:
    axis = axes.samples[0]
    starts = range(box[axis].start, box[axis].stop, step)
    boxes = [_with(box, axis, start, min(start + step, starts.stop)) for start in starts]
    layer_rows = axes.rows // axes.shape[axis]
    for values, start in zip(fetch(boxes), starts, strict=True):
        yield Block(axes.flatten(values), row_place(name, start * layer_rows))
