"""The outlier statistic: T², Q, and a flag for the rows that are past the limit of either."""

from functools import partial
from typing import Any

import numpy as np

from streampca.core.model.fields import Field
from streampca.core.model.model import Model
from streampca.core.model.options import Options
from streampca.core.row_statistics.distances import Distances
from streampca.core.row_statistics.limits import limits
from streampca.core.row_statistics.statistic import RowStatistic
from streampca.core.tiles import Array


def prepare(model: Model, options: Options, alpha: float) -> RowStatistic:
    """Return the fields t2, q and outlier, with limits at the false-alarm rate `alpha`."""
    t2_limit, q_limit = limits(model, alpha, standardized=options.standardize)
    distances = Distances.of_model(model, options.missing)
    return RowStatistic(
        fields=[
            Field(name="t2", limit=t2_limit),
            Field(name="q", limit=q_limit),
            Field(name="outlier", is_flag=True),
        ],
        compute=partial(_measure_and_flag, distances, t2_limit, q_limit),
        matrix_cells=distances.matrix_cells,
    )


def _measure_and_flag(distances: Distances, t2_limit: float, q_limit: float, values: Any) -> Array:
    t2, q = distances.t2_and_q(values)
    flag = np.where(np.isnan(t2), np.nan, (t2 > t2_limit) | (q > q_limit))
    return np.column_stack([t2, q, flag])
