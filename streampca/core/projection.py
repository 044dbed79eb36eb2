"""Rows to scores and back, a tile at a time. Rows are centred before they are multiplied."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from streampca.core.cells import refuse
from streampca.core.model import Model
from streampca.core.scaling import Scaling
from streampca.core.tiles import Array, Buffer, Shift, cached_rows, densify, is_sparse
from streampca.errors import InputError

# A mean of this many standard deviations costs a float64 score one digit.
_NEAR_ZERO = 10


def score_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64)


def _offsets(mean: Array, scale: Array, variances: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.abs(mean) / scale / np.sqrt(variances))


@dataclass(frozen=True, eq=False)
class Centring:
    """x - mean, with gaps treated as the fit treated them."""

    mean: Array
    mean_rest: Array
    column_mean: Array
    empty: Array
    missing: str
    offsets: Array  # each mean over its column's spread; NaN for a column of zeros
    dtype: type = np.float64

    @classmethod
    def of_model(cls, model: Model, missing: str) -> "Centring":
        offsets = _offsets(model.mean, model.scale, model.column_variance)
        return cls(model.mean, model.mean_rest, model.column_mean, model.empty, missing, offsets)

    @classmethod
    def of_scaling(cls, scaling: Scaling) -> "Centring":
        """For later passes. The first has refused any gap that counts."""
        scatter = scaling.scatter
        missing = "mean" if scatter.missing == "mean" else "drop"
        offsets = _offsets(scaling.mean, scaling.scale, scaling.variances)
        return cls(scaling.mean, scaling.mean_rest, scatter.mean, scatter.empty, missing, offsets)

    def of_columns(self, columns: slice) -> "Centring":
        names = ("mean", "mean_rest", "column_mean", "empty", "offsets")
        return replace(self, **{name: getattr(self, name)[columns] for name in names})

    def of_sparse(self, values: Any) -> Any:
        """The centred block as an operator, if it is sparse and has no gaps."""
        if not is_sparse(values):
            return None
        from streampca.core.sparse import Centred

        return Centred.of(values, self.mean, self.mean_rest, self.far)

    def tiles(self, values: Any, step: int | None = None) -> Iterator[tuple[slice, Array]]:
        """Each tile is valid until the next. A row that is dropped is all NaN."""
        step, buffer = step or cached_rows(len(self.mean)), Buffer()
        for start in range(0, values.shape[0], step):
            rows = slice(start, start + step)
            yield rows, self.centre(densify(values[rows]), start, buffer)

    def centre(self, tile: Array, start: int, buffer: Buffer) -> Array:
        with np.errstate(all="ignore"):
            centred = self._shift.subtract(tile, buffer)
            if self._rest is not None:
                centred -= self._rest
            if self.empty.any():
                np.copyto(centred, 0.0, where=self.empty)
            if np.isfinite(np.dot(centred, self._ones).sum()):
                return centred
        positions = np.arange(start, start + len(tile))
        refuse(np.isinf(centred), positions, infinite=True)
        gaps = np.isnan(centred)
        if self.missing == "error":
            refuse(gaps, positions)
        elif self.missing == "mean":
            np.copyto(centred, self.column_mean - self.mean, where=gaps)
        else:
            centred[gaps.any(axis=1)] = np.nan
        return centred

    @cached_property
    def far(self) -> Array:
        """The columns that must be centred before a float64 product, not after it."""
        return np.asarray(self.offsets > _NEAR_ZERO)

    @cached_property
    def _rest(self) -> Array | None:
        """What the shift leaves. Where the mean is small, it is below the values' rounding."""
        rest = (self.mean - self._shift.row) + self.mean_rest
        return rest.astype(self.dtype) if rest[self.offsets > 1].any() else None

    @cached_property
    def _ones(self) -> Array:
        return np.ones(len(self.mean), self.dtype)

    @cached_property
    def _shift(self) -> Shift:
        return Shift(self.mean, self.dtype)


