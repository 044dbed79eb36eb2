"""Rows to scores and back, a tile at a time."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streampca.core.cells import refuse
from streampca.core.kernels.sparse import is_ordinary
from streampca.core.model.centring import Centring
from streampca.core.model.clipping import Clamp
from streampca.core.model.model import Model
from streampca.core.products.panels import SparseCentring, SparseOperand
from streampca.core.tiles import (
    NEAR_ZERO,
    Array,
    Buffer,
    Shift,
    cached_rows,
    densify,
    is_sparse,
    suits_blas,
)
from streampca.errors import InputError

# Whitening magnifies the rounding in a component with less than this share of the top variance.
_WEAK_SHARE = 1e-2
# Factors within this range of 1 leave float32 room for their products with the data.
_FLOAT32_RANGE = 1e15
# With a scale above this, a tiny factor belongs to large values and cannot be neglected.
_LARGE_SCALE = 1e10
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def score_dtype(dtype: np.dtype) -> np.dtype:
    """Return the dtype of the scores for input of this dtype."""
    return _FLOAT32 if dtype.kind == "f" and dtype.itemsize <= 4 else _FLOAT64


@dataclass(frozen=True, eq=False, kw_only=True)
class Projection:
    """A function from a block to (x - mean) @ matrix."""

    centring: Centring
    matrix: Array
    dtype: np.dtype
    may_round: bool = False  # whether products in `dtype`, or before centring, are accurate enough
    clamp: Clamp | None = None  # what the rows go through first, for a model fitted with `clip`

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
        clamp = None
        if model.bounds is not None:
            clamp = Clamp.of_model(model, missing)
            model = clamp.of_results(model)
        return cls(
            centring=Centring.of_model(model, missing),
            clamp=clamp,
            matrix=np.ascontiguousarray(matrix),
            dtype=dtype,
            may_round=not (weak or extreme),
        )

    @property
    def width(self) -> int:
        """The number of scores in a row."""
        return int(self.matrix.shape[1])

    def __call__(self, values: Any) -> Array:
        # A model fills a gap from the whole of its row, so such rows are made dense.
        if is_sparse(values) and (self.centring.completion is None or is_ordinary(values)):
            return self._of_sparse(self.clamp(values) if self.clamp else values)
        scores = np.empty((values.shape[0], self.width), self.dtype)
        operands, step, buffer = self._operands_for(values), self._tile_rows, Buffer()
        with np.errstate(all="ignore"):
            for start in range(0, len(scores), step):
                tile, out = densify(values[start : start + step]), scores[start : start + step]
                if self.clamp:
                    tile = self.clamp(tile)
                operands.project(tile, out, buffer)
                # A NaN or inf in a row reaches every score of that row.
                if not math.isfinite(np.vdot(out, out)):
                    out[:] = self.centring.centre(tile, start, buffer) @ self.matrix
                    self._check_range(out)
        return scores

    def _operands_for(self, values: Array) -> "_Operands":
        """Return the cheapest arithmetic that is accurate enough for this block."""
        if self.clamp or not (self.may_round and self.dtype == score_dtype(values.dtype)):
            return self._exact
        if values.dtype == _FLOAT64 and self._unshifted and suits_blas(values):
            return self._unshifted
        return self._rounded

    def _of_sparse(self, values: Any) -> Array:
        centring, operand = self._sparse_operands
        with np.errstate(all="ignore"):
            scores = np.ascontiguousarray(operand.scores(centring.pack(values)), self.dtype)
        self._check_range(scores)
        return scores

    def _check_range(self, scores: Array) -> None:
        if np.isinf(scores).any():
            raise InputError(f"A score is too large for {self.dtype}. Rescale the data.")

    @cached_property
    def _sparse_operands(self) -> tuple[SparseCentring, SparseOperand]:
        centring = SparseCentring(self.centring, NEAR_ZERO if self.may_round else 1.0)
        return centring, SparseOperand(self.matrix, centring, np.float64)

    @cached_property
    def _tile_rows(self) -> int:
        return cached_rows(len(self.matrix))

    @cached_property
    def _unshifted(self) -> "_Operands | None":
        """Centres after the product. None where the mean is too far from zero for that."""
        centring = self.centring
        if centring.empty.any() or (centring.offsets > NEAR_ZERO).any():
            return None
        return _Operands(matrix=self.matrix, offset=centring.mean @ self.matrix)

    @cached_property
    def _exact(self) -> "_Operands":
        return self._shifting_in(_FLOAT64)

    @cached_property
    def _rounded(self) -> "_Operands":
        return self._shifting_in(self.dtype)

    def _shifting_in(self, dtype: np.dtype) -> "_Operands":
        centring = self.centring
        with np.errstate(all="ignore"):
            shift = Shift(centring.mean, dtype)
            rest = (centring.mean - shift.row) + centring.mean_rest
            return _Operands(
                shift=shift,
                empty=centring.empty if centring.empty.any() else None,
                matrix=self.matrix.astype(dtype, copy=False),
                offset=(rest @ self.matrix).astype(dtype),
            )


@dataclass(frozen=True, eq=False, kw_only=True)
class _Operands:
    """One way to project complete rows: (x - shift) @ matrix - offset."""

    shift: Shift | None = None
    empty: Array | None = None  # marks the features to ignore, if there are any
    matrix: Array
    offset: Array  # the scores of what the shift leaves of the mean

    def project(self, tile: Array, out: Array, buffer: Buffer) -> None:
        """Write the scores of a tile to `out`."""
        if self.shift:
            tile = self.shift.subtract(tile, buffer)
            if self.empty is not None:
                np.copyto(tile, 0.0, where=self.empty)
        np.subtract(tile @ self.matrix, self.offset, out=out)


@dataclass(frozen=True, eq=False, kw_only=True)
class Reconstruction:
    """A function from scores to rows. Features that were always missing come back as NaN."""

    # The components, and below them the mean. With a column of ones beside the scores, one product
    # gives the rows, and the result is written only once.
    matrix: Array
    dtype: np.dtype

    @classmethod
    def of_model(cls, model: Model, whiten: bool, dtype: np.dtype) -> "Reconstruction":
        """Return the inverse of a model's projection."""
        axes = model.components * model.finite_scale
        if whiten:
            axes *= np.sqrt(model.explained_variance)[:, None]
        sizes = np.abs(axes).max(axis=0)
        ordinary = ((sizes < _FLOAT32_RANGE) & ((sizes > 1 / _FLOAT32_RANGE) | (sizes == 0))).all()
        mean = np.where(model.empty, np.nan, model.mean)
        matrix = np.vstack([axes, mean], dtype=dtype if ordinary else _FLOAT64)
        return cls(matrix=matrix, dtype=dtype)

    def __call__(self, scores: Any, out: Array | None = None) -> Array:
        """Return the rows of a block of scores, in `out` if it is given."""
        scores = densify(scores)
        infinite = np.isinf(scores)
        if np.count_nonzero(infinite):
            refuse(infinite, np.arange(len(scores)), infinite=True)
        with_ones = np.empty((len(scores), len(self.matrix)), self.matrix.dtype)
        with_ones[:, :-1] = scores
        with_ones[:, -1] = 1.0
        return np.asarray(np.matmul(with_ones, self.matrix, out=out), self.dtype)
