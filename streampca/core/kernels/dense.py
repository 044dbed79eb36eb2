"""The dense kernel: cast, shift and SYRK, a tile at a time. NumPy releases the GIL for each."""

from dataclasses import dataclass, replace

import numpy as np

from streampca.core.kernels.float32_error import Float32Error
from streampca.core.kernels.precision import EXACT, FLOAT32, UNSHIFTED, PrecisionChoice
from streampca.core.kernels.protocol import CELL_COST, RowKind, Rows, SumsWanted
from streampca.core.stats.scatter import Scatter
from streampca.core.stats.sums import ShiftedSums, in_range, squares_of
from streampca.core.tiles import Array, Buffer, Shift, near_mean, suits_blas

# 1,024 products of integers within ±128 stay within 2²⁴, where float32 is exact.
_EXACT_ROWS = 1024
# A short last tile costs as much to add up as a full one, so the one before may grow this much.
_LONGEST_TILE = 1.5
# A shift is moved when its distance from a tile's mean makes up this share of the squares.
_FAR_SHARE = 0.03
# A float32 shift moves in steps of at most this share of a standard deviation.
_SHIFT_STEP = 1 / 8
# Lighter rows could underflow in float32, and the squares would not show it.
_LEAST_FLOAT32_WEIGHT = 1e-12
# Rounding grows along a running float64 sum, so it is ended as often as a merge is cheap.
_NARROW_WIDTH, _TILES_PER_NARROW_SUM, _TILES_PER_WIDE_SUM = 256, 64, 1024


@dataclass(frozen=True, kw_only=True)
class _Multiplied:
    """One tile and its products. The arrays are valid until the next tile is multiplied."""

    shift: Shift
    shifted: Array  # each row times the root of its weight
    roots: Array  # of the weights
    weight: float
    sums: Array
    product: Array  # only the squares, where the diagonal is all that is wanted
    squares: Array
    usable: bool  # whether nothing has overflowed or underflowed


