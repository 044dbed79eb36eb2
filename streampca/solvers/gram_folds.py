"""What the tasks of the Gram solver do with their slabs.

Turned on its side, a slab is a block of rows with n columns, so the same accumulator serves.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streampca.core.kernels.accumulator import Accumulator
from streampca.core.kernels.dense import FastProducts
from streampca.core.model.centring import Centring
from streampca.core.model.options import Options
from streampca.core.model.scaling import Scaling
from streampca.core.stats.scatter import Scatter
from streampca.core.tiles import Array, Buffer, product_rows
from streampca.data.bad_cells import placed
from streampca.data.gathered import Gathered
from streampca.data.schema import Schema
from streampca.data.source import Block, Part
from streampca.solvers.steps import Stacked, blocks


@dataclass(frozen=True, eq=False)
class Slabs:
    centring: Centring
    multiplier: Array
    roots: Array  # of the rows' weights; 0 for a row that is dropped

    def tiles(self, slab: Iterable[Block], columns: slice) -> Iterator[tuple[slice, Array]]:
        """A slab's rows, centred. Those that do not count are zero."""
        centring, start = self.centring.of_columns(columns), 0
        for block in slab:
            with placed(block, columns.start):
                for _, centred in centring.tiles(block.values):
                    rows = slice(start, start := start + len(centred))
                    centred[self.roots[rows] == 0] = 0.0
                    yield rows, centred

    def turned(self, slab: Iterable[Block], columns: slice, narrow: bool, buffer: Buffer) -> Array:
        """Centred, scaled and weighted, with a row for each feature."""
        multiplier = self.multiplier[columns]
        out = buffer.take((len(self.roots), len(multiplier)), "f4" if narrow else "f8")
        for rows, centred in self.tiles(slab, columns):
            np.multiply(centred, multiplier, out=out[rows])
        if self.roots.min() < 1:
            out *= self.roots[:, None]
        return out.T


@dataclass(frozen=True)
class Measured:
    columns: Scatter
    products: Scatter

    def __add__(self, other: "Measured") -> "Measured":
        columns = Scatter.side_by_side([self.columns, other.columns])
        return Measured(columns, self.products + other.products)


def self_scaled(
    options: Options,
    schema: Schema,
    dtype: np.dtype,
    rows: int,
    leading: FastProducts | None,
    parts: Sequence[Part],
) -> Measured:
    """The statistics of the columns and the products of the rows, from one reading."""
    accumulator, buffer, found = Accumulator(rows, leading=leading), Buffer(), []
    for columns, slab in _held(parts, rows, dtype):
        width = columns.stop - columns.start
        statistics = Accumulator(width, options.missing, True, may_be_empty=not schema.is_table)
        for block in slab:
            with placed(block, columns.start):
                statistics.add(block.values, None, block.place)
        with placed(slab[0], columns.start):
            found.append(statistics.result())
        weights = None if schema.weights is None else schema.weights[columns]
        scaling = Scaling.of(found[-1], options, weights, whole=False)
        if len(scaling.live):
            centring, multiplier = Centring.of_scaling(scaling), scaling.multiplier
            if narrow := leading is not None and scaling.within_float32:
                centring = replace(centring, dtype=np.float32)
                multiplier = multiplier.astype(np.float32)
            reader = Slabs(centring, multiplier, np.ones(rows))
            accumulator.add(reader.turned(slab, slice(0, width), narrow, buffer))
    return Measured(Scatter.side_by_side(found), accumulator.result())


def _held(parts: Sequence[Part], rows: int, dtype: np.dtype) -> Iterator[tuple[slice, list[Block]]]:
    """Slabs no wider than a tile, whose blocks can be gone through twice."""
    widest = max(part.columns.stop - part.columns.start for part in parts)
    held = Gathered(rows * widest * dtype.itemsize + 64)
    for part in parts:
        held.clear()
        for block in part.read():
            held.add(block)
        slab, span = held.blocks(), part.columns
        width = span.stop - span.start
        count = -(-width // product_rows(rows))
        for number in range(count):
            start, stop = width * number // count, width * (number + 1) // count
            cut = [replace(block, values=block.values[:, start:stop]) for block in slab]
            yield slice(span.start + start, span.start + stop), cut


def products(
    leading: FastProducts | None, rotation: Array | None, reader: Slabs, parts: Sequence[Part]
) -> Scatter:
    accumulator, buffer = Accumulator(len(reader.roots), leading=leading), Buffer()
    for part in parts:
        slab = reader.turned(part.read(), part.columns, leading is not None, buffer)
        step = len(slab) if rotation is None else product_rows(len(rotation))
        for start in range(0, len(slab), step):
            tile = slab[start : start + step]
            accumulator.add(tile if rotation is None else tile @ rotation)
    return accumulator.result()


def components(left: Array, reader: Slabs, parts: Sequence[Part]) -> Stacked:
    weighted, pieces = left * reader.roots[:, None], []
    for part in parts:
        multiplier = reader.multiplier[part.columns]
        total = np.zeros((left.shape[1], len(multiplier)))
        for rows, centred in reader.tiles(part.read(), part.columns):
            total += np.dot(weighted[rows].T, centred)
        pieces.append((total * multiplier).T)
    return Stacked(np.vstack(pieces))


def row_weights(centring: Centring, parts: Sequence[Part]) -> Stacked:
    """A slab cannot tell that a row has a gap in another slab."""
    found = [np.zeros(0)]
    for block in blocks(parts):
        with placed(block):
            for rows, centred in centring.tiles(block.values):
                weights = 1.0 if block.weights is None else block.weights[rows]
                found.append(np.where(np.isnan(centred[:, 0]), 0.0, weights))
    return Stacked(np.concatenate(found))
