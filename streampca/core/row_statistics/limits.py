"""The T² and the Q that a new Gaussian row exceeds with a given probability.

Q is a weighted sum of χ² variables, whose weights are the variances that the components leave in
*new* rows. The discarded variances of the fit understate those, because the components were
chosen to suit the fitted rows. `_new_row_moments` removes that bias.
"""

import numpy as np

from streampca.core.model.model import Model
from streampca.core.tiles import Array
from streampca.errors import InputError

# Q below this many times the fit's error is the rounding of the fit or of float32 storage.
_ROUNDING_MARGIN = 30
# Points on half a circle that tell kept variances from discarded ones 0.2% away.
_CIRCLE_POINTS = 512
# Distinct values that stand for all the discarded variances. More do not move the limit.
_STAND_INS = 32
# Bounds on the two shape parameters of a beta distribution, within which its quadrature is stable.
_LEAST_SHAPE, _MOST_SHAPE = 0.05, 200.0
# Jackson and Mudholkar's power is 1/3 for equal variances. Below this their limit is too high.
_LEAST_POWER = 0.2


def limits(model: Model, alpha: float, *, standardized: bool) -> tuple[float, float]:
    """Return the T² and the Q that a new Gaussian row exceeds with probability `alpha`."""
    if not 0 < alpha < 1:
        raise InputError(f"alpha must be a probability between 0 and 1, not {alpha!r}.")
    return _t2_limit(model, alpha), _q_limit(model, alpha, standardized)


def _t2_limit(model: Model, alpha: float) -> float:
    """Return the T² that a share `alpha` of new Gaussian rows exceed."""
    from scipy.special import fdtri

    n, k = model.n_samples, int(np.count_nonzero(model.explained_variance))
    if not 0 < k < n:
        return np.inf
    return float(k * (n - 1) * (n + 1) / (n * (n - k)) * fdtri(k, n - k, 1 - alpha))


def _q_limit(model: Model, alpha: float, standardized: bool) -> float:
    """Return the Q that a share `alpha` of new Gaussian rows exceed, or the fit's rounding."""
    floor = _ROUNDING_MARGIN * model.variance_error
    rank = np.count_nonzero(model.explained_variance)
    varying = np.count_nonzero(model.column_variance)
    if model.n_samples - 1 <= rank < varying:
        return np.inf  # the components pass through every row, so nothing shows what is usual
    if not (model.residual[0] > 0 and model.residual[1] > 0 and 0 < rank < varying):
        return floor
    # In units of the discarded variance, so that no power of it leaves float64's range.
    unit = float(model.residual[0]) * model.total_variance
    first, second, third = _new_row_moments(model)
    limit = unit * _upper_quantile(first, second, third, alpha)
    # A new row is centred on a mean, and divided by deviations, that it had no part in.
    limit *= 1 + (3 if standardized else 1) / model.n_samples
    # The more the estimate was corrected, the fewer rows it is worth. The root is empirical: it
    # keeps the simulated rate near alpha even where only one direction is left.
    rows = max((model.n_samples - 1 - rank) / np.sqrt(first), 1.0)
    return max(limit * _allowance_for_estimating(first**2 / second, rows, alpha), floor)


def _allowance_for_estimating(freedom: float, rows: float, alpha: float) -> float:
    """Return the ratio of an F limit to a χ² one, which is the price of not knowing the scale."""
    from scipy.special import chdtri, fdtri

    # The lower tail of 1 / F, because 1 - alpha would round to 1 for a tiny alpha.
    with_estimate = 1 / fdtri(freedom * rows, freedom, alpha)
    return float(with_estimate / (chdtri(freedom, alpha) / freedom))


