"""`clip`: capping each standardised value, and fitting the rows that this leaves.

As in scanpy, the scales are those of the values before they are capped. The capped values are
centred again, and are not scaled again.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from streampca.core.kernels.sparse import entries_of
from streampca.core.model.model import Model
from streampca.core.model.scaling import Scaling
from streampca.core.observed.census import degrees_of_freedom
from streampca.core.stats.floats import two_sum
from streampca.core.tiles import Array, Buffer, Shift, is_sparse


@dataclass(frozen=True, eq=False, kw_only=True)
class Clamp:
    """A function from a block to x - shift, held between each feature's bounds, in float64.

    The shift is 0 where the bounds include 0, so those columns stay sparse. The others are nearly
    full anyway, and their bounds would be lost in the rounding of a large mean.
    """

    shift: Array
    bounds: Array  # the least and the greatest x - shift, in two rows
    fill: Array  # what a gap becomes; NaN leaves it a gap

    @classmethod
    def about(cls, mean: Array, mean_rest: Array, bounds: Array, fill: Array | None) -> Self:
        """Hold x - mean between the bounds, and give a gap the x in `fill`, if there is one."""
        keeps_zero = (bounds[0] <= -mean) & (-mean <= bounds[1])
        shift = np.where(keeps_zero, 0.0, mean)
        return cls(
            shift=shift,
            bounds=bounds + ((mean - shift) + mean_rest),
            fill=np.full(len(mean), np.nan) if fill is None else fill - shift,
        )

    @classmethod
    def of_model(cls, model: Model, missing: str) -> Self:
        """Return what caps new rows as the fitted ones were capped."""
        assert model.bounds is not None, "the model was fitted without clip"
        fill = np.where(model.empty, np.nan, model.gap_value) if missing == "mean" else None
        return cls.about(model.mean, model.mean_rest, model.bounds, fill)

    @classmethod
    def idle(cls, width: int) -> Self:
        """Return one that changes no value. It stands in while the bounds are not yet known."""
        return cls.about(
            np.zeros(width), np.zeros(width), _either_way(np.full(width, np.inf)), None
        )

    def of_columns(self, columns: slice | Array) -> Self:
        """Return the same function for some of the columns."""
        return replace(
            self, shift=self.shift[columns], bounds=self.bounds[:, columns], fill=self.fill[columns]
        )

    def __call__(self, values: Any) -> Any:
        with np.errstate(all="ignore"):
            if is_sparse(values):
                return self._of_sparse(values)
            return self._capped(Shift(self.shift).subtract(values, Buffer()), slice(None))

    def _capped(self, values: Array, columns: slice | Array) -> Array:
        """Cap values of these columns in place. An infinity stays, to be refused later."""
        finite: Array | bool = True
        if not np.isfinite(values.sum()):
            np.copyto(values, self.fill[columns], where=np.isnan(values))
            finite = np.isfinite(values)
        np.maximum(values, self.bounds[0][columns], out=values, where=finite)
        np.minimum(values, self.bounds[1][columns], out=values, where=finite)
        return values

    def _of_sparse(self, block: Any) -> Any:
        values = self._capped(block.data.astype(np.float64), block.indices.astype(np.intp))
        capped = type(block)((values, block.indices, block.indptr), block.shape)
        shifted = np.flatnonzero(self.shift)
        if not len(shifted):
            return capped
        from streampca.core.kernels.sparse_loops import with_columns

        dense = np.ascontiguousarray(self.of_columns(shifted)(block[:, shifted].toarray()))
        starts, columns, values = with_columns(*entries_of(capped), shifted, dense)
        return type(block)((values, columns.view(np.int32), starts.astype(np.int32)), block.shape)

    def of_results(self, model: Model) -> Model:
        """Return a model of the stored values as one of the rows that this function gives."""
        return replace(_moved(model, -self.shift), bounds=None, unclipped_mean=None)

    def of_stored_values(self, model: Model) -> Model:
        """Return a model of the rows that this function gave as one that caps rows itself."""
        return replace(
            _moved(model, self.shift),
            bounds=(self.bounds - model.mean) - model.mean_rest,
            unclipped_mean=np.where(np.isnan(self.fill), model.column_mean, self.fill) + self.shift,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Clipping:
    """What the column statistics settle for a fit with `clip`."""

    scaling: Scaling
    scale: Array  # what standardises each feature, before any feature weight
    clamp: Clamp

    @classmethod
    def of(cls, scaling: Scaling, *, clip: float, missing: str) -> Self:
        """Set the bounds, given a scaling without feature weights."""
        scatter = scaling.scatter
        scale = _observed_scale(scaling) if missing == "model" else scaling.scale
        bounds = _either_way(np.where(scatter.empty, np.inf, clip * scale))
        # A gap stands for the mean that the values had before they were capped.
        fill = np.where(scatter.empty, np.nan, scatter.mean) if missing == "mean" else None
        clamp = Clamp.about(scaling.mean, scaling.mean_rest, bounds, fill)
        if fill is not None:
            clamp = replace(clamp, fill=clamp.fill + scatter.mean_rest)
        return cls(scaling=scaling, scale=scale, clamp=clamp)

    def finish(self, model: Model) -> Model:
        """Turn the model of the capped rows into one that caps new rows itself."""
        scatter = self.scaling.scatter
        return replace(
            self.clamp.of_stored_values(model),
            unclipped_mean=np.where(scatter.empty, 0.0, scatter.mean),
            # The solver has seen the gaps only if they were left to it.
            cells_filled=model.cells_filled if np.isnan(self.clamp.fill).all() else scatter.filled,
        )


def _moved(model: Model, step: Array) -> Model:
    """Return the model of the same rows with `step` added to each."""
    rounded, rest = two_sum(model.mean, step)
    mean, mean_rest = two_sum(rounded, rest + model.mean_rest)
    return replace(model, mean=mean, mean_rest=mean_rest, column_mean=model.column_mean + step)


def _either_way(reach: Array) -> Array:
    return np.array([-reach, reach])


def _observed_scale(scaling: Scaling) -> Array:
    """Return the scale of each feature's observed cells, given that of the filled-in ones."""
    scatter = scaling.scatter
    seen = np.where(scatter.empty, scatter.weight, scatter.seen_weight)
    squares_root = scaling.scale * np.sqrt(scatter.weight - 1)
    if not scaling.options.center:  # a filled cell then adds the square of the mean
        spread_root = scaling.spread * np.sqrt(scatter.weight - 1)
        squares_root = np.hypot(spread_root, scatter.mean * np.sqrt(seen))
    scale = squares_root / np.sqrt(degrees_of_freedom(seen, scatter.weight))
    return np.where(scaling.variances > 0, scale, 1.0)
