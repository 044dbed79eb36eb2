"""Leading eigenpairs of an operator that is dear to apply: block Krylov with thick restarts.

A block at least as wide as the answer finds every copy of a repeated value.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

import numpy as np

from streampca.core.tiles import Array

# The basis holds up to this many blocks. A restart keeps the better half.
BASIS_BLOCKS = 8
# Spare columns widen the gap that sets the rate of convergence: a third more, and at least 16.
_WANTED_PER_SPARE, _LEAST_SPARE = 3, 16
# BLAS works on this many columns at a time, so a block is a multiple of it.
_BLAS_COLUMNS = 8

# A value is off by no more than its residual, or than the square of that over the gap to the rest.
# Relative to the value, these keep the promise of 1e-6 with a margin.
_SETTLING_RESIDUAL, _SETTLING_SQUARE_OVER_GAP = 5e-7, 1e-8
# The vectors must be right too, so no gap excuses a larger residual. This usually decides.
_LARGEST_RESIDUAL = 1e-5
# Residuals cannot be measured below these fractions of the largest value.
_FLOAT64_FLOOR, FLOAT32_FLOOR = 2e-14, 1e-7
# float32 has stalled when a pass leaves this share of a residual that is so near its floor.
_STALLED_RATE, _STALLED_FLOORS = 0.7, 300
# Even an easy spectrum converges slowly before this many passes, so the rate tells nothing.
_TELLING_PASSES = 6
# Convergence speeds up as it goes, so a forecast may miss its goal by this factor.
_FORECAST_MARGIN = 10

# Columns whose Gram matrix has no value below the first figure can be made orthonormal through
# it, which is several times faster than QR. Above the second, one round is enough.
_WELL_CONDITIONED, _NEARLY_ORTHONORMAL = 1e-12, 0.5
_MOST_ORTHOGONALISING_ROUNDS = 3


def block_width(count: int, size: int) -> int:
    """Return the columns in a block, for `count` pairs of an operator of this size."""
    columns = count + max(count // _WANTED_PER_SPARE, _LEAST_SPARE)
    return min(ceil(columns / _BLAS_COLUMNS) * _BLAS_COLUMNS, size)


@dataclass(frozen=True, eq=False, kw_only=True)
class Ritz:
    """A block of approximate eigenpairs, of which the first `count` are wanted."""

    values: Array
    vectors: Array
    count: int
    settled: bool
    # The operator times independent standard normal columns, and those columns.
    probed: tuple[Array, Array]

    def discarded_squares(self) -> float:
        """Return Hutchinson's estimate of the sum of the squared values past `count`."""
        (images, probes), kept = self.probed, self.vectors[:, : self.count]
        left = images - kept @ (self.values[: self.count, None] * (kept.T @ probes))
        return float(np.einsum("ij,ij", left, left) / probes.shape[1])


