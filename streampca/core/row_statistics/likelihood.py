"""The log-likelihood of each scaled row under probabilistic PCA (Tipping and Bishop)."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from streampca.core.model.centring import Centring
from streampca.core.model.fields import Field
from streampca.core.model.model import Model
from streampca.core.model.options import Options
from streampca.core.observed.completion import Completion
from streampca.core.row_statistics.distances import Distances
from streampca.core.row_statistics.statistic import RowStatistic
from streampca.core.tiles import Array, densify


def prepare(model: Model, options: Options, alpha: float) -> RowStatistic:
    """Return the field log_likelihood. It has no limit, so `alpha` is not used."""
    size = int(np.count_nonzero(~model.empty))
    variances = model.explained_variance[model.explained_variance > 0]
    # A variance of 0 has no density, so the least that can be told from 0 stands in for it.
    noise = max(model.noise_variance, model.variance_error, float(np.finfo(np.float64).tiny))
    log_determinant = np.log(variances).sum() + (size - len(variances)) * np.log(noise)
    constant = log_determinant + size * np.log(2 * np.pi)
    distances = Distances.of_model(model, options.missing)
    compute = partial(_log_likelihood, distances, constant, noise)
    if options.missing == "model":
        completion = Completion.with_noise(model, noise, used=~model.empty)
        plain = Distances.of_model(model, "drop")
        of_complete_rows = partial(_log_likelihood, plain, constant, noise)
        compute = partial(_of_observed_cells, completion, of_complete_rows)
    return RowStatistic(
        fields=[Field(name="log_likelihood")],
        compute=compute,
        matrix_cells=distances.matrix_cells,
    )


def _log_likelihood(distances: Distances, constant: float, noise: float, values: Any) -> Array:
    t2, q = distances.t2_and_q(values)
    with np.errstate(over="ignore"):  # off a model without any noise, a row is impossible
        return np.asarray(-(constant + t2 + q / noise) / 2)[:, None]


def _of_observed_cells(
    completion: Completion, of_complete_rows: Callable[[Any], Array], values: Any
) -> Array:
    """Return the log-likelihood of what each row holds: its gaps are integrated out."""
    result = of_complete_rows(values)
    for rows, centred in Centring.of_model(completion.model, "mean").tiles(values):
        for some, posterior in completion.posteriors(centred, np.isnan(densify(values[rows]))):
            result[rows][some, 0] = posterior.log_likelihood()
    return result
