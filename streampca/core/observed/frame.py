"""From the fit with the gaps filled to the units in which EM works, and from there to a model."""

from dataclasses import dataclass, replace

import numpy as np

from streampca.core.linalg.eigen import fix_signs
from streampca.core.model.model import Model
from streampca.core.model.options import Options
from streampca.core.observed.census import Census, degrees_of_freedom
from streampca.core.observed.completion import LEAST_NOISE
from streampca.core.observed.em import Expected, Factors
from streampca.core.stats.floats import two_sum
from streampca.core.tiles import Array

# A factor with no length would never gain any, so it starts with this share of the noise.
_LEAST_START = 0.01
# Variances below this share of the total need not settle: they are the rounding of stored values.
_NEGLIGIBLE = 1e-12


@dataclass(frozen=True, eq=False, kw_only=True)
class Frame:
    """What stays fixed while EM runs. Its rows are (x - origin) * multiplier, where x varies."""

    start: Model
    census: Census
    center: bool
    live: Array
    spread: Array  # of each live feature's observed cells
    scale: Array  # of the live features
    unit: float  # the root of their total variance

    @classmethod
    def of(
        cls, start: Model, census: Census, options: Options, feature_weights: Array | None
    ) -> "Frame":
        """Undo the narrowing of each feature that came from filling its gaps with the mean."""
        live, seen = start.column_variance > 0, census.feature_weight
        freedom = degrees_of_freedom(seen, census.weight)
        spread = size = start.column_spread[live] * np.sqrt((start.n_samples - 1) / freedom)
        if not options.center:
            size = np.hypot(spread, start.column_mean[live] * np.sqrt(seen / freedom))
        scale = start.scale[live]
        if options.standardize:
            scale = size if feature_weights is None else size / feature_weights[live]
        return cls(
            start=start,
            census=census,
            center=options.center,
            live=live,
            spread=spread,
            scale=scale,
            unit=float(np.linalg.norm(size / scale)),
        )

    @property
    def origin(self) -> Array:
        """The mean of each live feature's observed cells, or 0 without centring."""
        return np.asarray(self.start.mean[self.live])

    @property
    def multiplier(self) -> Array:
        """What scales the live features to a total variance of 1."""
        return np.asarray(1 / self.scale / self.unit)

    def first_guess(self) -> Factors:
        """Return the start in these units. Its shares of the total undo most of the narrowing."""
        start, count, width = self.start, len(self.start.components), len(self.scale)
        share = max(float(start.residual[0]) / (width - count), LEAST_NOISE)
        lengths = np.sqrt(np.maximum(start.explained_variance_ratio - share, _LEAST_START * share))
        loadings = start.components[:, self.live] * lengths[:, None]
        return Factors(loadings=loadings, offset=np.zeros(width), noise=share)

    def weights_of(self, factors: Factors) -> Array:
        """Return what puts the entries of `factors.vector` on one scale."""
        deviations = np.sqrt(factors.variances + _NEGLIGIBLE)
        rows = np.repeat(np.append(1 / deviations, 1 / deviations[-1]), len(self.scale))
        return np.append(rows, 1 / deviations[-1])

    def change(self, before: Factors, after: Factors) -> float:
        """Return the largest move of an axis, the mean or the noise, in standard deviations.

        An axis is measured by its own deviation, and the mean by that of the weakest axis.
        """
        deviations = np.sqrt(before.variances + _NEGLIGIBLE)
        moves = before.principal[0].T @ (after.loadings - before.loadings)
        axes = np.linalg.norm(moves, axis=1) / deviations
        mean = np.linalg.norm(after.offset - before.offset) / deviations[-1]
        noise = abs(after.noise**0.5 - before.noise**0.5) / np.sqrt(before.noise + _NEGLIGIBLE)
        return float(np.max([*axes, mean, noise]))

    def model(self, factors: Factors, sums: Expected) -> Model:
        """Return the model of the complete rows, given the last guess and the last sums."""
        start, census, live = self.start, self.census, self.live
        axes, shares = factors.principal[2], factors.variances
        left = len(self.scale) - len(axes)
        discarded = left * factors.noise
        total = float(shares.sum() + discarded)
        # To the data's units, and to the divisor n - 1.
        to_variance = self.unit**2 * census.weight / (census.weight - 1)
        unexplained = sums.squares / census.feature_weight + LEAST_NOISE
        column_shares = shares @ axes**2 + discarded * unexplained / unexplained.sum()
        squares, largest = self._discarded_spread(factors, sums)
        mean, mean_rest = two_sum(self.origin, factors.offset / self.multiplier)

        def everywhere(others: Array, of_live: Array) -> Array:
            values = others.copy()
            values[..., live] = of_live
            return values

        blank_rows = start.n_rows - census.rows
        return replace(
            start,
            components=fix_signs(everywhere(np.zeros_like(start.components), axes)),
            explained_variance=shares * to_variance,
            mean=everywhere(start.mean, mean),
            mean_rest=everywhere(start.mean_rest, mean_rest),
            scale=everywhere(start.scale, self.scale),
            column_mean=everywhere(start.column_mean, mean) if self.center else start.column_mean,
            column_variance=everywhere(start.column_variance, column_shares * to_variance),
            column_spread=everywhere(start.column_spread, self.spread),
            residual=np.array([discarded / total, squares / total**2, np.nan]),
            next_variance=largest * to_variance,
            n_samples=census.weight,
            n_rows=census.rows,
            most_components=min(start.most_components, int(census.samples)),
            rows_dropped=blank_rows,
            cells_filled=max(start.cells_filled - blank_rows * int((~start.empty).sum()), 0),
        )

    def _discarded_spread(self, factors: Factors, sums: Expected) -> tuple[float, float]:
        """Estimate the sum of the squares of the discarded variances, and the largest of them.

        The model takes them to be equal. The more they differ, the more the rows' misfits vary.
        """
        left, rows = len(self.scale) - len(factors.loadings), self.census.rows
        excess = np.clip(sums.misfit / self.census.weight - 1, 0.0, left - 1)
        # Even equal variances come out unequal in a sample (Marchenko and Pastur).
        squares = left * factors.noise**2 * (1 + excess + left / rows)
        largest = factors.noise * ((1 + np.sqrt(left / rows)) ** 2 + np.sqrt(left * excess))
        return float(squares), float(min(largest, factors.variances[-1]))
