"""Rows to scores and back, a tile at a time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streampca.core.cells import refuse
from streampca.core.model.centring import Centring
from streampca.core.model.model import Model
from streampca.core.tiles import NEAR_ZERO, Array, Buffer, Shift, cached_rows, densify, suits_blas
from streampca.errors import InputError

# Whitening magnifies the rounding in a component with less than this share of the top variance.
_WEAK_SHARE = 1e-2
# Factors within this range of 1 leave float32 room for their products with the data.
_FLOAT32_RANGE = 1e15
# With a scale above this, a tiny factor belongs to large values and cannot be neglected.
_LARGE_SCALE = 1e10


def score_dtype(dtype: np.dtype) -> np.dtype:
    """Return the dtype of the scores for input of this dtype."""
    return np.dtype(np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64)


@dataclass(frozen=True, eq=False, kw_only=True)
class Projection:
    """A function from a block to (x - mean) @ matrix."""

    centring: Centring
    matrix: Array
    dtype: np.dtype
    may_round: bool = False  # whether products in `dtype`, or before centring, are accurate enough

    @classmethod
    def of_model(cls, model: Model, missing: str, whiten: bool, dtype: np.dtype) -> "Projection":
        """Return the projection onto a model's components."""
        matrix = (model.components / model.scale).T
        variances = model.explained_variance
        weak = whiten and variances[-1] < _WEAK_SHARE * variances[0]
        if whiten:
            matrix = matrix * model.inverse_deviation
        sizes = np.abs(matrix).max(axis=1)
        tiny = (sizes < 1 / _FLOAT32_RANGE) & (model.scale > _LARGE_SCALE)
        extreme = (tiny | (sizes > _FLOAT32_RANGE)).any()
        return cls(
            centring=Centring.of_model(model, missing),
            matrix=np.ascontiguousarray(matrix),
            dtype=dtype,
            may_round=not (weak or extreme),
        )

    @property
    def width(self) -> int:
        """The number of scores in a row."""
        return int(self.matrix.shape[1])

    def __call__(self, values: Any) -> Array:
        if centred := self.centring.of_sparse(values, NEAR_ZERO if self.may_round else 1.0):
            return np.asarray(centred.times(self.matrix), self.dtype)
        scores = np.empty((values.shape[0], self.width), self.dtype)
        cheap = self.may_round and self.dtype == score_dtype(values.dtype)
        shift, matrix, offset = self._rounded if cheap else self._exact
        has_empty = self.centring.empty.any()
        step, buffer = cached_rows(len(matrix)), Buffer()
        as_it_is = cheap and values.dtype == np.float64 and suits_blas(values)
        projected_mean = self._projected_mean if as_it_is else None
        if projected_mean is not None:
            offset = projected_mean
        with np.errstate(all="ignore"):
            for start in range(0, len(scores), step):
                tile, out = densify(values[start : start + step]), scores[start : start + step]
                shifted = shift.subtract(tile, buffer) if projected_mean is None else tile
                if has_empty:
                    np.copyto(shifted, 0.0, where=self.centring.empty)
                np.subtract(shifted @ matrix, offset, out=out)
                # A NaN or inf in a row reaches every score of that row.
                if not np.isfinite(out.sum()):
                    out[:] = self.centring.centre(tile, start, buffer) @ self.matrix
                    if np.isinf(out).any():
                        raise InputError(
                            f"A score is too large for {self.dtype}. Rescale the data."
                        )
        return scores

    @cached_property
    def _projected_mean(self) -> Array | None:
        """The mean's own scores, or None where rows must be centred before the product."""
        centring = self.centring
        if centring.empty.any() or (centring.offsets > NEAR_ZERO).any():
            return None
        return np.asarray(centring.mean @ self.matrix)

    @cached_property
    def _exact(self) -> tuple[Shift, Array, Array]:
        return self._operands(np.dtype(np.float64))

    @cached_property
    def _rounded(self) -> tuple[Shift, Array, Array]:
        return self._operands(self.dtype)

    def _operands(self, dtype: np.dtype) -> tuple[Shift, Array, Array]:
        """Return the shift, the matrix, and the scores of what the shift leaves of the mean."""
        with np.errstate(all="ignore"):
            shift = Shift(self.centring.mean, dtype)
            rest = (self.centring.mean - shift.row) + self.centring.mean_rest
            return shift, self.matrix.astype(dtype, copy=False), (rest @ self.matrix).astype(dtype)


@dataclass(frozen=True, eq=False, kw_only=True)
class Reconstruction:
    """A function from scores to rows. Features that were always missing come back as NaN."""

    matrix: Array
    mean: Array
    dtype: np.dtype

    @classmethod
    def of_model(cls, model: Model, whiten: bool, dtype: np.dtype) -> "Reconstruction":
        """Return the inverse of a model's projection."""
        matrix = model.components * model.finite_scale
        if whiten:
            matrix *= np.sqrt(model.explained_variance)[:, None]
        return cls(matrix=matrix, mean=np.where(model.empty, np.nan, model.mean), dtype=dtype)

    def __call__(self, scores: Any) -> Array:
        scores = densify(scores)
        refuse(np.isinf(scores), np.arange(len(scores)), infinite=True)
        matrix, mean = self._operands
        rows = np.dot(scores.astype(matrix.dtype, copy=False), matrix)
        rows += mean
        return np.asarray(rows, self.dtype)

    @cached_property
    def _operands(self) -> tuple[Array, Array]:
        """The matrix and the mean: in float32 if the result is, unless beyond its range."""
        sizes = np.abs(self.matrix).max(axis=0)
        ordinary = ((sizes < _FLOAT32_RANGE) & ((sizes > 1 / _FLOAT32_RANGE) | (sizes == 0))).all()
        dtype = self.dtype if ordinary else np.float64
        return self.matrix.astype(dtype), self.mean.astype(dtype)