class DenseKernel:
    """Adds up complete rows, and declines a tile with NaN, inf or squares out of range."""

    def __init__(self, wanted: SumsWanted, *, dtype: np.dtype, weighted: bool) -> None:
        self._wanted, self._floating = wanted, dtype.kind == "f"
        self._precision = PrecisionChoice(
            dtype, weighted=weighted, diagonal=wanted.diagonal, fast=wanted.fast
        )
        self._tile_rows = wanted.tile_rows
        self._shift: Shift | None = None  # None until a tile shows where the rows lie
        if self._precision.current is EXACT:
            middle = 128.0 if dtype.kind == "u" else 0.0
            self._shift = Shift(np.full(wanted.width, middle), EXACT.dtype)
        self._ones = np.ones(0)
        self._tile_buffer, self._product_buffer = Buffer(), Buffer()
        self._running: ShiftedSums | None = None
        self._tiles = 0
        self._float32_error: Float32Error | None = None

    @staticmethod
    def cost(wanted: SumsWanted, kind: RowKind) -> float:
        """Return the cost of a row: handling its cells, and SYRK."""
        return wanted.width * (CELL_COST + (0 if wanted.diagonal else wanted.width))

    @staticmethod
    def memory(wanted: SumsWanted, rows: int | None) -> int:
        """Return the size of the longest tile, made dense and then shifted."""
        return int(2 * _LONGEST_TILE * wanted.tile_bytes(rows))

    @property
    def full(self) -> bool:
        """Whether the running sums have too many terms or too many shifts."""
        if self._running is None:
            return False
        narrow = self._wanted.width <= _NARROW_WIDTH
        too_long = self._tiles >= (_TILES_PER_NARROW_SUM if narrow else _TILES_PER_WIDE_SUM)
        return self._running.full or (too_long and self._precision.current.dtype == np.float64)

    def add(self, rows: Rows, start: int) -> int:
        """Add one tile and return its length, or 0 if it cannot be done accurately."""
        values, weights = rows.tile(start, self._next_length(rows, start))
        tile = self._multiply(values, weights)
        if tile and self._precision.gives_up_float32(tile.product, usable=tile.usable):
            tile = self._multiply(values, weights)
        if tile and tile.usable and weights is not None and self._needs_own_shift(tile):
            self._shift = None
            tile = self._multiply(values, weights)
        if not (tile and tile.usable):
            return 0
        self._record(tile)
        if self._precision.gives_up_shifting(tile.product, shift=tile.shift.row, rows=len(values)):
            self._shift = Shift(np.zeros(self._wanted.width))
        return len(values)

    def drain(self) -> Scatter | None:
        """Return the scatter of the rows added since the last call."""
        running, error = self._running, self._float32_error
        if running is None:
            return None
        self._running, self._float32_error, self._tiles = None, None, 0
        precision = self._precision.current
        if precision is EXACT:
            running.move_to_nearest_integers()
        if error is None:
            return replace(running.centre(precision.rounding), unshifted=precision is UNSHIFTED)
        suspected = error.suspected(squares=running.squares, weight=running.weight)
        scatter = running.centre(precision.rounding)
        return replace(
            scatter, noise=scatter.noise + suspected, measured_error=error.measured, in_float32=True
        )

    def _next_length(self, rows: Rows, start: int) -> int:
        if self._precision.current is EXACT:
            return min(self._tile_rows, _EXACT_ROWS)
        # Tiles that need no buffer can be longer, which spares the interpreter.
        length = self._tile_rows * (2 if self._needs_no_buffer(rows.values) else 1)
        left = len(rows) - start
        return left if left < _LONGEST_TILE * length else length

    def _needs_no_buffer(self, values: Array) -> bool:
        return self._precision.current is UNSHIFTED and suits_blas(values)

    def _multiply(self, values: Array, weights: Array | None) -> _Multiplied | None:
        """Multiply a tile in the current precision. Return None if it holds NaN or inf."""
        precision, width = self._precision.current, self._wanted.width
        with np.errstate(all="ignore"):
            buffer = self._tile_buffer
            shift = self._shift or Shift(near_mean(values, weights, buffer), precision.dtype)
            shifted = values if self._needs_no_buffer(values) else shift.subtract(values, buffer)
            if weights is None:
                roots = self._unit_weights(len(values))
            else:
                roots = np.sqrt(weights)
                shifted *= roots[:, None]
            # dot would copy a strided tile, and matmul keeps the GIL when its result is small.
            contiguous = shifted.flags.forc
            if contiguous:
                sums = np.dot(roots.astype(precision.dtype, copy=False), shifted)
            else:
                sums = np.einsum("ij->j", shifted)
            # Any NaN or inf shows in the column sums, so looking for one costs no pass.
            if self._floating and not np.isfinite(sums).all():
                return None
            if self._wanted.diagonal:
                product = squares = squares_of(shifted)
            else:
                product = self._product_buffer.take((width, width), precision.dtype)
                multiply = np.dot if contiguous else np.matmul
                squares = multiply(shifted.T, shifted, product).diagonal()
        usable = precision is EXACT or in_range(squares, shifted)
        if precision is FLOAT32 and weights is not None:
            usable = usable and weights.min() > _LEAST_FLOAT32_WEIGHT
        return _Multiplied(
            shift=shift,
            shifted=shifted,
            roots=roots,
            weight=float(len(values) if weights is None else weights.sum()),
            sums=sums,
            product=product,
            squares=squares,
            usable=usable,
        )

    def _unit_weights(self, length: int) -> Array:
        dtype = self._precision.current.dtype
        if len(self._ones) < length or self._ones.dtype != dtype:
            self._ones = np.ones(length, dtype)
        return self._ones[:length]

    def _needs_own_shift(self, tile: _Multiplied) -> bool:
        """Say whether heavy rows far from the shift would cancel more than the rest are worth."""
        if self._shift is None:
            return False
        earlier = self._running.squares if self._running else 0.0
        cancelled = tile.sums * (tile.sums / tile.weight)
        return bool((cancelled > (earlier + tile.squares) / 2).any())

    def _record(self, tile: _Multiplied) -> None:
        """Add the tile to the running sums, and keep the shift near rows that may be sorted."""
        precision = self._precision.current
        if self._running is None:
            self._running = ShiftedSums(self._wanted.width, self._wanted.diagonal)
        running, sums = self._running, tile.sums
        running.total += tile.product
        self._tiles += 1
        if precision is FLOAT32:
            self._float32_error = self._float32_error or Float32Error(self._wanted.width)
            self._float32_error.add(tile.shifted, squares=tile.squares, weight=tile.weight)
        if precision.follows_rows:
            self._shift = tile.shift
            means = sums / tile.weight
            usual_squares = running.squares * (tile.weight / (running.weight + tile.weight))
            if (means * sums > _FAR_SHARE * usual_squares).any():
                if precision is FLOAT32:
                    # Centring will magnify the rounding of such large sums.
                    sums = np.einsum("i,ij->j", tile.roots, tile.shifted, dtype=np.float64)
                    means = _with_few_bits(means, variances=tile.squares / tile.weight - means**2)
                self._shift = Shift(tile.shift.row + means, precision.dtype)
        running.count(rows=len(tile.shifted), weight=tile.weight, shift=tile.shift.row, sums=sums)


def _with_few_bits(means: Array, *, variances: Array) -> Array:
    """Round a move of the shift, so that the products of small whole numbers stay exact."""
    largest_step = _SHIFT_STEP * np.sqrt(np.maximum(variances, 0.0), dtype=np.float64)
    step = np.ldexp(0.5, np.frexp(largest_step)[1])
    return np.where(variances > 0, np.round(means / step) * step, means)
