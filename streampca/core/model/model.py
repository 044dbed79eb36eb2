"""The fitted model, and the finishing code in which every solver ends."""

from dataclasses import dataclass

import numpy as np

from streampca.core.linalg.eigen import complete_basis, fix_signs
from streampca.core.model.scaling import Scaling
from streampca.core.model.spectrum import Spectrum
from streampca.core.tiles import Array


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """The numbers of a fitted PCA. Scores are ((x - mean) / scale) @ components.T."""

    components: Array
    explained_variance: Array
    mean: Array
    mean_rest: Array  # what rounding left out of `mean`
    scale: Array
    column_mean: Array  # centred or not
    column_variance: Array  # of (x - mean) / scale
    column_spread: Array  # the standard deviation of x, about its mean even when uncentred
    empty: Array  # marks the columns that had no value in any row
    # Sums of the first three powers of the discarded variances, each over the total variance.
    residual: Array
    next_variance: float  # the largest that was discarded, roughly
    variance_error: float  # the estimated rounding error of the total variance
    n_samples: float  # the total weight
    n_rows: int
    most_components: int
    rows_dropped: int
    cells_filled: int
    solver: str
    passes: int
    # With `clip`, the least and the greatest x - mean, in two rows. A value beyond them counts as
    # the bound, and the numbers above describe the values so capped.
    bounds: Array | None = None
    unclipped_mean: Array | None = None

    @classmethod
    def finish(cls, scaling: Scaling, spectrum: Spectrum, solver: str, passes: int) -> "Model":
        """Settle the rank, count and signs of a spectrum whose vectors span the live columns."""
        scatter, live, count = scaling.scatter, scaling.live, spectrum.count
        rank = int(np.count_nonzero(spectrum.values[:count]))
        varying = min(count, len(live))
        components = np.zeros((count, len(scaling.scale)))
        components[:varying, live] = complete_basis(spectrum.vectors[:, :rank], varying).T
        constant = np.flatnonzero((scaling.variances == 0) & ~scatter.empty)
        components[np.arange(varying, count), constant[: count - varying]] = 1.0
        return cls(
            components=fix_signs(components),
            explained_variance=np.append(spectrum.values[:rank], np.zeros(count - rank)),
            mean=scaling.mean,
            mean_rest=scaling.mean_rest,
            scale=scaling.scale,
            column_mean=np.where(scatter.empty, 0.0, scatter.mean),
            column_variance=scaling.variances,
            column_spread=scaling.spread,
            empty=scatter.empty,
            residual=np.array(spectrum.residual),
            next_variance=float(np.append(spectrum.values[count:], 0.0)[0]),
            variance_error=float(scaling.noise.sum()),
            n_samples=scatter.weight,
            n_rows=scatter.rows,
            most_components=scaling.most_components,
            rows_dropped=scatter.dropped,
            cells_filled=scatter.filled,
            solver=solver,
            passes=passes,
        )

    @property
    def gap_value(self) -> Array:
        """What fills a gap under missing="mean"."""
        return self.column_mean if self.unclipped_mean is None else self.unclipped_mean

    @property
    def total_variance(self) -> float:
        """The variance of all the scaled columns together."""
        return float(self.column_variance.sum())

    @property
    def explained_variance_ratio(self) -> Array:
        """Each component's share of the total variance."""
        return self.explained_variance / (self.total_variance or 1.0)

    @property
    def singular_values(self) -> Array:
        """The singular values of the centred, scaled data."""
        return np.asarray(np.sqrt(self.explained_variance) * np.sqrt(self.n_samples - 1))

    @property
    def noise_variance(self) -> float:
        """The mean of the discarded variances, as in probabilistic PCA."""
        discarded = self.most_components - len(self.components)
        return float(self.residual[0]) * self.total_variance / discarded if discarded else 0.0

    @property
    def optimism(self) -> float:
        """How much more of the variance the components explain in their own rows than in new ones.

        Generalised cross-validation sees it where rows are few (Josse and Husson), and Ledoit and
        Péché's shrinkage where the kept variances are close to the discarded ones.
        """
        ratios, (first, second, _) = self.explained_variance_ratio, self.residual
        ratios = ratios[ratios > 0]
        freedom = self.n_samples - 1 - len(ratios)
        if not (first > 0 and freedom > 0):
            return 0.0
        gaps = np.maximum(ratios - second / first, np.sqrt(ratios * first / freedom))
        shrinkage = (ratios * (1 - (1 + first / freedom / gaps) ** -2)).sum()
        crossed = first * (((self.n_samples - 1) / freedom) ** 2 - 1)
        return float(min(max(shrinkage, crossed), 1 - first))

    @property
    def inverse_deviation(self) -> Array:
        """What whitens each score. A direction with no variance whitens to 0."""
        deviation = np.sqrt(self.explained_variance)
        return np.asarray(
            np.divide(1, deviation, out=np.zeros_like(deviation), where=deviation > 0)
        )

    @property
    def finite_scale(self) -> Array:
        """`scale`, with 0 for a feature of weight 0: it is reconstructed as its mean."""
        return np.where(np.isfinite(self.scale), self.scale, 0.0)
