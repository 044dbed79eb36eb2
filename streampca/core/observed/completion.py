"""New rows with gaps, as a fitted model sees them through their observed cells."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streampca.core.model.model import Model
from streampca.core.observed.posterior import Posterior, clear_gaps
from streampca.core.observed.small_systems import batch_length
from streampca.core.tiles import Array, cached_rows

# The noise counts as at least this share of the total variance: its rounding is no smaller.
LEAST_NOISE = 1e-22
# A batch of rows is copied several times, and all the copies must fit in about a tile's room.
_BATCHES_IN_TILE = 4


@dataclass(frozen=True, eq=False, kw_only=True)
class Completion:
    """Gives each gap the value that a model expects there, given the rest of its row."""

    model: Model
    noise: float  # the variance of one scaled cell about the components
    used: Array  # marks the features that the model describes

    @classmethod
    def of_model(cls, model: Model) -> "Completion":
        """Spread the variance that the model discards evenly over the directions that are left."""
        varying = model.column_variance > 0
        left = np.count_nonzero(varying) - np.count_nonzero(model.explained_variance)
        share = max(float(model.residual[0]) / max(int(left), 1), LEAST_NOISE)
        return cls.with_noise(model, share * (model.total_variance or 1.0), used=varying)

    @classmethod
    def with_noise(cls, model: Model, noise: float, *, used: Array) -> "Completion":
        """Describe the `used` features, with variance `noise` away from the components."""
        variances = model.explained_variance[model.explained_variance > 0]
        if 0 < len(variances) == np.count_nonzero(used):
            # No direction is left, so any noise below the least variance gives the same Gaussian.
            noise = float(variances[-1]) / 2
        return cls(model=model, noise=noise, used=used)

    def fill(self, centred: Array, gaps: Array) -> None:
        """Fill the gaps of rows from which the mean has been taken, in place."""
        clear_gaps(centred, ~gaps)
        for rows, posterior in self.posteriors(centred, gaps):
            filled = posterior.predicted()
            filled *= self.model.finite_scale
            filled *= gaps[rows]
            centred[rows] += filled

    def posteriors(self, centred: Array, gaps: Array) -> Iterator[tuple[Array, Posterior]]:
        """Yield the positions of the rows that have gaps, in batches, with their posterior."""
        with_gaps = np.flatnonzero((gaps & self.used).any(axis=1))
        count, width = self._loadings.shape
        step = max(min(batch_length(count), cached_rows(width)) // _BATCHES_IN_TILE, 1)
        for start in range(0, len(with_gaps), step):
            rows = with_gaps[start : start + step]
            values, observed = centred[rows] / self.model.scale, ~gaps[rows] & self.used
            clear_gaps(values, observed)
            seen = observed.astype(np.float64)
            yield (
                rows,
                Posterior(loadings=self._loadings, noise=self.noise, values=values, seen=seen),
            )

    @cached_property
    def _loadings(self) -> Array:
        variances = self.model.explained_variance
        count = max(int(np.count_nonzero(variances)), 1)
        lengths = np.sqrt(np.maximum(variances[:count] - self.noise, 0.0))
        return np.asarray(self.model.components[:count] * lengths[:, None])
