"""How far each row lies along the components (Hotelling's T²) and away from them (Q)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streampca.core.model.centring import Centring
from streampca.core.model.model import Model
from streampca.core.tiles import Array, Buffer, densify


@dataclass(frozen=True, kw_only=True, eq=False)
class Distances:
    """Splits rows into the part that a model's components explain and the residual."""

    centring: Centring
    model: Model

    @classmethod
    def of_model(cls, model: Model, missing: str) -> Self:
        """Measure against `model`, treating gaps as `missing` says."""
        return cls(centring=Centring.of_model(model, missing), model=model)

    @property
    def matrix_cells(self) -> int:
        """The cells that a row is multiplied by: the components, there and back."""
        return 2 * self.model.components.size

    def t2_and_q(self, values: Any) -> tuple[Array, Array]:
        """Return the T² and the Q of each row of a block."""
        t2, q = np.empty((2, values.shape[0]))
        for rows, whitened, residual in self._split(values):
            t2[rows] = np.einsum("ij,ij->i", whitened, whitened)
            q[rows] = np.einsum("ij,ij->i", residual, residual)
        return t2, q

    def contributions(self, statistic: str, values: Any) -> Array:
        """Return each feature's share of "t2" or "q". A row's shares add up to its statistic."""
        shares = np.empty(values.shape)
        for rows, whitened, residual in self._split(values):
            shares[rows] = (whitened @ self._directions if statistic == "t2" else residual) ** 2
        return shares

    @property
    def _directions(self) -> Array:
        """The components that have variance. A move along any other is part of the residual."""
        return self.model.components[: np.count_nonzero(self.model.explained_variance)]

    def _split(self, values: Any) -> Iterator[tuple[slice, Array, Array]]:
        """Yield each tile's rows, whitened scores and residual, which lasts until the next."""
        directions, completion = self._directions, self.centring.completion
        whiten = self.model.inverse_deviation[: len(directions)]
        nothing_left = len(directions) == np.count_nonzero(~self.model.empty)
        freedom = int(np.count_nonzero(self.model.column_variance)) - len(directions)
        scaled_buffer, residual_buffer = Buffer(), Buffer()
        for rows, centred in self.centring.tiles(values):
            scaled = scaled_buffer.take(centred.shape, np.float64)
            np.divide(centred, self.model.scale, out=scaled)
            scores = scaled @ directions.T
            residual = residual_buffer.take(scaled.shape, np.float64)
            if nothing_left:  # multiplying by zero keeps the NaN of a row that is dropped
                np.multiply(scaled, 0.0, out=residual)
            else:
                np.subtract(scaled, np.matmul(scores, directions, out=residual), out=residual)
            if completion and freedom:
                # A filled cell fits too well, so the observed ones stand in for the whole row.
                gaps = np.isnan(densify(values[rows]))
                for some, posterior in completion.posteriors(centred, gaps):
                    as_if_complete = posterior.residuals_as_if_complete(freedom)
                    residual[some] = np.where(completion.used, as_if_complete, residual[some])
            yield rows, scores * whiten, residual
