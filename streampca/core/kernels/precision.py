"""The arithmetic in which dense tiles are multiplied, and the choice of the cheapest that will do.

The choice is a guess from the first tile. The error that it then causes is accounted for on every
tile, so a wrong guess costs a pass and never accuracy.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from streampca.core.stats.floats import FLOAT32_ROUNDING, ROUNDING
from streampca.core.tiles import NEAR_ZERO, Array

# Extra columns that make one step of subspace iteration a fair guess at the leading pairs.
_SPARE_DIRECTIONS = 4
# A component is strong if its variance is this share of that of the columns that it is made of.
# float32 sums are off by about 1e-7 of a column's squares, and the promise is 1e-6.
_STRONG_SHARE = 0.15
# The discarded variance is reported too (noise variance, limit of Q), so it must not vanish.
_LEAST_DISCARDED_SHARE = 1e-3


@dataclass(frozen=True, kw_only=True)
class Precision:
    """One way to multiply tiles."""

    dtype: np.dtype
    rounding: float  # the error of the products, relative to the squares of the shifted rows
    follows_rows: bool  # whether the shift is kept near the rows, or stays where it is


# Any data, shifted and multiplied in float64.
FLOAT64 = Precision(dtype=np.dtype(np.float64), rounding=ROUNDING, follows_rows=True)
# Bytes, whose products float32 holds exactly.
EXACT = Precision(dtype=np.dtype(np.float32), rounding=ROUNDING, follows_rows=False)
# float32 and float16 data.
FLOAT32 = Precision(dtype=np.dtype(np.float32), rounding=FLOAT32_ROUNDING, follows_rows=True)
# float64 data near zero, multiplied where it lies. The column sums then matter, and BLAS adds
# them up less accurately than products.
UNSHIFTED = Precision(dtype=np.dtype(np.float64), rounding=16 * ROUNDING, follows_rows=False)


@dataclass(frozen=True, kw_only=True)
class FastProducts:
    """Permission to use FLOAT32 or UNSHIFTED, because only `count` components are wanted."""

    count: int
    standardize: bool = False

    def components_are_strong(self, product: Array) -> bool:
        """Guess from one tile's products whether those components stand clear of the rounding."""
        squares = product.diagonal().astype(np.float64)
        sizes = squares if self.standardize else np.full(len(squares), squares.max())
        scale = 1 / np.sqrt(np.where(sizes > 0, sizes, 1.0))[:, None]
        squares = squares * scale[:, 0] ** 2

        def apply(basis: Array) -> Array:
            return np.asarray(scale * (product @ (scale * basis).astype(product.dtype)))

        directions = min(self.count + _SPARE_DIRECTIONS, len(product))
        basis = np.linalg.qr(apply(_random_start(len(product), directions)))[0]
        values, vectors = np.linalg.eigh(basis.T @ apply(basis))
        values, vectors = values[-self.count :], basis @ vectors[:, -self.count :]
        enough_left = squares.sum() - values.sum() > _LEAST_DISCARDED_SHARE * squares.sum()
        return bool(enough_left and (values > _STRONG_SHARE * (squares @ vectors**2)).all())


class PrecisionChoice:
    """Holds a kernel's precision in `current`. It can change once, at the first tile."""

    def __init__(
        self, dtype: np.dtype, *, weighted: bool, diagonal: bool, fast: FastProducts | None
    ) -> None:
        self.current = FLOAT64
        self._on_trial: FastProducts | None = None  # cleared when the first tile has been seen
        if dtype.itemsize == 1 and not weighted:
            self.current = EXACT
        elif fast and not diagonal:
            if dtype.kind == "f" and dtype.itemsize <= 4:
                self.current, self._on_trial = FLOAT32, fast
            elif dtype == np.float64 and not weighted:
                self._on_trial = fast

    def gives_up_float32(self, product: Array, *, usable: bool) -> bool:
        """Go over to FLOAT64 if the first tile speaks against FLOAT32, and say whether it did."""
        if self.current is not FLOAT32 or self._on_trial is None:
            return False
        if not (usable and self._on_trial.components_are_strong(product)):
            self.current = FLOAT64
        self._on_trial = None
        return self.current is FLOAT64

    def gives_up_shifting(self, product: Array, *, shift: Array, rows: int) -> bool:
        """Go over to UNSHIFTED if the first tile speaks for it, and say whether it did."""
        if self._on_trial is None:
            return False
        near_zero = (shift**2 * rows <= NEAR_ZERO**2 * product.diagonal()).all()
        if near_zero and self._on_trial.components_are_strong(product):
            self.current = UNSHIFTED
        self._on_trial = None
        return self.current is UNSHIFTED


@lru_cache(1)
def _random_start(size: int, directions: int) -> Array:
    return np.random.default_rng(0).standard_normal((size, directions))
