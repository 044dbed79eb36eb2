"""From a scatter and the options to the variables that PCA sees: z = (x - mean) / scale."""

from dataclasses import dataclass

import numpy as np

from streampca.core.model.options import Options
from streampca.core.stats.floats import ROUNDING
from streampca.core.stats.scatter import Scatter
from streampca.core.tiles import Array
from streampca.errors import InputError

# Between these standard deviations, float64 holds the variances down to 1e-18 of the largest.
_LEAST_DEVIATION, _GREATEST_DEVIATION = 1e-140, 1e150
# Three factors within this range of 1 stay within the range of float32.
_FLOAT32_FACTOR = 1e12


@dataclass(frozen=True, eq=False, kw_only=True)
class Scaling:
    """Each column's mean and scale, with the scatter and the options that they came from."""

    scatter: Scatter
    options: Options
    mean: Array
    mean_rest: Array
    scale: Array
    # Of each z, about zero when uncentred. Exactly 0 for a constant or empty column.
    variances: Array
    noise: Array  # the estimated error of each of those variances
    spread: Array  # of each x, about its mean

    @classmethod
    def of(
        cls, scatter: Scatter, options: Options, feature_weights: Array | None, whole: bool = True
    ) -> "Scaling":
        """Return the scaling, or refuse data that cannot give what the options ask.

        Unless these are the `whole` of the columns, they may be too few or too faint alone.
        """
        if whole:
            _check_size(scatter, options)
        noise, divisor = scatter.error_scale(), scatter.weight - 1
        varies = (scatter.squares > noise) & ~scatter.empty
        spread = scatter.unit * np.sqrt(np.where(varies, scatter.squares, 0.0) / divisor)
        error = scatter.unit * np.sqrt(np.where(varies, noise, 0.0) / divisor)
        mean, rest = (np.where(scatter.empty, 0.0, v) for v in (scatter.mean, scatter.mean_rest))
        about_mean = spread
        if not options.center:
            offset = mean * np.sqrt(scatter.weight / divisor)
            spread, error = np.hypot(spread, offset), np.hypot(error, offset * ROUNDING**0.5)
            mean = rest = np.zeros(len(mean))
        scale = np.where(spread > 0, spread, 1.0) if options.standardize else np.ones(len(mean))
        if feature_weights is not None:
            with np.errstate(divide="ignore"):
                scale = scale / feature_weights
        largest = (spread / scale).max()
        if largest > _GREATEST_DEVIATION or (whole and 0 < largest < _LEAST_DEVIATION):
            raise InputError(
                f"A standard deviation of {largest:.0e} has a variance that float64 cannot hold. "
                "Use standardize=True (--standardize), or rescale the data."
            )
        return cls(
            scatter=scatter,
            options=options,
            mean=mean,
            mean_rest=rest,
            scale=scale,
            variances=(spread / scale) ** 2,
            noise=(error / scale) ** 2,
            spread=about_mean,
        )

    @property
    def live(self) -> Array:
        """The columns that vary. The solvers see no others."""
        return np.flatnonzero(self.variances)

    @property
    def samples(self) -> int:
        """The number of samples. Weights are frequencies, but a light row still counts as one."""
        return max(self.scatter.rows, int(self.scatter.weight))

    @property
    def most_components(self) -> int:
        """How many components can be asked for."""
        return min(self.samples, int(np.count_nonzero(~self.scatter.empty)))

    @property
    def most_rank(self) -> int:
        """How many components can have any variance."""
        return min(self.scatter.rows - int(self.options.center), len(self.live))

    @property
    def multiplier(self) -> Array:
        """1 / scale for the columns that vary, and 0 for the others."""
        return np.where(self.variances > 0, 1 / self.scale, 0.0)

    @property
    def within_float32(self) -> bool:
        """Whether the live columns can be centred, scaled and multiplied within its range."""
        live = self.live
        sizes = np.array([self.spread[live], self.scale[live]])
        largest = max(sizes.max(), np.abs(self.scatter.mean).max(), self.scatter.weight)
        return bool(sizes.min() > 1 / _FLOAT32_FACTOR and largest < _FLOAT32_FACTOR)

    def for_stored_rows(self, vectors: Array) -> Array:
        """Turn a matrix that multiplies the live z into one that multiplies x - mean."""
        matrix = np.zeros((len(self.scale), vectors.shape[1]))
        matrix[self.live] = vectors / self.scale[self.live, None]
        return matrix

    def matrix(self) -> Array:
        """Return the covariance of the live z."""
        scatter, live = self.scatter, self.live
        root = np.sqrt(scatter.weight - 1)
        varies = scatter.squares > scatter.error_scale()
        factor = (np.where(varies, scatter.unit, 0.0) / self.scale)[live] / root
        whole = len(live) == len(self.scale)
        matrix = (scatter.products if whole else scatter.products[np.ix_(live, live)]) * factor
        matrix *= factor[:, None]
        if not self.options.center:
            offset = (scatter.mean / self.scale)[live] * (np.sqrt(scatter.weight) / root)
            matrix += np.multiply.outer(offset, offset)
        return np.asarray(matrix)


def _check_size(scatter: Scatter, options: Options) -> None:
    """Refuse rows that are too few, saying where the others went."""
    features = int(np.count_nonzero(~scatter.empty))
    if scatter.rows and not features:
        raise InputError(
            "Every value of the input is missing (NaN), so there is nothing to fit. If its fill "
            "value or valid range is wrong, pass na_values=[] (--na-values=)."
        )
    if scatter.dropped and scatter.rows < 2:
        raise InputError(
            f'missing="drop" left {scatter.rows} of {scatter.rows + scatter.dropped:,} rows. '
            'Use missing="mean" (--missing mean), or exclude the columns with many gaps.'
        )
    if scatter.weight <= 1 and scatter.weight != scatter.rows:
        raise InputError(
            f"The weights total {scatter.weight:g}. Weights are frequencies, so their total must "
            "be more than 1: multiply them by the number of rows."
        )
    if not scatter.rows:
        raise InputError(
            "The input has no rows, where (--where) leaves no rows, or all of its weights are zero "
            "(0 samples)."
        )
    least = 2 if scatter.weight > 1 else 1  # one row of weight 1.5 is more than one sample
    options.check_shape(max(scatter.rows, int(scatter.weight), least), features)
