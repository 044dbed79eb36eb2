"""The log-likelihood of each scaled row under probabilistic PCA (Tipping and Bishop)."""

from functools import partial
from typing import Any

import numpy as np

from streampca.core.model.fields import Field
from streampca.core.model.model import Model
from streampca.core.model.options import Options
from streampca.core.row_statistics.distances import Distances
from streampca.core.row_statistics.statistic import RowStatistic
from streampca.core.tiles import Array


def prepare(model: Model, options: Options, alpha: float) -> RowStatistic:
    """Return the field log_likelihood. It has no limit, so `alpha` is not used."""
    size = int(np.count_nonzero(~model.empty))
    variances = model.explained_variance[model.explained_variance > 0]
    # A variance of 0 has no density, so the least that can be told from 0 stands in for it.
    noise = max(model.noise_variance, model.variance_error, float(np.finfo(np.float64).tiny))
    log_determinant = np.log(variances).sum() + (size - len(variances)) * np.log(noise)
    constant = log_determinant + size * np.log(2 * np.pi)
    distances = Distances.of_model(model, options.missing)
    return RowStatistic(
        fields=[Field(name="log_likelihood")],
        compute=partial(_log_likelihood, distances, constant, noise),
        matrix_cells=distances.matrix_cells,
    )


def _log_likelihood(distances: Distances, constant: float, noise: float, values: Any) -> Array:
    t2, q = distances.t2_and_q(values)
    return np.asarray(-(constant + t2 + q / noise) / 2)[:, None]
