"""Hotelling's T² and the residual Q of each row, their limits, and the likelihood of a row."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.core.model.centring import Centring
from streampca.core.model.model import Model
from streampca.core.tiles import Array
from streampca.errors import InputError


@dataclass(frozen=True, eq=False)
class Distances:
    centring: Centring
    model: Model

    def t2_and_q(self, values: Any) -> Array:
        out = np.empty((values.shape[0], 2))
        for rows, whitened, residual in self._split(values):
            out[rows, 0] = np.einsum("ij,ij->i", whitened, whitened)
            out[rows, 1] = np.einsum("ij,ij->i", residual, residual)
        return out

    def contributions(self, statistic: str, values: Any) -> Array:
        """Each feature's share of T² or Q. A row's shares add up to its statistic."""
        out = np.empty(values.shape)
        for rows, whitened, residual in self._split(values):
            out[rows] = (whitened @ self._directions if statistic == "t2" else residual) ** 2
        return out

    def log_likelihood(self, values: Any) -> Array:
        """Under probabilistic PCA (Tipping and Bishop), of the scaled rows."""
        model = self.model
        size = int(np.count_nonzero(~model.empty))
        # A variance of 0 has no density, so the least that can be told from 0 stands in for it.
        least = max(model.variance_error, np.finfo(np.float64).tiny)
        variances = model.explained_variance[: len(self._directions)]
        noise, rest = max(model.noise_variance, least), size - len(variances)
        constant = np.log(variances).sum() + rest * np.log(noise) + size * np.log(2 * np.pi)
        t2, q = self.t2_and_q(values).T
        return np.asarray(-(constant + t2 + q / noise) / 2)[:, None]

    @property
    def _directions(self) -> Array:
        """A direction with no variance is part of the residual: any move along it is news."""
        return self.model.components[: np.count_nonzero(self.model.explained_variance)]

    def _split(self, values: Any) -> Iterator[tuple[slice, Array, Array]]:
        directions = self._directions
        whiten = self.model.inverse_deviation[: len(directions)]
        nothing_left = len(directions) == np.count_nonzero(~self.model.empty)
        for rows, scaled in self.centring.tiles(values):
            scaled /= self.model.scale
            scores = scaled @ directions.T
            residual = scaled * 0.0 if nothing_left else scaled - scores @ directions
            yield rows, scores * whiten, residual


def limits(model: Model, alpha: float) -> tuple[float, float]:
    """The T² and the Q that a new Gaussian row exceeds with probability `alpha`."""
    if not 0 < alpha < 1:
        raise InputError(f"alpha must be a probability between 0 and 1, not {alpha!r}.")
    return _t2_limit(model, alpha), _q_limit(model, alpha)


def _t2_limit(model: Model, alpha: float) -> float:
    from scipy.special import fdtri

    n, k = model.n_samples, int(np.count_nonzero(model.explained_variance))
    if not 0 < k < n:
        return np.inf
    return float(k * (n - 1) * (n + 1) / (n * (n - k)) * fdtri(k, n - k, 1 - alpha))


def _q_limit(model: Model, alpha: float) -> float:
    from scipy.special import chdtri, ndtri

    first, second, third = (float(moment) for moment in model.residual)
    # Below this, the discarded variance is the rounding of the fit or of float32 storage.
    floor = 30 * model.variance_error
    rank = np.count_nonzero(model.explained_variance)
    if model.n_samples - 1 <= rank < np.count_nonzero(model.column_variance):
        return np.inf  # the components pass through every row, so nothing shows what is usual
    if not (first > 0 and second > 0):
        return floor
    power = 1 - 2 * first * third / (3 * second**2)
    base = (
        1
        - ndtri(alpha) * np.sqrt(2 * second) * power / first
        + second * power * (power - 1) / first**2
    )
    # Jackson and Mudholkar's normal approximation fails as its power nears 0, or is not known.
    # With few rows for the features, new rows also lie much further out than the fitted ones.
    optimism = model.optimism + first / model.n_samples
    few_rows = optimism > 0.4 * np.sqrt(2 * second)
    if power > 0.1 and base > 0 and not few_rows:
        limit = first * base ** (1 / power)
    else:  # a χ², scaled and shifted to have the same three moments (Pearson)
        if np.isnan(third):  # take the largest discarded variance, and the others as equal
            top = min(model.next_variance / model.total_variance, np.sqrt(second))
            third = top**3 + ((second - top**2) ** 2 / (first - top) if first > 1.001 * top else 0)
        freedom = max(second**3 / third**2, 1.0)
        limit = first + (chdtri(freedom, alpha) - freedom) * np.sqrt(second / freedom)
        limit *= 1 + optimism / first
    return max(float(limit) * model.total_variance, floor)
