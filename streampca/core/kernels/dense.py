"""The dense kernel: cast, shift and SYRK, a tile at a time. NumPy releases the GIL for each."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from streampca.core.stats.scatter import ROUNDING, Scatter
from streampca.core.stats.sums import ShiftedSums, squares_of
from streampca.core.tiles import (
    NEAR_ZERO,
    Array,
    Buffer,
    Shift,
    cached_rows,
    near_mean,
    product_rows,
    suits_blas,
)

# 1,024 products of integers within ±128 stay within 2²⁴, where float32 is exact.
_EXACT_ROWS = 1024
# A shift is moved when its distance from a tile's mean makes up this share of the squares.
_FAR = 0.03
_TILES_PER_PROBE = 8
# Column sums, which BLAS adds up less carefully than products, matter when rows are not shifted.
_UNSHIFTED_ROUNDING = 16 * ROUNDING
# The least error that float32 products are assumed to have, whatever the probes measure.
FLOAT32_NOISE = 2e-8
_LEAST_FLOAT32_WEIGHT = 1e-12
# Sums of squares outside these ranges may have overflowed, or lost terms to underflow.
_SAFE_SQUARES = {4: (1e-24, 1e36), 8: (1e-220, 1e220)}


@dataclass(frozen=True)
class FastProducts:
    """Permission for cheaper products, since only this many components are wanted.

    float32 data is then multiplied in float32, and float64 data near zero is not shifted.
    """

    count: int
    standardize: bool = False

    def is_strong(self, product: Array) -> bool:
        """A guess from one tile. A wrong guess costs a pass, never accuracy."""
        squares = product.diagonal().astype(np.float64)
        sizes = squares if self.standardize else np.full(len(squares), squares.max())
        scale = 1 / np.sqrt(np.where(sizes > 0, sizes, 1.0))[:, None]
        squares = squares * scale[:, 0] ** 2

        def apply(basis: Array) -> Array:
            return np.asarray(scale * (product @ (scale * basis).astype(product.dtype)))

        width = min(self.count + 4, len(product))
        basis = np.linalg.qr(apply(_random_start(len(product), width)))[0]
        values, vectors = np.linalg.eigh(basis.T @ apply(basis))
        values, vectors = values[-self.count :], basis @ vectors[:, -self.count :]
        # What is left over is reported too (noise variance, limit of Q), so it must not vanish.
        left_over = squares.sum() - values.sum() > 1e-3 * squares.sum()
        return bool(left_over and (values > 0.15 * (squares @ vectors**2)).all())


@lru_cache(1)
def _random_start(size: int, width: int) -> Array:
    return np.random.default_rng(0).standard_normal((size, width))


class DenseKernel:
    """Adds up complete rows of one dtype, and declines a tile that it cannot do accurately."""

    def __init__(
        self,
        width: int,
        dtype: np.dtype,
        weighted: bool,
        diagonal: bool,
        leading: FastProducts | None,
    ) -> None:
        self._width, self._diagonal, self._floating = width, diagonal, dtype.kind == "f"
        self.exact = dtype.itemsize == 1 and not weighted
        may_round = self._floating and dtype.itemsize <= 4 and not diagonal
        self._on_trial = leading if may_round else None
        plain = dtype == np.float64 and not (weighted or diagonal)
        self._may_skip_shift, self._unshifted = leading if plain else None, False
        self._work = np.dtype(np.float32 if self.exact or self._on_trial else np.float64)
        self.tile_rows = cached_rows(width) if diagonal else product_rows(width)
        self._shift: Shift | None = None
        if self.exact:
            self.tile_rows = min(self.tile_rows, _EXACT_ROWS)
            self._shift = Shift(np.full(width, 128.0 if dtype.kind == "u" else 0.0), self._work)
        self._ones = np.ones(0, self._work)
        self._tile, self._product = Buffer(), Buffer()
        self._sums: ShiftedSums | None = None
        self._tiles = 0
        self._error_per_weight = self._measured_error = np.zeros(width)

    @property
    def full(self) -> bool:
        """Rounding grows along a running sum, so it is ended as often as that is cheap."""
        long = self._tiles >= (64 if self._width <= 256 else 1024) and self._work.itemsize == 8
        return self._sums is not None and (long or self._sums.full)

    def rows_at_once(self, values: Array) -> int:
        """Tiles that need no buffer can be longer, which spares the interpreter."""
        return self.tile_rows * (2 if self._unshifted and suits_blas(values) else 1)

    def add(self, tile: Array, weights: Array | None) -> bool:
        """False, with nothing added, for NaN, inf or squares out of range. Weights are positive."""
        with np.errstate(all="ignore"):
            shift = self._shift or Shift(near_mean(tile, weights, self._tile), self._work)
            as_it_is = self._unshifted and suits_blas(tile)
            shifted = tile if as_it_is else shift.subtract(tile, self._tile)
            if len(self._ones) < len(tile):
                self._ones = np.ones(len(tile), self._work)
            roots = self._ones[: len(tile)] if weights is None else np.sqrt(weights)
            if weights is not None:
                shifted *= roots[:, None]
            # dot would copy a strided tile, and matmul keeps the GIL when its result is small.
            if whole := shifted.flags.forc:
                sums = np.dot(roots.astype(self._work, copy=False), shifted)
            else:
                sums = np.einsum("ij->j", shifted)
            # Any NaN or inf shows in the column sums, so looking for one costs no pass.
            if self._floating and not np.isfinite(sums).all():
                return False
            if self._diagonal:
                product = squares = squares_of(shifted)
            else:
                product = self._product.take((self._width, self._width), self._work)
                squares = (np.dot if whole else np.matmul)(shifted.T, shifted, product).diagonal()
        usable = self.exact or in_range(squares, shifted)
        if weights is not None and self._work.itemsize == 4:
            usable = usable and weights.min() > _LEAST_FLOAT32_WEIGHT
        trial, self._on_trial = self._on_trial, None
        if trial and not (usable and trial.is_strong(product)):
            self._work = np.dtype(np.float64)
            self._ones = self._ones.astype(np.float64)
            return self.add(tile, weights)
        if not usable:
            return False
        weight = float(len(tile) if weights is None else weights.sum())
        if weights is not None and self._shift:
            # Heavy rows far from the shift would cancel more than all the others are worth.
            earlier = self._sums.squares if self._sums else 0.0
            if (sums * (sums / weight) > (earlier + squares) / 2).any():
                self._shift = None
                return self.add(tile, weights)

        self._sums = self._sums or ShiftedSums(self._width, self._diagonal)
        self._sums.total += product
        self._tiles += 1
        if not (self.exact or self._unshifted):
            sums = self._follow(shift, shifted, roots, weight, sums, squares, self._sums)
        if leading := self._may_skip_shift:
            near_zero = (shift.row**2 * len(tile) <= NEAR_ZERO**2 * squares).all()
            self._may_skip_shift, self._unshifted = None, near_zero and leading.is_strong(product)
            self._shift = Shift(np.zeros(self._width)) if self._unshifted else self._shift
        self._sums.count(len(tile), weight, shift.row, sums)
        return True

    def drain(self) -> Scatter | None:
        """The scatter of the rows added since the last call."""
        sums, self._sums, self._tiles = self._sums, None, 0
        if sums is None:
            return None
        if self.exact:
            sums.move_to_nearest_integers()
        if self.exact or self._work.itemsize == 8:
            return sums.centre(_UNSHIFTED_ROUNDING if self._unshifted else ROUNDING)
        measured, self._measured_error = self._measured_error, np.zeros(self._width)
        return replace(sums.centre(FLOAT32_NOISE), measured_error=measured)

    def _follow(
        self,
        shift: Shift,
        shifted: Array,
        roots: Array,
        weight: float,
        sums: Array,
        squares: Array,
        running: ShiftedSums,
    ) -> Array:
        """Keep the shift near the rows, which may be sorted, and float32's error measured."""
        means, usual = sums / weight, running.squares * (weight / (running.weight + weight))
        far = bool((means * sums > _FAR * usual).any())
        if self._work.itemsize == 4:
            # Rounding is not random in data with few distinct values, so no formula would do.
            if far or self._tiles % _TILES_PER_PROBE == 1:
                sums, exact = self._in_float64(shifted, roots)
                self._error_per_weight = (squares - exact) / weight
            self._measured_error = self._measured_error + weight * self._error_per_weight
        self._shift = Shift(shift.row + means, self._work) if far else shift
        return sums

    def _in_float64(self, shifted: Array, roots: Array) -> tuple[Array, Array]:
        """Sums and squares. Casting a band once is twice as fast as casting within each sum."""
        (sums, squares), step = np.zeros((2, self._width)), max((1 << 16) // self._width, 16)
        for start in range(0, len(shifted), step):
            band = shifted[start : start + step].astype(np.float64)
            sums += np.dot(roots[start : start + step].astype(np.float64), band)
            squares += squares_of(band)
        return sums, squares


def in_range(squares: Array, shifted: Array) -> bool:
    least, most = _SAFE_SQUARES[shifted.itemsize]
    if not squares.max() < most:
        return False
    return bool(squares.min() > least or not shifted[:, squares <= least].any())
