"""Products of dense centred rows with a few columns, a cached tile at a time."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from streampca.core.model.centring import Centring
from streampca.core.model.scaling import Scaling
from streampca.core.products.sums import ProductSums
from streampca.core.tiles import NEAR_ZERO, Array, Buffer, cached_rows, densify

# Each tile goes through the whole of the other matrix, so it needs this many rows or features,
# if these cells allow it.
_LEAST_TILE_LENGTH, _MOST_TILE_CELLS = 256, 1 << 22

# The compiled loop gains about 3 ns a cell in a fit, and takes a tenth of a second to start.
CELLS_WORTH_COMPILING = 4e7
# Where it reads a slab in place, tiles this many times as wide let memory keep up.
_WIDER_IN_PLACE = 3

# Narrow values whose mean is within this many deviations can be multiplied in float64 as they
# are: that rounds them far less than storing them did.
_NEAR_ZERO_IF_WIDENED = 1000.0


def tile_length(breadth: int) -> int:
    """Return the rows in a tile of this many features, or the features in one of as many rows."""
    return max(cached_rows(breadth), min(_LEAST_TILE_LENGTH, _MOST_TILE_CELLS // breadth))


@dataclass(frozen=True, eq=False, kw_only=True)
class DenseTiles:
    """Prepares and multiplies tiles. It leaves the mean for later where that is as accurate."""

    dtype: type
    # It goes to the workers in every pass, so it is left out where it is not needed.
    centring: Centring | None
    rest: Array  # what is still to be taken from each row of a tile
    empty: Array  # the columns that are all NaN
    compiled: bool  # whether to multiply by the compiled loop, where it can

    @classmethod
    def of(cls, scaling: Scaling, dtype: type, stored: np.dtype) -> "DenseTiles":
        """Return the way to make products in `dtype` of values of the type `stored`."""
        centring = replace(Centring.of_scaling(scaling), dtype=dtype)
        is_widened = dtype is np.float64 and np.can_cast(stored, np.float32)
        near_zero = _NEAR_ZERO_IF_WIDENED if is_widened else NEAR_ZERO
        afterwards = (
            not (scaling.scatter.dropped or scaling.scatter.filled)
            and stored != np.float16  # Centring converts these faster than NumPy does
            and scaling.within_float32
            and centring.offsets[scaling.live].max() <= near_zero
            and bool(np.isfinite(scaling.scale).all())  # a feature of no weight may hold anything
        )
        compiled = scaling.scatter.rows * len(scaling.scale) >= CELLS_WORTH_COMPILING
        return cls(
            dtype=dtype,
            centring=None if afterwards else centring,
            rest=centring.mean if afterwards else np.zeros(len(centring.mean)),
            empty=centring.empty,
            compiled=compiled,
        )

    @property
    def afterwards(self) -> bool:
        """Whether the mean is taken from the products, and not from the tiles."""
        return self.centring is None

    @cached_property
    def _leaves_empty_columns(self) -> bool:
        """Whether stored values are used although some columns are all NaN."""
        return self.afterwards and bool(self.empty.any())

    def reads_in_place(self, values: Array) -> bool:
        """Say whether the compiled loop takes these values as they are stored."""
        return self.afterwards and self._is_compiled_for(values)

    def multiply(self, thin: Array, tile: Array) -> Array:
        """Return a few rows times a tile, or times its transpose."""
        if not self._is_compiled_for(tile):
            return np.asarray(thin @ tile)
        from streampca.core.products.thin import multiply

        return multiply(thin, tile, nan_as_zero=self._leaves_empty_columns)

    def _is_compiled_for(self, values: Array) -> bool:
        if not self.compiled:
            return False
        from streampca.core.products.thin import can_multiply

        return can_multiply(values)

    def tile(self, values: Array, buffer: Buffer, columns: slice | None = None) -> Array:
        """Return the values for `multiply`, centred but for `rest`. A dropped row is all zero."""
        dtype = self.dtype
        if self.reads_in_place(values):
            return values
        if self.centring is None:
            by_column = abs(values.strides[0]) < abs(values.strides[1])
            step = values.strides[0 if by_column else 1]
            suits = values.dtype == dtype and values.flags.aligned and step == values.itemsize
            if suits and not self._leaves_empty_columns:
                return values
            cast = buffer.take(values.shape, dtype, by_column=by_column)
            np.copyto(cast, values)
            if self._leaves_empty_columns:
                np.copyto(cast, 0.0, where=self.empty[columns or slice(None)])
            return cast
        centring = self.centring if columns is None else self.centring.of_columns(columns)
        centred = centring.centre(values, 0, buffer)
        centred[np.isnan(centred[:, 0])] = 0.0
        return centred


class DenseOperand:
    """A matrix to multiply by (X - mean)ᵀ W (X - mean), for dense rows X."""

    def __init__(self, matrix: Array, tiles: DenseTiles) -> None:
        self._tiles = tiles
        self._turned: Array = np.ascontiguousarray(matrix.T, tiles.dtype)
        self._offset = (self._turned @ tiles.rest).astype(self._turned.dtype)

    def sums(self, blocks: Iterable[tuple[Any, Array | None]]) -> ProductSums:
        """Return the share of these values, each with its rows' weights."""
        columns, width = self._turned.shape
        products, score_sums = np.zeros((columns, width)), np.zeros(columns)
        buffer, length = Buffer(), tile_length(width)
        for values, weights in blocks:
            for start in range(0, values.shape[0], length):
                rows = slice(start, start + length)
                stored, factors = densify(values[rows]), None if weights is None else weights[rows]
                if factors is not None and not factors.all():  # such rows may hold anything
                    stored, factors = stored[factors > 0], factors[factors > 0]
                tile = self._tiles.tile(stored, buffer)
                scores = self._tiles.multiply(self._turned, tile.T)
                scores -= self._offset[:, None]
                if factors is not None:
                    scores *= factors
                products += self._tiles.multiply(scores, tile)
                score_sums += scores.sum(axis=1)
        return ProductSums(products=products, scores=score_sums)

    def product(self, sums: ProductSums) -> Array:
        """Return the product, given the sums over all the rows."""
        return np.asarray(sums.products.T - np.multiply.outer(self._tiles.rest, sums.scores))


