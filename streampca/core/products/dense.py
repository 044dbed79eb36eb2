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


def tile_length(breadth: int) -> int:
    """Return the rows in a tile of this many features, or the features in one of as many rows."""
    return max(cached_rows(breadth), min(_LEAST_TILE_LENGTH, _MOST_TILE_CELLS // breadth))


@dataclass(frozen=True, eq=False, kw_only=True)
class DenseCentring:
    """Centres tiles before the product or, where that is as good, leaves the mean for later."""

    centring: Centring
    afterwards: bool

    @classmethod
    def of(cls, scaling: Scaling, dtype: type, stored: np.dtype) -> "DenseCentring":
        """Return the centring for products in `dtype` of values of the type `stored`."""
        centring = replace(Centring.of_scaling(scaling), dtype=dtype)
        afterwards = (
            scaling.scatter.complete
            and stored != np.float16  # Centring converts these faster than NumPy does
            and scaling.within_float32
            and centring.offsets[scaling.live].max() <= NEAR_ZERO
            and bool(np.isfinite(scaling.scale).all())  # a feature of no weight may hold anything
        )
        return cls(centring=centring, afterwards=bool(afterwards))

    @cached_property
    def rest(self) -> Array:
        """What is still to be taken from each row of a tile."""
        return self.centring.mean if self.afterwards else np.zeros(len(self.centring.mean))

    def tile(self, values: Array, buffer: Buffer, columns: slice | None = None) -> Array:
        """Return the values in the product's dtype, centred but for `rest`. A dropped row is 0."""
        dtype = self.centring.dtype
        if self.afterwards:
            by_column = abs(values.strides[0]) < abs(values.strides[1])
            step = values.strides[0 if by_column else 1]
            if values.dtype == dtype and values.flags.aligned and step == values.itemsize:
                return values
            cast = buffer.take(values.shape, dtype, by_column=by_column)
            np.copyto(cast, values)
            return cast
        centring = self.centring if columns is None else self.centring.of_columns(columns)
        centred = centring.centre(values, 0, buffer)
        centred[np.isnan(centred[:, 0])] = 0.0
        return centred


class DenseOperand:
    """A matrix to multiply by (X - mean)ᵀ W (X - mean), for dense rows X."""

    def __init__(self, matrix: Array, centring: DenseCentring) -> None:
        self._centring = centring
        self._matrix: Array = matrix.astype(centring.centring.dtype, copy=False)
        self._offset = (centring.rest @ self._matrix).astype(self._matrix.dtype)

    def sums(self, blocks: Iterable[tuple[Any, Array | None]]) -> ProductSums:
        """Return the share of these values, each with its rows' weights."""
        width, columns = self._matrix.shape
        products, score_sums = np.zeros((width, columns)), np.zeros(columns)
        buffer, length = Buffer(), tile_length(width)
        for values, weights in blocks:
            for start in range(0, values.shape[0], length):
                rows = slice(start, start + length)
                stored, factors = densify(values[rows]), None if weights is None else weights[rows]
                if factors is not None and not factors.all():  # such rows may hold anything
                    stored, factors = stored[factors > 0], factors[factors > 0]
                tile = self._centring.tile(stored, buffer)
                scores = tile @ self._matrix
                scores -= self._offset
                if factors is not None:
                    scores *= factors[:, None]
                products += tile.T @ scores
                score_sums += scores.sum(axis=0)
        return ProductSums(products=products, scores=score_sums)

    def product(self, sums: ProductSums) -> Array:
        """Return the product, given the sums over all the rows."""
        return np.asarray(sums.products - np.multiply.outer(self._centring.rest, sums.scores))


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
    centring: DenseCentring
    multiplier: Array
    with_loadings: bool

    def sums(self, slabs: Iterable[tuple[Array, slice]]) -> SlabSums:
        """Return the share of these slabs, each with the range of its features."""
        dtype = self.centring.centring.dtype
        turned: Array = np.ascontiguousarray(self.matrix.T, dtype)
        matrix_sums = turned.sum(axis=1, dtype=np.float64).astype(dtype)
        products, offset = np.zeros(self.matrix.shape), np.zeros(len(turned))
        found, buffer = [np.zeros((0, len(turned)))], Buffer()
        for slab, span in slabs:
            length = tile_length(len(slab))
            for start in range(0, slab.shape[1], length):
                columns = slice(span.start + start, min(span.start + start + length, span.stop))
                tile = self.centring.tile(slab[:, start : start + length], buffer, columns)
                rest: Array = self.centring.rest[columns].astype(dtype)
                multiplier: Array = self.multiplier[columns].astype(dtype)
                loadings = turned @ tile
                loadings -= np.multiply.outer(matrix_sums, rest)
                loadings *= multiplier
                if self.with_loadings:
                    found.append(loadings.T)
                scaled = loadings * multiplier
                products += tile @ scaled.T
                offset += scaled @ rest
        return SlabSums(products=products - offset, loadings=np.concatenate(found))
