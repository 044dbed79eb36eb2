"""Taking the fitted mean from new rows, or from the same rows in a later pass."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from streampca.core.cells import refuse
from streampca.core.model.model import Model
from streampca.core.model.scaling import Scaling
from streampca.core.observed.completion import Completion
from streampca.core.tiles import Array, Buffer, Shift, cached_rows


def _offsets(mean: Array, scale: Array, variances: Array) -> Array:
    """Return each mean in standard deviations of its column."""
    with np.errstate(all="ignore"):
        return np.asarray(np.abs(mean) / scale / np.sqrt(variances))


@dataclass(frozen=True, eq=False, kw_only=True)
class Centring:
    """Takes the mean from rows, and treats gaps as the fit treated them."""

    mean: Array
    mean_rest: Array
    column_mean: Array  # what fills a gap
    empty: Array
    missing: str
    offsets: Array  # each mean over its column's spread; NaN for a column of zeros
    dtype: type = np.float64
    completion: Completion | None = None  # what fills a gap under missing="model"
    bounds: Array | None = None  # of the centred values, for a model that was fitted with `clip`

    @classmethod
    def of_model(cls, model: Model, missing: str) -> "Centring":
        """Return the centring of new rows for a fitted model."""
        return cls(
            mean=model.mean,
            mean_rest=model.mean_rest,
            column_mean=model.gap_value,
            empty=model.empty,
            missing=missing,
            offsets=_offsets(model.mean, model.scale, model.column_variance),
            completion=Completion.of_model(model) if missing == "model" else None,
            bounds=model.bounds,
        )

    @classmethod
    def of_scaling(cls, scaling: Scaling) -> "Centring":
        """Return the centring for later passes. The first has refused any gap that counts."""
        scatter = scaling.scatter
        return cls(
            mean=scaling.mean,
            mean_rest=scaling.mean_rest,
            column_mean=scatter.mean,
            empty=scatter.empty,
            missing="mean" if scatter.missing == "mean" else "drop",
            offsets=_offsets(scaling.mean, scaling.scale, scaling.variances),
        )

    def of_columns(self, columns: slice | Array) -> "Centring":
        """Return the centring of some of the columns."""
        names = ("mean", "mean_rest", "column_mean", "empty", "offsets")
        bounds = None if self.bounds is None else self.bounds[:, columns]
        return replace(
            self, bounds=bounds, **{name: getattr(self, name)[columns] for name in names}
        )

    def tiles(self, values: Any, step: int | None = None) -> Iterator[tuple[slice, Array]]:
        """Yield the rows of each tile and their centred values, which last until the next."""
        step, buffer, dense = step or cached_rows(len(self.mean)), Buffer(), Buffer()
        for start in range(0, values.shape[0], step):
            rows = slice(start, start + step)
            tile = values[rows]
            if not isinstance(tile, np.ndarray):
                tile = tile.toarray(out=dense.take(tile.shape, tile.dtype))
            yield rows, self.centre(tile, start, buffer)

    def centre(self, tile: Array, start: int, buffer: Buffer) -> Array:
        """Centre the tile that begins at row `start` of its block. A dropped row is all NaN."""
        with np.errstate(all="ignore"):
            centred = self._shift.subtract(tile, buffer)
            if self._rest is not None:
                centred -= self._rest
            if self.empty.any():
                np.copyto(centred, 0.0, where=self.empty)
            if np.isfinite(np.dot(centred, self._ones).sum()):
                return self._cap(centred)
        positions = np.arange(start, start + len(tile))
        refuse(np.isinf(centred), positions, infinite=True)
        gaps = np.isnan(self._cap(centred))
        if self.missing == "error":
            refuse(gaps, positions)
        elif self.missing == "mean":
            np.copyto(centred, self._cap(self.column_mean - self.mean), where=gaps)
        elif self.completion:
            self.completion.fill(centred, gaps)
        else:
            centred[gaps.any(axis=1)] = np.nan
        return centred

    def _cap(self, centred: Array) -> Array:
        """Hold centred values between the bounds, in place, if there are any."""
        if self.bounds is not None:
            np.clip(centred, self.bounds[0], self.bounds[1], out=centred)
        return centred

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
