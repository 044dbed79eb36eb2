"""What the observed cells of a row tell about its factors.

A centred, scaled row is `factors @ loadings` plus noise. The factors are independent with
variance 1, and the noise has one variance in every cell (Tipping and Bishop).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streampca.core.observed.small_systems import SmallSystems, packed_length, packed_pairs
from streampca.core.tiles import Array

# Pairs of factors are multiplied with all the features in groups of about this many cells.
_GROUP_CELLS = 1 << 19
_LEAST_GROUP = 4
# With fewer degrees of freedom than this, a row's residual says nothing of how well it fits.
_LEAST_FREEDOM = 0.5


@dataclass(frozen=True, eq=False, kw_only=True)
class Posterior:
    """The distribution of the factors of some rows, given their observed cells."""

    loadings: Array  # factors by features
    noise: float
    values: Array  # rows by features, with 0 in the gaps
    seen: Array  # 1.0 for an observed cell, and 0.0 for a gap

    @cached_property
    def factors(self) -> Array:
        """The expected factors, with a column for each row."""
        return self._systems.solve(self.loadings @ self.values.T)

    def second_moments(self) -> Array:
        """Return the expected products of the factors, packed."""
        first, second = packed_pairs(len(self.loadings))
        covariances = self._row_noise * self._systems.inverses()
        return np.asarray(covariances + self.factors[first] * self.factors[second])

    def predicted(self, out: Array | None = None) -> Array:
        """Return every cell as the factors give it. In a gap, that is its expected value."""
        return np.asarray(np.matmul(self.factors.T, self.loadings, out=out))

    def residuals(self, out: Array | None = None) -> Array:
        """Return what the factors leave of the observed cells, and 0 in the gaps."""
        predicted = self.predicted(out)
        predicted *= self.seen
        return np.asarray(np.subtract(self.values, predicted, out=predicted))

    @cached_property
    def cells(self) -> Array:
        """The number of observed cells in each row."""
        return np.asarray(self.seen @ np.ones(self.seen.shape[1]))

    @cached_property
    def freedom(self) -> Array:
        """The expected sum of each row's squared residuals, over the noise."""
        unknown = self._row_noise * self._systems.inverse_traces()
        return np.asarray(np.maximum(self.cells - len(self.loadings) + unknown, 0.0))

    def misfit(self, squares: Array) -> Array:
        """Turn each row's sum of squared residuals into a standard normal deviate, or into 0.

        The cube root of a χ² variable is nearly normal (Wilson and Hilferty).
        """
        freedom = np.maximum(self.freedom, _LEAST_FREEDOM)
        variance = 2 / (9 * freedom)
        deviates = (np.cbrt(squares / (self.noise * freedom)) - 1 + variance) / np.sqrt(variance)
        return np.where(self.freedom > _LEAST_FREEDOM, deviates, 0.0)

    def residuals_as_if_complete(self, freedom: int) -> Array:
        """Return the residuals, scaled to be as unusual for complete rows as they are for these.

        `freedom` is the number of directions that a complete row has away from the factors.
        """
        residuals = self.residuals()
        squares, variance = np.einsum("ij,ij->i", residuals, residuals), 2 / (9 * freedom)
        root = np.maximum(1 - variance + self.misfit(squares) * np.sqrt(variance), 0.0)
        telling = (self.freedom > _LEAST_FREEDOM) & (squares > 0)
        wanted = self.noise * freedom * root**3
        ratios = np.divide(wanted, squares, out=np.ones(len(root)), where=telling)
        residuals *= np.sqrt(ratios)[:, None]
        return residuals

    def log_likelihood(self) -> Array:
        """Return the log-density of each row's observed cells."""
        residuals = self.residuals()
        squares = np.einsum("ij,ij->i", residuals, residuals)
        distance = squares / self._row_noise + np.einsum("in,in->n", self.factors, self.factors)
        volume = self._systems.log_determinants()
        volume += (self.cells - len(self.loadings)) * np.log(self._row_noise)
        return np.asarray(-(distance + volume + self.cells * np.log(2 * np.pi)) / 2)

    @property
    def _systems(self) -> SmallSystems:
        return self._systems_and_noise[0]

    @property
    def _row_noise(self) -> Array | float:
        return self._systems_and_noise[1]

    @cached_property
    def _systems_and_noise(self) -> tuple[SmallSystems, Array | float]:
        """For each row, the products of the loadings over its observed cells, plus the noise.

        A row whose cells leave a factor open needs noise that is not lost in their rounding.
        """
        count, width = self.loadings.shape
        first, second = packed_pairs(count)
        packed = np.empty((packed_length(count), len(self.seen)))
        for group in groups_of_pairs(len(packed), width):
            products = self.loadings[first[group]]
            products *= self.loadings[second[group]]
            np.matmul(products, self.seen.T, out=packed[group])
        systems = SmallSystems(packed, np.full(count, self.noise))
        if not systems.safe_diagonal.any():
            return systems, self.noise
        noise = np.maximum(systems.safe_diagonal, self.noise)
        return SmallSystems(packed, np.tile(noise, (count, 1))), noise


def groups_of_pairs(pairs: int, width: int) -> Iterator[slice]:
    """Cut the pairs of factors into groups whose products with every feature take little memory."""
    step = max(_GROUP_CELLS // width, _LEAST_GROUP)
    return (slice(start, start + step) for start in range(0, pairs, step))


def clear_gaps(values: Array, observed: Array) -> None:
    """Put 0 in the cells that are not observed, whatever they hold."""
    # On the bits, since NaN times 0 is NaN, and a masked copy is slow where gaps are scattered.
    bits = values.view(f"i{values.itemsize}")
    np.multiply(bits, observed, out=bits)