@dataclass(frozen=True, kw_only=True)
class SlabSums:
    """Z Zᵀ @ matrix over some features, and Zᵀ @ matrix for those features if it is wanted."""

    products: Array
    loadings: Array

    def __add__(self, other: "SlabSums") -> "SlabSums":
        return SlabSums(
            products=self.products + other.products,
            loadings=np.concatenate([self.loadings, other.loadings]),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class SlabOperand:
    """A matrix to multiply by Z Zᵀ, where Z is (X - mean) * multiplier."""

    matrix: Array
    tiles: DenseTiles
    multiplier: Array
    with_loadings: bool

    def sums(self, slabs: Iterable[tuple[Array, slice]]) -> SlabSums:
        """Return the share of these slabs, each with the range of its features."""
        dtype = self.tiles.dtype
        turned: Array = np.ascontiguousarray(self.matrix.T, dtype)
        matrix_sums = turned.sum(axis=1, dtype=np.float64).astype(dtype)
        products, offset = np.zeros(turned.shape), np.zeros(len(turned))
        found, buffer = [np.zeros((0, len(turned)))], Buffer()
        for slab, span in slabs:
            length = tile_length(len(slab))
            if self.tiles.reads_in_place(slab):
                length *= _WIDER_IN_PLACE
            for start in range(0, slab.shape[1], length):
                columns = slice(span.start + start, min(span.start + start + length, span.stop))
                tile = self.tiles.tile(slab[:, start : start + length], buffer, columns)
                rest: Array = self.tiles.rest[columns].astype(dtype)
                multiplier: Array = self.multiplier[columns].astype(dtype)
                loadings = self.tiles.multiply(turned, tile)
                loadings -= np.multiply.outer(matrix_sums, rest)
                loadings *= multiplier
                if self.with_loadings:
                    found.append(loadings.T)
                scaled = loadings * multiplier
                products += self.tiles.multiply(scaled, tile.T)
                offset += scaled @ rest
        return SlabSums(products=products.T - offset, loadings=np.concatenate(found))