@dataclass(frozen=True, eq=False)
class Projection:
    """(x - mean) @ matrix."""

    centring: Centring
    matrix: Array
    dtype: np.dtype
    may_round: bool = False  # whether products in `dtype` are accurate enough

    @classmethod
    def of_model(cls, model: Model, missing: str, whiten: bool, dtype: np.dtype) -> "Projection":
        matrix = (model.components / model.scale).T
        variances = model.explained_variance
        # Whitening magnifies the rounding in a weak component.
        weak = whiten and variances[-1] < 1e-2 * variances[0]
        if whiten:
            matrix = matrix * model.inverse_deviation
        sizes = np.abs(matrix).max(axis=1)
        extreme = ((sizes > 1e15) | ((sizes < 1e-15) & (model.scale > 1e10))).any()
        centring = Centring.of_model(model, missing)
        return cls(centring, np.ascontiguousarray(matrix), dtype, not (weak or extreme))

    @property
    def width(self) -> int:
        return int(self.matrix.shape[1])

    def __call__(self, values: Any) -> Array:
        scores = np.empty((values.shape[0], self.width), self.dtype)
        if centred := self.centring.of_sparse(values):
            return np.asarray(centred.times(self.matrix), self.dtype)
        narrow = self.may_round and self.dtype == score_dtype(values.dtype)
        shift, matrix, offset = self._rounded if narrow else self._exact
        has_empty = self.centring.empty.any()
        step, buffer = cached_rows(len(matrix)), Buffer()
        if values.dtype == np.float64 and not (has_empty or self.centring.far.any()):
            shift, offset = None, (self.centring.mean + self.centring.mean_rest) @ matrix
        with np.errstate(all="ignore"):
            for start in range(0, len(scores), step):
                tile, out = densify(values[start : start + step]), scores[start : start + step]
                shifted = shift.subtract(tile, buffer) if shift else tile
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
    def _exact(self) -> tuple[Shift | None, Array, Array]:
        return self._operands(np.dtype(np.float64))

    @cached_property
    def _rounded(self) -> tuple[Shift | None, Array, Array]:
        return self._operands(self.dtype)

    def _operands(self, dtype: np.dtype) -> tuple[Shift | None, Array, Array]:
        with np.errstate(all="ignore"):
            shift = Shift(self.centring.mean, dtype)
            rest = (self.centring.mean - shift.row) + self.centring.mean_rest
            return shift, self.matrix.astype(dtype, copy=False), (rest @ self.matrix).astype(dtype)


@dataclass(frozen=True, eq=False)
class Reconstruction:
    """scores @ matrix + mean. Features that were always missing come back as NaN."""

    matrix: Array
    mean: Array
    dtype: np.dtype

    @classmethod
    def of_model(cls, model: Model, whiten: bool, dtype: np.dtype) -> "Reconstruction":
        matrix = model.components * model.finite_scale
        if whiten:
            matrix *= np.sqrt(model.explained_variance)[:, None]
        return cls(matrix, np.where(model.empty, np.nan, model.mean), dtype)

    @property
    def width(self) -> int:
        return len(self.mean)

    def __call__(self, scores: Any) -> Array:
        scores = densify(scores)
        refuse(np.isinf(scores), np.arange(len(scores)), infinite=True)
        matrix, mean = self._operands
        rows = np.dot(scores.astype(matrix.dtype, copy=False), matrix)
        rows += mean
        return np.asarray(rows, self.dtype)

    @cached_property
    def _operands(self) -> tuple[Array, Array]:
        """In float32 if the result is, unless the model is beyond its range."""
        sizes = np.abs(self.matrix).max(axis=0)
        ordinary = ((sizes < 1e15) & ((sizes > 1e-15) | (sizes == 0))).all()
        dtype = self.dtype if ordinary else np.float64
        return self.matrix.astype(dtype), self.mean.astype(dtype)
