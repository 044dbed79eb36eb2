"""What the tasks of the Gram solver do with their slabs.

Turned on its side, a slab is a block of rows with n columns, so the same accumulator serves.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from streampca.core.kernels.accumulator import Accumulator
from streampca.core.kernels.precision import FastProducts
from streampca.core.kernels.protocol import Kernel
from streampca.core.model.centring import Centring
from streampca.core.model.options import Options
from streampca.core.model.scaling import Scaling
from streampca.core.stats.scatter import Scatter
from streampca.core.tiles import Array, Buffer, product_rows
from streampca.data.bad_cells import placed
from streampca.data.memory.gathered import Gathered
from streampca.data.schema import Schema
from streampca.data.source import Block, Part
from streampca.solvers.steps import Stacked, blocks, slab_statistics

# Beside a slab's own bytes, Gathered needs room to align its blocks.
_ALIGNMENT_BYTES = 64


@dataclass(frozen=True, eq=False, kw_only=True)
class SlabReader:
    """Centres, scales and weights the values of slabs."""

    centring: Centring
    multiplier: Array
    roots: Array  # of the rows' weights; 0 for a row that is dropped

    def tiles(self, slab: Iterable[Block], columns: slice) -> Iterator[tuple[slice, Array]]:
        """Yield a slab's rows, centred. Those that do not count are zero."""
        centring, start = self.centring.of_columns(columns), 0
        for block in slab:
            with placed(block, columns.start):
                for _, centred in centring.tiles(block.values):
                    rows = slice(start, start + len(centred))
                    centred[self.roots[rows] == 0] = 0.0
                    yield rows, centred
                    start = rows.stop

    def turned(
        self, slab: Iterable[Block], columns: slice, *, in_float32: bool, buffer: Buffer
    ) -> Array:
        """Return the slab centred, scaled and weighted, with a row for each feature."""
        multiplier = self.multiplier[columns]
        dtype = np.float32 if in_float32 else np.float64
        out = buffer.take((len(self.roots), len(multiplier)), dtype)
        for rows, centred in self.tiles(slab, columns):
            np.multiply(centred, multiplier, out=out[rows])
        if self.roots.min() < 1:
            out *= self.roots[:, None]
        return out.T


@dataclass(frozen=True, kw_only=True)
class SelfScaled:
    """The statistics of some columns, and the products of the rows over those columns."""

    columns: Scatter
    products: Scatter

    def __add__(self, other: "SelfScaled") -> "SelfScaled":
        columns = Scatter.side_by_side([self.columns, other.columns])
        return SelfScaled(columns=columns, products=self.products + other.products)


@dataclass(frozen=True, kw_only=True)
class SelfScalingFold:
    """Finds the statistics of the columns and the products of the rows in one reading."""

    options: Options
    schema: Schema
    dtype: np.dtype
    rows: int
    fast: FastProducts | None
    compiled: bool
    kernels: Sequence[type[Kernel]]

    def __call__(self, parts: Sequence[Part]) -> SelfScaled:
        accumulator = Accumulator(
            self.rows, fast=self.fast, compiled=self.compiled, kernels=self.kernels
        )
        buffer, statistics = Buffer(), []
        for columns, slab in self._held_slabs(parts):
            scatter = self._statistics(slab, columns)
            statistics.append(scatter)
            weights = None if self.schema.weights is None else self.schema.weights[columns]
            scaling = Scaling.of(scatter, self.options, weights, whole=False)
            if len(scaling.live):
                accumulator.add(self._turned(slab, scaling, buffer))
        return SelfScaled(columns=Scatter.side_by_side(statistics), products=accumulator.result())

    def _held_slabs(self, parts: Sequence[Part]) -> Iterator[tuple[slice, list[Block]]]:
        """Yield slabs no wider than a tile, whose blocks can be gone through twice."""
        widest = max(part.extent for part in parts)
        held = Gathered(self.rows * widest * self.dtype.itemsize + _ALIGNMENT_BYTES)
        for part in parts:
            held.clear()
            for block in part.read():
                held.add(block)
            slab, first, width = held.blocks(), part.columns.start, part.extent
            count = ceil(width / product_rows(self.rows))
            for number in range(count):
                start, stop = width * number // count, width * (number + 1) // count
                narrow = [replace(block, values=block.values[:, start:stop]) for block in slab]
                yield slice(first + start, first + stop), narrow

    def _statistics(self, slab: Sequence[Block], columns: slice) -> Scatter:
        accumulator = Accumulator(
            columns.stop - columns.start,
            self.options.missing,
            diagonal=True,
            may_be_empty=not self.schema.is_table,
            kernels=self.kernels,
        )
        return slab_statistics(accumulator, slab, columns)

    def _turned(self, slab: Sequence[Block], scaling: Scaling, buffer: Buffer) -> Array:
        centring, multiplier = Centring.of_scaling(scaling), scaling.multiplier
        in_float32 = self.fast is not None and scaling.within_float32
        if in_float32:
            centring = replace(centring, dtype=np.float32)
            multiplier = multiplier.astype(np.float32)
        reader = SlabReader(centring=centring, multiplier=multiplier, roots=np.ones(self.rows))
        return reader.turned(slab, slice(0, len(multiplier)), in_float32=in_float32, buffer=buffer)


def products(
    reader: SlabReader,
    parts: Sequence[Part],
    *,
    start: Callable[[], Accumulator],
    in_float32: bool,
    rotation: Array | None,
) -> Scatter:
    """Sum the products of the rows over these slabs, after mixing the rows by `rotation`."""
    accumulator, buffer = start(), Buffer()
    for part in parts:
        slab = reader.turned(part.read(), part.columns, in_float32=in_float32, buffer=buffer)
        if rotation is None:
            accumulator.add(slab)
            continue
        step = product_rows(len(rotation))
        for first in range(0, len(slab), step):
            accumulator.add(slab[first : first + step] @ rotation)
    return accumulator.result()


def components(left: Array, reader: SlabReader, parts: Sequence[Part]) -> Stacked:
    """Return Zᵀ @ left for the features of these slabs, where Z is as the reader makes it."""
    weighted, pieces = left * reader.roots[:, None], []
    for part in parts:
        multiplier = reader.multiplier[part.columns]
        total = np.zeros((left.shape[1], len(multiplier)))
        for rows, centred in reader.tiles(part.read(), part.columns):
            total += np.dot(weighted[rows].T, centred)
        pieces.append((total * multiplier).T)
    return Stacked(rows=np.vstack(pieces))


def row_weights(centring: Centring, parts: Sequence[Part]) -> Stacked:
    """Return each row's weight, or 0 if it is dropped: a slab cannot see a gap in another."""
    found = [np.zeros(0)]
    for block in blocks(parts):
        with placed(block):
            for rows, centred in centring.tiles(block.values):
                weights = 1.0 if block.weights is None else block.weights[rows]
                found.append(np.where(np.isnan(centred[:, 0]), 0.0, weights))
    return Stacked(rows=np.concatenate(found))