def _new_row_moments(model: Model) -> tuple[float, float, float]:
    """Estimate the sums of the first three powers of the variances that new rows have left.

    This is leave-one-out cross-validation without reading a row. A residual is a contour integral
    of the covariance's resolvent around the discarded variances, leaving a row out changes the
    resolvent by a known factor (Sherman and Morrison), and for Gaussian rows that factor depends
    on the variances alone (as in the estimators of Mestre, and of Ledoit and Péché).
    """
    discarded_share, freedom = float(model.residual[0]), model.n_samples - 1
    kept = model.explained_variance_ratio[model.explained_variance > 0] / discarded_share
    discarded, repeats = _discarded_variances(model, len(kept))
    variances = np.append(kept, discarded)
    counts = np.append(np.ones(len(kept)), repeats)

    angles = np.pi * (np.arange(_CIRCLE_POINTS) + 0.5) / _CIRCLE_POINTS
    circle = _dividing_variance(variances, counts, len(kept), freedom) * np.exp(1j * angles)
    resolvent = variances[:, None] / (variances[:, None] - circle)
    leverage = counts @ resolvent
    left_out = 1 / (1 - leverage / freedom)
    first = float(np.mean(-circle * leverage * left_out).real)

    # The product of two residuals, with both rows left out, gives each variance this weight.
    weights = np.mean(-circle * resolvent * left_out**2, axis=1).real
    # Sampling alone spreads the weights about their mean, so only the central sums count.
    average = counts @ weights / freedom
    squares, cubes = counts @ weights**2, counts @ weights**3
    known_cubes = model.residual[2] / discarded_share**3
    if not np.isnan(known_cubes):
        cubes *= known_cubes / (repeats @ discarded**3)
    second = squares - freedom * average**2
    third = cubes - 3 * average * squares + 2 * freedom * average**3

    # Estimates can stray from what any variances could give: all equal, or all in one.
    directions = np.count_nonzero(model.column_variance) - len(kept)
    second = np.clip(second, first**2 / directions, first**2)
    third = np.clip(third, second**2 / first, second**1.5)
    return first, float(second), float(third)


def _discarded_variances(model: Model, rank: int) -> tuple[Array, Array]:
    """Return values that stand for the discarded variances, and how many each stands for.

    A model holds only the largest, their number, their sum (here 1) and the sum of their squares.
    The rest of the variance is spread below the largest by the beta distribution that fits these.
    """
    from scipy.special import roots_jacobi

    discarded_share = float(model.residual[0])
    squares = min(float(model.residual[1]) / discarded_share**2, 1.0)
    number = min(int(np.count_nonzero(model.column_variance)), model.n_samples - 1) - rank
    largest = model.next_variance / model.total_variance / discarded_share
    largest = min(max(largest, squares), squares**0.5)
    rest, rest_squares = 1 - largest, squares - largest**2
    if number <= 1 or rest <= 0:
        return np.array([largest]), np.array([1 / largest])

    # The mean and the harmonic mean of variance / largest, each weighted by the variance.
    harmonic = min(rest / (number - 1) / largest, 0.998)
    mean = np.clip(rest_squares / rest / largest, 1.001 * harmonic, 0.999)
    concentration = min((1 - harmonic) / (mean - harmonic), _MOST_SHAPE)
    low, high = np.maximum(concentration * np.array([mean, 1 - mean]), _LEAST_SHAPE)
    nodes, shares = roots_jacobi(_STAND_INS, high - 1, low - 1)
    values = largest * (1 + nodes) / 2
    return np.append(largest, values), np.append(1.0, rest * shares / shares.sum() / values)


def _dividing_variance(variances: Array, counts: Array, rank: int, freedom: float) -> float:
    """Return a value between the kept and the discarded variances of a fit with one row less."""
    above, below = variances[rank - 1], variances[rank]
    if above <= below * (1 + 1 / _CIRCLE_POINTS):
        return float(below)
    # Without the row, the least kept variance falls to where the leverage equals the freedom.
    trials = np.geomspace(below, above, _CIRCLE_POINTS)[1:-1]
    leverage = counts @ (variances[:, None] / (variances[:, None] - trials))
    fallen = trials[min(int(np.count_nonzero(leverage < freedom)), len(trials) - 1)]
    return float(np.sqrt(fallen * below))


def _upper_quantile(first: float, second: float, third: float, alpha: float) -> float:
    """Return the value that a weighted sum of χ² exceeds, given the power sums of its weights."""
    from scipy.special import chdtri, ndtri

    # Jackson and Mudholkar: this power of the sum is nearly normal.
    power = 1 - 2 * first * third / (3 * second**2)
    mean = 1 + second * power * (power - 1) / first**2
    quantile = mean - ndtri(alpha) * np.sqrt(2 * second) * power / first
    if power > _LEAST_POWER and quantile > 0:
        return float(first * quantile ** (1 / power))
    # Pearson: one χ², scaled and shifted to have the same three moments.
    freedom = second**3 / third**2
    return float(first + (chdtri(freedom, alpha) - freedom) * np.sqrt(second / freedom))
