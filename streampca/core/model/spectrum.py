"""Solving a covariance or Gram matrix, and judging the answer against the accuracy promise."""

from dataclasses import dataclass

import numpy as np

from streampca.core.linalg.eigen import graded_pairs, leading_pairs
from streampca.core.model.mle import most_likely_rank
from streampca.core.model.scaling import Scaling
from streampca.core.stats.floats import ROUNDING
from streampca.core.tiles import Array

# The promise: a relative error for the variances down to a fraction of the largest.
LOOSE, LOOSE_DOWN_TO = 1e-6, 1e-18
TIGHT, TIGHT_DOWN_TO = 1e-9, 1e-6
# Down to this fraction of the largest value, an ordinary eigensolver keeps the promise.
_PLAIN_DOWN_TO = 1e-5
# Squared error of rotating a row in float64, relative to the squares of its terms, with margin.
_ROTATION_NOISE = 1e-27
# Plain float64 products have up to this many times ROUNDING, since their shift is not the mean.
_PLAIN_NOISE_FACTOR = 4
# The value after the kept ones is known only roughly. It is taken to be up to this much larger.
_NEXT_VALUE_MARGIN = 1.02
# A cumulative share this near to a fraction equals it, but for rounding.
SAME_SHARE = 1e-12


@dataclass(frozen=True, eq=False, kw_only=True)
class Spectrum:
    """Eigenpairs with their errors, and how many of them make the answer."""

    values: Array  # falling; 0 where a direction cannot be told from rounding
    vectors: Array  # as columns
    errors: Array  # estimated, absolute
    count: int  # how many were asked for
    judged: int  # how many the answer depends on
    # Sums of the first three powers of the values past `count`; NaN where not known.
    residual: tuple[float, float, float]

    @classmethod
    def empty(cls, scaling: Scaling) -> "Spectrum":
        """Return the spectrum of data that does not vary."""
        none = np.zeros(0)
        return cls(
            values=none,
            vectors=np.zeros((0, 0)),
            errors=none,
            count=how_many(none, scaling),
            judged=0,
            residual=(0.0, 0.0, 0.0),
        )

    def breaks_promise(self, tight: bool) -> Array:
        """Mark the judged values whose errors are too large. `tight` is the promise of 1e-9."""
        values, errors = self.values[: self.judged], self.errors[: self.judged]
        largest = values.max(initial=0.0)
        tolerance = np.where(tight & (values >= TIGHT_DOWN_TO * largest), TIGHT, LOOSE)
        negligible = values + errors < LOOSE_DOWN_TO * largest
        return np.asarray(~(negligible | (errors <= tolerance * values)))

    def keeps_promise(self, tight: bool) -> bool:
        """Say whether every value that the answer depends on is as accurate as promised."""
        return not self.breaks_promise(tight).any()

    def spoiled_by_fast_products(self, scaling: Scaling) -> Array:
        """Mark the judged values of a covariance that miss the promise for input read once.

        That is the usual promise, or else the accuracy of plain float64 products.
        """
        scatter = scaling.scatter
        if not scatter.from_fast_products:
            return np.zeros(self.judged, bool)
        column_variances = scaling.variances[scaling.live] @ self.vectors[:, : self.judged] ** 2
        plain_errors = _PLAIN_NOISE_FACTOR * ROUNDING * column_variances
        worse_than_plain = self.errors[: self.judged] > plain_errors
        return np.asarray(worse_than_plain & self.breaks_promise(tight=not scatter.in_float32))


def solve(matrix: Array, noise: Array, scaling: Scaling, *, graded: bool = False) -> Spectrum:
    """Return the spectrum of a matrix whose `noise` is as in Scatter.

    With `graded`, go straight to the slower method that keeps small values accurate.
    """
    if not len(scaling.live):
        return Spectrum.empty(scaling)
    if graded:
        values, vectors = graded_pairs(matrix, noise)
    else:
        values, vectors = leading_pairs(matrix, scaling.options.count)
    # Errors of random sign, plus errors that columns alike in their values have in common.
    squared = vectors**2
    relative = noise / np.maximum(matrix.diagonal(), noise + np.finfo(np.float64).tiny)
    errors = np.maximum(noise @ squared, values * (relative @ squared))
    values = np.where(values > errors, values, 0.0)
    values[scaling.most_rank :] = 0.0
    if (np.diff(values) > 0).any():
        order = np.argsort(-values, kind="stable")
        values, vectors, errors = values[order], vectors[:, order], errors[order]

    count = how_many(values, scaling)
    judged = min(len(values) if scaling.options.n_components == "mle" else count, scaling.most_rank)
    if not graded and judged and values[judged - 1] < _PLAIN_DOWN_TO * values[0]:
        return solve(matrix, noise, scaling, graded=True)
    return Spectrum(
        values=values,
        vectors=vectors,
        errors=errors,
        count=count,
        judged=judged,
        residual=_residual(matrix, values, count),
    )


def rotation_noise(variances: Array, rotation: Array) -> Array:
    """Return the variance that rounding alone gives each rotated variable."""
    return np.asarray(_ROTATION_NOISE * (variances @ rotation**2))


def how_many(values: Array, scaling: Scaling) -> int:
    """Return the number of components that n_components asks for, given the leading values."""
    wanted, most = scaling.options.n_components, scaling.most_components
    if wanted is None:
        return most
    if isinstance(wanted, int):
        return wanted
    if isinstance(wanted, str):
        return most_likely_rank(np.append(values, np.zeros(most))[:most], scaling.scatter.weight)
    enough = count_for_fraction(values / (scaling.variances.sum() or 1.0), wanted)
    return max(min(enough, int(np.count_nonzero(values))), 1)


def count_for_fraction(shares: Array, fraction: float) -> int:
    """Return how many of these shares it takes to exceed the fraction, as scikit-learn counts.

    That is one more than there are, if they do not.
    """
    return int(np.searchsorted(np.cumsum(shares), fraction + SAME_SHARE, side="right")) + 1


def _residual(matrix: Array, values: Array, count: int) -> tuple[float, float, float]:
    """Return Spectrum.residual, as shares of the total so that the powers stay within range."""
    total = float(matrix.trace())
    shares = values / total
    if len(values) == len(matrix):
        rest = shares[count:]
        return float(rest.sum()), float((rest**2).sum()), float((rest**3).sum())
    first, largest = max(1 - float(shares[:count].sum()), 0.0), float(shares[count])
    second = np.einsum("ij,ij", matrix, matrix) / total / total - (shares[:count] ** 2).sum()
    # Where little is left the difference cancels, but it cannot leave these bounds.
    least = max(largest**2, first**2 / (len(matrix) - count))
    return first, float(max(min(second, _NEXT_VALUE_MARGIN * largest * first), least)), np.nan
