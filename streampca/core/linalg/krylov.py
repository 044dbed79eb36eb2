"""Leading eigenpairs of an operator that is dear to apply: block Krylov with thick restarts.

A block at least as wide as the answer finds every copy of a repeated value.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streampca.core.tiles import Array

BASIS_BLOCKS = 8
_RESIDUAL = 1e-5  # what usually settles a value, relative to it
_TELLING_PASSES = 6  # before this, even an easy spectrum converges slowly
# Residuals cannot be measured below these fractions of the largest value.
_FLOAT64_FLOOR, FLOAT32_FLOOR = 2e-14, 1e-7


def block_width(count: int, size: int) -> int:
    """Spare columns widen the gap that sets the rate of convergence."""
    return min(-(-(count + max(count // 3, 16)) // 8) * 8, size)


@dataclass(frozen=True, eq=False)
class Ritz:
    values: Array
    vectors: Array  # a block of them, of which `count` are wanted
    count: int
    settled: bool
    # The operator times independent standard normal columns, and those columns.
    probed: tuple[Array, Array]

    def discarded_squares(self) -> float:
        """Hutchinson's estimate of the sum of the squared values past `count`."""
        (images, probes), kept = self.probed, self.vectors[:, : self.count]
        left = images - kept @ (self.values[: self.count, None] * (kept.T @ probes))
        return float(np.einsum("ij,ij", left, left) / probes.shape[1])


def leading_ritz(
    apply: Callable[[Array], Array],
    size: int,
    how_many: Callable[[Array], int],
    most_passes: int,
    rough: bool = False,
    start: Ritz | None = None,
    hasty: bool = False,
) -> Ritz:
    """`how_many` may ask for more as the values become known.

    A `rough` operator is in float32, and settles where its rounding may be what holds the
    residuals up. If `hasty`, this stops as soon as they fall too slowly for `most_passes`.
    """
    floor = FLOAT32_FLOOR if rough else _FLOAT64_FLOOR
    rng = np.random.default_rng(0 if start is None else 1)
    if start is None:
        probes = rng.standard_normal((size, block_width(how_many(np.zeros(0)), size)))
        fresh, mixing = np.linalg.qr(probes)
    else:
        fresh, probed = start.vectors, start.probed
    width = fresh.shape[1]
    basis = images = np.zeros((size, 0))
    projected, worst = np.zeros((0, 0)), []
    for done in range(most_passes):
        image = apply(fresh)
        if start is None and not done:
            probed = (image @ mixing, probes)
        basis, images = np.hstack([basis, fresh]), np.hstack([images, image])
        # eigh reads the lower triangle only.
        projected = np.vstack([np.pad(projected, ((0, 0), (0, image.shape[1]))), image.T @ basis])
        values, rotation = (part[..., ::-1] for part in np.linalg.eigh(projected))
        count = min(how_many(values[:width]), size)
        vectors = basis @ rotation[:, :width]
        residuals = images @ rotation[:, :width] - vectors * values[:width]
        sizes = np.linalg.norm(residuals, axis=0)
        settled = _settled(values[:width], sizes, floor)
        wider = block_width(count, size) - width
        if len(values) == size:
            return Ritz(values, basis @ rotation, count, True, probed)
        waiting = np.flatnonzero(~settled[:count])
        enough = wider <= 0 and not len(waiting)
        if wider <= 0 and not enough:
            worst.append((sizes / np.maximum(values[:width], floor * values[0]))[waiting].max())
            rate = worst[-1] / worst[-2] if len(worst) > 1 else 0.0
            enough = rough and rate > 0.7 and sizes[waiting].max() < 300 * floor * values[0]
            hopeless = worst[-1] * min(rate, 1.0) ** (most_passes - done) > 10 * _RESIDUAL
        found = Ritz(values[:width], vectors, count, bool(enough), probed)
        if enough or (hasty and len(worst) >= _TELLING_PASSES and wider <= 0 and hopeless):
            break
        if len(values) + width > BASIS_BLOCKS * width and size > BASIS_BLOCKS * width:
            kept = rotation[:, : BASIS_BLOCKS // 2 * width]
            basis, images, projected = basis @ kept, images @ kept, np.diag(values[: kept.shape[1]])
        extra = rng.standard_normal((size, max(wider, 0)))
        width += extra.shape[1]
        fresh = _orthonormal(np.hstack([residuals[:, ~settled], extra]), basis)
    return found


def _settled(values: Array, residuals: Array, floor: float) -> Array:
    """A value is off by no more than its residual, or than its square over the gap to the rest."""
    gaps = values - values[-1] - residuals[-1]
    by_gap = (residuals <= _RESIDUAL * values) & (residuals**2 <= 1e-8 * values * gaps)
    return np.asarray(by_gap | (residuals <= np.maximum(5e-7 * values, floor * values[0])))


def _orthonormal(columns: Array, basis: Array) -> Array:
    columns = columns[:, : len(basis) - basis.shape[1]]
    for _ in range(3):
        columns = columns / np.linalg.norm(columns, axis=0)
        columns = columns - basis @ (basis.T @ columns)
        values, rotation = np.linalg.eigh(columns.T @ columns)
        if values[0] > 1e-12:  # several times faster than QR, where the columns allow it
            columns = columns @ (rotation / np.sqrt(values))
        else:
            columns = np.linalg.qr(columns)[0]
        if values[0] > 0.5:
            break
    return columns
