"""How far each row lies along the components (Hotelling's T²) and away from them (Q)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streampca.core.model.centring import Centring
from streampca.core.model.model import Model
from streampca.core.tiles import Array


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
        """Yield, for each tile, its rows, its whitened scores and its residual."""
        directions = self._directions
        whiten = self.model.inverse_deviation[: len(directions)]
        nothing_left = len(directions) == np.count_nonzero(~self.model.empty)
        for rows, scaled in self.centring.tiles(values):
            scaled /= self.model.scale
            scores = scaled @ directions.T
            # Multiplying by zero keeps the NaN of a row that is dropped.
            residual = scaled * 0.0 if nothing_left else scaled - scores @ directions
            yield rows, scores * whiten, residual
