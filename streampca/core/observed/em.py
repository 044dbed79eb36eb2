"""One step of EM for probabilistic PCA: sums over the observed cells, and the next guess."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streampca.core.observed.census import Census
from streampca.core.observed.completion import LEAST_NOISE
from streampca.core.observed.posterior import Posterior, clear_gaps, groups_of_pairs
from streampca.core.observed.small_systems import (
    SmallSystems,
    batch_length,
    packed_length,
    packed_pairs,
)
from streampca.core.tiles import Array, Buffer

# The share of their prior by which loadings are held back. Gaps add sampling noise to the
# variances, and to first order this share takes as much away. For a factor that is no stronger
# than sampling noise it rises to the whole prior, which fills gaps best and settles soonest.
_RESTRAINT = 0.5
# The noise is corrected for what the loadings use up of the cells by at most this factor.
_MOST_CORRECTION = 4.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Factors:
    """A guess at the model, in units in which the total variance is about 1."""

    loadings: Array  # factors by features
    offset: Array  # the mean, from that of the observed cells
    noise: float

    @classmethod
    def from_vector(cls, vector: Array, width: int) -> "Factors":
        """Undo `vector`."""
        rows = vector[:-1].reshape(-1, width)
        noise = max(float(vector[-1]) ** 2, LEAST_NOISE)
        return cls(loadings=rows[:-1], offset=rows[-1], noise=noise)

    @property
    def vector(self) -> Array:
        """All the unknowns in one vector."""
        return np.concatenate([self.loadings.ravel(), self.offset, [np.sqrt(self.noise)]])

    @cached_property
    def principal(self) -> tuple[Array, Array, Array]:
        """The loadings as a rotation, times lengths, times orthonormal axes."""
        axes, lengths, rotation = np.linalg.svd(self.loadings.T, full_matrices=False)
        return rotation.T, lengths, axes.T

    @property
    def upright(self) -> Array:
        """Loadings of the same model that are orthogonal, and so keep weak factors accurate."""
        _, lengths, axes = self.principal
        return np.ascontiguousarray(axes * lengths[:, None])

    @property
    def variances(self) -> Array:
        """The variance along each axis."""
        return np.asarray(self.principal[1] ** 2 + self.noise)

    def turned_alike(self, loadings: Array) -> Array:
        """Rotate the factors of other loadings to match these, so that the two can be compared.

        A rotation does not change the model. This one leaves no weak factor on a stronger axis.
        """
        rotation, _, axes = self.principal
        turn, triangle = np.linalg.qr(loadings @ axes.T)
        return np.asarray(rotation @ (np.copysign(1.0, triangle.diagonal()) * turn).T @ loadings)


@dataclass(frozen=True, eq=False, kw_only=True)
class Expected:
    """Weighted sums over the observed cells. The factors end with a constant 1, for the mean."""

    moments: Array  # for each feature, the packed products of the factors
    all_moments: Array  # the same over all the rows
    cross: Array  # for each feature, its values times the factors
    squares: Array  # for each feature, its squared residuals
    freedom: float  # what the squares are expected to add up to, over the noise
    misfit: float  # the squares of the rows' standardised misfits

    def __add__(self, other: "Expected") -> "Expected":
        return Expected(**{name: own + vars(other)[name] for name, own in vars(self).items()})

    def __sizeof__(self) -> int:
        return self.moments.nbytes + self.cross.nbytes + self.squares.nbytes


def expected_bytes(count: int, width: int) -> int:
    """Return the size of an `Expected`."""
    return 8 * width * (packed_length(count + 1) + count + 2)


def expect(loadings: Array, noise: float, tiles: Iterable[tuple[Array, Array | None]]) -> Expected:
    """Sum over tiles of centred, scaled rows and their weights. The tiles are overwritten."""
    count, width = loadings.shape
    pairs = packed_length(count + 1)
    moments, all_moments = np.zeros((pairs, width)), np.zeros(pairs)
    cross, squares = np.zeros((count + 1, width)), np.zeros(width)
    freedom = misfit = 0.0
    seen_buffer, residual_buffer = Buffer(), Buffer()
    for values, given_weights in tiles:
        observed, by_column = ~np.isnan(values), not values.flags.c_contiguous
        clear_gaps(values, observed)
        seen = seen_buffer.take(values.shape, np.float64, by_column)
        np.copyto(seen, observed)
        posterior = Posterior(loadings=loadings, noise=noise, values=values, seen=seen)
        weights = np.where(
            posterior.cells > 0, 1.0 if given_weights is None else given_weights, 0.0
        )

        products = np.vstack([posterior.second_moments(), posterior.factors, np.ones(len(values))])
        products *= weights
        for group in groups_of_pairs(pairs, width):
            moments[group] += products[group] @ seen
        all_moments += products.sum(axis=1)
        cross += products[-count - 1 :] @ values

        residuals = posterior.residuals(residual_buffer.take(values.shape, np.float64, by_column))
        np.square(residuals, out=residuals)
        squares += weights @ residuals
        freedom += float(weights @ posterior.freedom)
        misfit += float(weights @ posterior.misfit(residuals @ np.ones(width)) ** 2)
    return Expected(
        moments=moments,
        all_moments=all_moments,
        cross=cross,
        squares=squares,
        freedom=freedom,
        misfit=misfit,
    )


def maximise(factors: Factors, sums: Expected, census: Census, *, center: bool) -> Factors:
    """Return the next guess, given the sums that the upright loadings of this one gave."""
    count = len(factors.loadings)
    regressed = _regress(factors, sums, census, count + int(center))
    loadings, offset = regressed[:count], factors.offset

    # The factors' own mean and covariance go into the model (parameter expansion). Without this,
    # the less noise there is, the more slowly the variances would settle.
    moments = np.empty((count + 1, count + 1))
    first, second = packed_pairs(count + 1)
    moments[first, second] = moments[second, first] = sums.all_moments / sums.all_moments[-1]
    covariance, mean = moments[:count, :count], moments[count, :count]
    if center:
        offset = offset + regressed[count] + mean @ loadings
        covariance = covariance - np.outer(mean, mean)
    values, vectors = np.linalg.eigh(covariance)
    root = (vectors * np.sqrt(np.maximum(values, 0.0))) @ vectors.T

    noise = sums.squares.sum() / sums.freedom * _noise_correction(census, count + int(center))
    loadings = factors.turned_alike(root @ loadings)
    return Factors(loadings=loadings, offset=offset, noise=max(float(noise), LEAST_NOISE))


def _regress(factors: Factors, sums: Expected, census: Census, size: int) -> Array:
    """Regress each feature on the first `size` factors, over the rows in which it is observed.

    Loadings are held back in proportion to their feature's share of gaps. Otherwise a weak factor
    gives wild loadings to the features that are missing where it is large.
    """
    count, width = factors.loadings.shape
    prior, precision = width * factors.noise / factors.variances, np.zeros(size)
    precision[:count] = prior * np.minimum(_RESTRAINT + prior / census.samples, 1.0)
    gap_share = np.maximum(1 - census.feature_weight / census.weight, 0.0)
    strength = gap_share * census.weight / census.samples
    regressed, step = np.empty((size, width)), batch_length(size)
    for start in range(0, width, step):
        some = slice(start, start + step)
        ridge = np.outer(precision, strength[some])
        systems = SmallSystems(sums.moments[: packed_length(size), some], ridge)
        regressed[:, some] = systems.solve(sums.cross[:size, some])
    return regressed


def _noise_correction(census: Census, unknowns: int) -> float:
    """Return how much more of the noise the features' unknowns absorb than without gaps."""
    samples = census.samples
    cells = census.feature_weight * (samples / census.weight)
    left = 1 - np.minimum(cells, unknowns).sum() / cells.sum()
    left_without_gaps = 1 - unknowns / samples
    return float(left_without_gaps / max(left, left_without_gaps / _MOST_CORRECTION))