def leading_ritz(
    apply: Callable[[Array], Array],
    size: int,
    how_many: Callable[[Array], int],
    *,
    most_passes: int,
    in_float32: bool = False,
    start: Ritz | None = None,
    give_up_early: bool = False,
) -> Ritz:
    """Iterate until the wanted pairs have settled, calling `apply` once a pass.

    `how_many` may ask for more as the values become known. An operator `in_float32` settles where
    its rounding may be what holds the residuals up. With `give_up_early`, this stops as soon as
    they fall too slowly to settle within `most_passes`.
    """
    floor = FLOAT32_FLOOR if in_float32 else _FLOAT64_FLOOR
    rng = np.random.default_rng(0 if start is None else 1)
    space, progress = _Subspace(size), _Progress()
    if start is None:
        probes = rng.standard_normal((size, block_width(how_many(np.zeros(0)), size)))
        fresh, mixing = np.linalg.qr(probes)
    else:
        fresh, probed = start.vectors, start.probed
    width = fresh.shape[1]

    for done in range(most_passes):
        image = apply(fresh)
        if start is None and not done:
            probed = (image @ mixing, probes)
        space.extend(fresh, image)
        count = min(how_many(space.values[:width]), size)
        if len(space.values) == size:  # the basis spans everything, so the pairs are exact
            vectors = space.basis @ space.rotation
            return Ritz(
                values=space.values, vectors=vectors, count=count, settled=True, probed=probed
            )

        values, vectors, residuals = space.leading(width)
        sizes = np.linalg.norm(residuals, axis=0)
        settled = _settled(values, sizes, floor)
        waiting = np.flatnonzero(~settled[:count])
        widening = max(block_width(count, size) - width, 0)
        finished, hopeless = not (widening or len(waiting)), False
        if len(waiting) and not widening:
            least = floor * values[0]
            progress.record((sizes / np.maximum(values, least))[waiting].max())
            near_floor = sizes[waiting].max() < _STALLED_FLOORS * least
            finished = bool(in_float32 and near_floor and progress.rate > _STALLED_RATE)
            hopeless = give_up_early and progress.is_hopeless(passes_left=most_passes - done)
        found = Ritz(values=values, vectors=vectors, count=count, settled=finished, probed=probed)
        if finished or hopeless:
            break

        if len(space.values) + width > BASIS_BLOCKS * width and size > BASIS_BLOCKS * width:
            space.restart(BASIS_BLOCKS // 2 * width)
        width += widening
        directions = np.hstack([residuals[:, ~settled], rng.standard_normal((size, widening))])
        fresh = _orthonormal(directions, space.basis)
    return found


class _Subspace:
    """An orthonormal basis, its image under the operator, and the operator's pairs within it."""

    def __init__(self, size: int) -> None:
        self.basis: Array = np.zeros((size, 0))
        self._images: Array = np.zeros((size, 0))
        self._projected: Array = np.zeros((0, 0))

    def extend(self, columns: Array, image: Array) -> None:
        """Add orthonormal columns, and solve again for `values` and `rotation`."""
        self.basis = np.hstack([self.basis, columns])
        self._images = np.hstack([self._images, image])
        # eigh reads the lower triangle only.
        earlier = np.pad(self._projected, ((0, 0), (0, image.shape[1])))
        self._projected = np.vstack([earlier, image.T @ self.basis])
        values, rotation = np.linalg.eigh(self._projected)
        self.values, self.rotation = values[::-1], rotation[:, ::-1]

    def leading(self, count: int) -> tuple[Array, Array, Array]:
        """Return the leading values, their vectors and their residuals."""
        values, rotation = self.values[:count], self.rotation[:, :count]
        vectors = self.basis @ rotation
        return values, vectors, self._images @ rotation - vectors * values

    def restart(self, count: int) -> None:
        """Keep only the leading vectors."""
        kept = self.rotation[:, :count]
        self.basis = self.basis @ kept
        self._images = self._images @ kept
        self._projected = np.diag(self.values[:count])


class _Progress:
    """How fast the worst relative residual is falling."""

    def __init__(self) -> None:
        self._worst: list[float] = []

    def record(self, worst: float) -> None:
        self._worst.append(worst)

    @property
    def rate(self) -> float:
        """The share of the residual that the last pass left."""
        return self._worst[-1] / self._worst[-2] if len(self._worst) > 1 else 0.0

    def is_hopeless(self, passes_left: int) -> bool:
        """Say whether, at this rate, the passes that are left will not be enough."""
        if len(self._worst) < _TELLING_PASSES:
            return False
        forecast = self._worst[-1] * min(self.rate, 1.0) ** passes_left
        return bool(forecast > _FORECAST_MARGIN * _LARGEST_RESIDUAL)


def _settled(values: Array, residuals: Array, floor: float) -> Array:
    """Mark the values whose residuals show them to be accurate, or can fall no further."""
    gaps = values - values[-1] - residuals[-1]
    by_gap = residuals**2 <= _SETTLING_SQUARE_OVER_GAP * values * gaps
    by_gap &= residuals <= _LARGEST_RESIDUAL * values
    by_size = residuals <= np.maximum(_SETTLING_RESIDUAL * values, floor * values[0])
    return np.asarray(by_gap | by_size)


def _orthonormal(columns: Array, basis: Array) -> Array:
    """Return orthonormal columns that span what these add to the basis."""
    columns = columns[:, : len(basis) - basis.shape[1]]
    for _ in range(_MOST_ORTHOGONALISING_ROUNDS):
        columns = columns / np.linalg.norm(columns, axis=0)
        columns = columns - basis @ (basis.T @ columns)
        values, rotation = np.linalg.eigh(columns.T @ columns)
        if values[0] > _WELL_CONDITIONED:
            columns = columns @ (rotation / np.sqrt(values))
        else:
            columns = np.linalg.qr(columns)[0]
        if values[0] > _NEARLY_ORTHONORMAL:
            break
    return columns
