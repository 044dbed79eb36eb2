"""Row statistics without the scores: how likely each row is, and whether it is an outlier."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from streampca.core.row_statistics.distances import Distances
from streampca.core.row_statistics.statistic import DEFAULT_ALPHA, RowStatistic
from streampca.data.options import Input
from streampca.data.source import Source
from streampca.engine.resources import Resources
from streampca.errors import InputError
from streampca.jobs.map_rows import RowMap, apply, summarise
from streampca.jobs.prepared import prepared_for
from streampca.jobs.project import labelled, open_for
from streampca.results.model import FittedModel


@dataclass(frozen=True, kw_only=True, repr=False)
class Outliers:
    """How unusual each row is.

    Attributes
    ----------
    t2, q : array of shape (n_samples,)
        How far each row lies along the components, and away from them. Lazy if the input is.
    t2_limit, q_limit : float
        The values that a new Gaussian row exceeds with probability `alpha`.
    """

    t2: Any
    q: Any
    t2_limit: float
    q_limit: float
    # What `contributions` needs in order to read the rows again.
    _fitted: FittedModel
    _source: Source
    _resources: Resources

    def __repr__(self) -> str:
        """Give the limits, and count the outliers where that needs no reading."""
        limits = f"t2 above {self.t2_limit:.4g} or q above {self.q_limit:.4g}"
        if not self._source.capabilities.in_memory:
            return f"<Outliers: not computed yet; those with {limits}>"
        flags = np.asarray(self.outlier)
        return f"<Outliers: {flags.sum():,} of {flags.size:,} rows have {limits}>"

    @property
    def outlier(self) -> Any:
        """Whether each row is past either limit."""
        return (self.t2 > self.t2_limit) | (self.q > self.q_limit)

    def contributions(self, statistic: str = "q") -> Any:
        """Split each row's statistic among the features.

        Parameters
        ----------
        statistic : {"q", "t2"}, default="q"
            The statistic to split.

        Returns
        -------
        array of shape (n_samples, n_features)
            Each feature's share. A row's shares add up to its statistic.
        """
        if statistic not in ("t2", "q"):
            raise InputError(f'statistic must be "t2" or "q", not {statistic!r}.')
        fitted = self._fitted
        distances = Distances.of_model(fitted.model, fitted.options.missing)
        shares = RowStatistic(
            fields=prepared_for(fitted).feature_fields,
            compute=partial(distances.contributions, statistic),
            matrix_cells=distances.matrix_cells,
        )
        features = fitted.schema.without_units()
        return labelled(_map_of(shares, self._source), self._resources, features)


def outliers(fitted: FittedModel, given: Input, resources: Resources, alpha: float) -> Outliers:
    """Return the T² and the Q of each row, with their limits at the false-alarm rate `alpha`."""
    row_map = _measuring("outliers", fitted, given, alpha)
    values = apply(row_map, resources)
    limits = {each.name: each.limit for each in row_map.fields if each.limit is not None}
    return Outliers(
        t2=_column(row_map, values, "t2"),
        q=_column(row_map, values, "q"),
        t2_limit=limits["t2"],
        q_limit=limits["q"],
        _fitted=fitted,
        _source=row_map.source,
        _resources=resources,
    )


def log_likelihood(fitted: FittedModel, given: Input, resources: Resources) -> Any:
    """Return the log-likelihood of each row."""
    row_map = _measuring("log_likelihood", fitted, given)
    return _column(row_map, apply(row_map, resources), "log_likelihood")


def mean_log_likelihood(fitted: FittedModel, given: Input, resources: Resources) -> float:
    """Return the mean log-likelihood of the rows that can be scored."""
    return float(summarise(_measuring("log_likelihood", fitted, given), resources).mean.item())


def _measuring(
    name: str, fitted: FittedModel, given: Input, alpha: float = DEFAULT_ALPHA
) -> RowMap:
    """Return the map from rows to one registered statistic."""
    statistic = prepared_for(fitted).statistic(name, alpha)
    return _map_of(statistic, open_for(fitted, given))


def _map_of(statistic: RowStatistic, source: Source) -> RowMap:
    return RowMap(
        label="statistics",
        source=source,
        function=statistic.compute,
        fields=statistic.fields,
        dtype=np.dtype(np.float64),
        matrix_cells=statistic.matrix_cells,
    )


def _column(row_map: RowMap, values: Any, name: str) -> Any:
    """Return one field of the results, with the input's row labels."""
    return row_map.source.labels.attach(values[:, row_map.names.index(name)], [name], None)
