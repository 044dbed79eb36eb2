"""The arithmetic of merging two scatters (Chan, Golub and LeVeque)."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from streampca.core.stats.floats import ROUNDING, two_sum, unit_for
from streampca.core.tiles import Array, bands
from streampca.errors import InputError

if TYPE_CHECKING:
    from streampca.core.stats.scatter import Scatter


def merge(a: Scatter, b: Scatter) -> Scatter:
    """Return the scatter of the rows of both. Each must have some, with its gaps settled."""
    seen_a, seen_b = _observed(a), _observed(b)
    both = (seen_a > 0) & (seen_b > 0)
    seen = np.where(both, seen_a + seen_b, 1.0)
    with np.errstate(over="ignore"):
        apart = np.where(both, (b.mean - a.mean) + (b.mean_rest - a.mean_rest), 0.0)
    if not np.isfinite(apart).all():
        raise InputError("Values are more than 1e308 apart, which float64 cannot hold. Rescale.")
    # How far each side's mean lies from the joint one. The nearer one gives the new mean.
    off_a, off_b = -apart * (seen_b / seen), apart * (seen_a / seen)
    nearer = seen_a >= seen_b
    mean, mean_rest = two_sum(
        np.where(nearer, a.mean, b.mean), np.where(nearer, a.mean_rest - off_a, b.mean_rest - off_b)
    )

    spreads = [side.unit * np.sqrt(np.abs(side.squares) / side.weight) for side in (a, b)]
    unit = unit_for(np.maximum(np.maximum(*spreads), np.abs(apart)))
    a, b = _in_units(a, unit), _in_units(b, unit)
    between = apart / unit * np.sqrt(seen_a / seen * seen_b)
    gap_cells = a.gap_cells + b.gap_cells

    noise = a.noise + b.noise + ROUNDING * between**2
    for side, offset in ((a, off_a), (b, off_b)):
        # The weight that two columns share is a difference, which cancels if their gaps are heavy.
        # A column's own sums are still right, so the doubt must not make it seem constant.
        doubt = np.minimum(ROUNDING * side.gap_weight, _observed(side) / 2)
        noise += (np.sqrt(doubt) * (offset / unit)) ** 2

    cross = pairs = None
    products: Array
    if a.products.ndim == 1:
        products = between**2 + a.products + b.products
    elif gap_cells.any():
        gappy = np.flatnonzero(gap_cells)
        products = a.products + b.products
        cross, pairs = np.zeros((len(unit), len(gappy))), np.zeros((len(gappy), len(gappy)))
        for side, offset in ((a, off_a), (b, off_b)):
            _refill(side, offset / unit, gappy=gappy, products=products, cross=cross, pairs=pairs)
    else:
        products = np.empty(a.products.shape)
        for rows in bands(len(products)):
            band = np.multiply.outer(between[rows], between, out=products[rows])
            band += a.products[rows]
            band += b.products[rows]
    return replace(
        a,
        weight=a.weight + b.weight,
        rows=a.rows + b.rows,
        mean=mean,
        mean_rest=mean_rest,
        products=products,
        noise=noise,
        measured_error=a.measured_error + b.measured_error,
        in_float32=a.in_float32 or b.in_float32,
        unshifted=a.unshifted or b.unshifted,
        gap_cells=gap_cells,
        gap_weight=a.gap_weight + b.gap_weight,
        seen_weight=seen_a + seen_b,
        gap_cross=cross,
        gap_pairs=pairs,
    )


def _refill(
    side: Scatter, offset: Array, *, gappy: Array, products: Array, cross: Array, pairs: Array
) -> None:
    """Add what changes when `offset` is added to the side's observed values but not its gaps.

    The changes go to the merged `products`, `cross` and `pairs`, whose gaps are in `gappy`.
    """
    own = np.flatnonzero(side.gap_cells)  # the columns in which this side has gaps
    slots, seen = np.searchsorted(gappy, own), _observed(side)
    # Where every column has gaps, slices are several times faster than positions.
    columns, in_slots = (slice(None),) * 2 if len(own) == len(offset) else (own, slots)
    for rows in bands(len(offset)):  # so that the temporaries are small
        # The weight of the rows in which both columns have a value, if either has no gaps.
        together = np.minimum.outer(seen[rows], seen)
        if side.gap_cross is not None and side.gap_pairs is not None:
            among_own = slice(*np.searchsorted(own, [rows.start, rows.stop]))
            in_band = own[among_own] - rows.start
            band_pairs = np.zeros((len(together), len(own)))
            band_pairs[in_band] = side.gap_pairs[among_own]
            # The rows that have a value in the band's column and a gap in the other. The bounds
            # keep heavy gaps from spoiling a column's own sums.
            seen_at_gap = np.clip(side.gap_weight[columns] - band_pairs, 0.0, seen[rows, None])
            seen_at_gap[in_band, np.arange(among_own.start, among_own.stop)] = 0.0
            both_gappy = np.ix_(in_band, own)
            shared = seen[own[among_own], None] - seen_at_gap[in_band]
            together[both_gappy] = np.minimum(together[both_gappy], shared)
            products[rows, columns] -= side.gap_cross[rows] * offset[columns]
            products[own[among_own]] -= (side.gap_cross[:, among_own] * offset[own[among_own]]).T
            cross[rows, in_slots] += side.gap_cross[rows] + offset[rows, None] * seen_at_gap
            pair_rows = pairs[slots[among_own]]
            pair_rows[:, in_slots] += side.gap_pairs[among_own]
            pairs[slots[among_own]] = pair_rows
        products[rows] += together * offset * offset[rows, None]


def _in_units(side: Scatter, unit: Array) -> Scatter:
    """Return the same sums, of x / unit."""
    if np.array_equal(unit, side.unit):
        return side
    factor = np.where(side.squares > 0, side.unit, 0.0) / unit
    down = factor if side.products.ndim == 1 else factor[:, None]
    return replace(
        side,
        unit=unit,
        products=side.products * down * factor,
        noise=side.noise * factor * factor,
        measured_error=side.measured_error * factor * factor,
        gap_cross=None if side.gap_cross is None else side.gap_cross * factor[:, None],
    )


def _observed(side: Scatter) -> Array:
    """Return the weight of each column's values that are not gaps."""
    return np.where(side.empty, 0.0, side.seen_weight)
