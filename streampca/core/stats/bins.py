"""Sums over the cells of a plane, whose extent need not be known before the points are seen."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streampca.core.tiles import Array

# No cell is narrower than 2 to this power, which is a tenth of a millimetre in degrees.
_FINEST = -30


@dataclass(frozen=True, kw_only=True)
class _Axis:
    """Cells of width 2 ** exponent, just wide enough that `most` of them hold all the points.

    Their edges are multiples of the width, so each lies whole inside a cell of any coarser axis.
    """

    low: float
    high: float
    most: int
    exponent: int

    @classmethod
    def over(cls, low: float, high: float, most: int) -> _Axis:
        """Return the finest axis for points from `low` to `high`."""
        exponent = _FINEST
        while high // 2.0**exponent - low // 2.0**exponent >= most:
            exponent += 1
        return cls(low=low, high=high, most=most, exponent=exponent)

    def __or__(self, other: _Axis) -> _Axis:
        return _Axis.over(min(self.low, other.low), max(self.high, other.high), self.most)

    def cells(self, values: Array) -> Array:
        """Return the cell of each value, counting from 0."""
        width = 2.0**self.exponent
        return np.asarray(np.floor(values / width) - self.low // width, np.intp)

    @property
    def length(self) -> int:
        """The number of cells."""
        return int(self.cells(np.array(self.high))) + 1

    @property
    def edges(self) -> Array:
        """Where each cell begins, and where the last one ends."""
        width = 2.0**self.exponent
        return (self.low // width + np.arange(self.length + 1)) * width


@dataclass(frozen=True, kw_only=True)
class Bins:
    """Sums of some layers of numbers in each cell. The cells widen as further points are added."""

    x: _Axis
    y: _Axis
    sums: Array  # layers by cells along y by cells along x

    @classmethod
    def of(cls, x: Array, y: Array, layers: Array, *, most: int) -> Bins | None:
        """Sum each row of `layers` in up to `most` cells each way. None if no point is finite."""
        finite = np.isfinite(x) & np.isfinite(y)
        if not finite.any():
            return None
        if not finite.all():
            x, y, layers = x[finite], y[finite], layers[:, finite]
        across, up = (_Axis.over(float(each.min()), float(each.max()), most) for each in (x, y))
        cells = up.cells(y) * across.length + across.cells(x)
        sums = [np.bincount(cells, layer, up.length * across.length) for layer in layers]
        return cls(x=across, y=up, sums=np.reshape(sums, (len(layers), up.length, across.length)))

    def __add__(self, other: Bins) -> Bins:
        x, y = self.x | other.x, self.y | other.y
        sums = np.zeros((len(self.sums), y.length, x.length))
        for each in (self, other):
            coarser, rows = _coarsened(each.sums, each.y, y, dimension=1)
            coarser, columns = _coarsened(coarser, each.x, x, dimension=2)
            sums[:, rows, columns] += coarser
        return Bins(x=x, y=y, sums=sums)


def _coarsened(sums: Array, fine: _Axis, coarse: _Axis, *, dimension: int) -> tuple[Array, slice]:
    """Return sums in the cells of a coarser axis, and which of its cells those are."""
    cells, starts = np.unique(coarse.cells(fine.edges[:-1]), return_index=True)
    if len(cells) < fine.length:
        sums = np.add.reduceat(sums, starts, dimension)
    return sums, slice(cells[0], cells[-1] + 1)
