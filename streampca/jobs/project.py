"""What a model can say about each row: scores, reconstructions, outlier statistics."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np

from streampca.core.model.centring import Centring
from streampca.core.model.outliers import Distances, limits
from streampca.core.model.projection import Projection, Reconstruction, score_dtype
from streampca.core.tiles import Array
from streampca.data.options import Input
from streampca.data.schema import Schema
from streampca.data.source import Source
from streampca.engine.resources import Resources
from streampca.errors import InputError
from streampca.formats.opening import is_stream, open_as_fitted, open_scores
from streampca.fs.failures import extra
from streampca.jobs.map_rows import RowMap, apply, summarise
from streampca.results.model import FittedModel

OUTLIER_NAMES = ("t2", "q", "outlier")
_FLOAT64 = np.dtype(np.float64)


def open_for(fitted: FittedModel, given: Input) -> Source:
    """Open new data as the fitted data was read, with the model's features."""
    return open_as_fitted(given, fitted.schema, fitted.reading)


def component_maps(fitted: FittedModel) -> Any:
    """Return the components as a DataArray on the fitted grid."""
    with extra("grids", "component_maps"):
        from streampca.formats.arrays.grids import as_maps
    components = np.where(fitted.model.empty, np.nan, fitted.model.components)
    schema = fitted.schema
    if schema.subset and schema.stored.grid:
        whole = np.full((len(components), schema.stored.width), np.nan)
        whole[:, schema.subset.positions] = components
        components, schema = whole, schema.stored
    return as_maps(components, schema, fitted.score_names)


def scoring(
    fitted: FittedModel,
    given: Input,
    alpha: float | None = None,
    prepare: Callable[..., Projection] = Projection.of_model,
) -> RowMap:
    """With `alpha`, the outlier statistics follow the scores."""
    source, model, options = open_for(fitted, given), fitted.model, fitted.options
    dtype, size = score_dtype(source.dtype), model.components.size
    project = prepare(model, options.missing, options.whiten, dtype)
    if alpha is None:
        return RowMap("scores", source, project, fitted.score_names, dtype, size)
    both = partial(_with_outliers, project, _distances(fitted), limits(model, alpha))
    return RowMap(
        "scores",
        source,
        both,
        [*fitted.score_names, *OUTLIER_NAMES],
        dtype,
        3 * size,
        frozenset({"outlier"}),
    )


def _with_outliers(
    project: Projection, distances: Distances, bounds: tuple[float, float], values: Any
) -> Array:
    statistics = distances.t2_and_q(values)
    flags = np.where(np.isnan(statistics[:, 0]), np.nan, (statistics > bounds).any(axis=1))
    return np.hstack([project(values), statistics, flags[:, None]], dtype=project.dtype)


def reconstructing(
    fitted: FittedModel,
    given: Input,
    prepare: Callable[..., Reconstruction] = Reconstruction.of_model,
) -> RowMap:
    model, source = fitted.model, open_scores(given, tuple(fitted.score_names))
    rebuild = prepare(model, fitted.options.whiten, score_dtype(source.dtype))
    labels = fitted.feature_labels
    return RowMap("reconstruction", source, rebuild, labels, rebuild.dtype, model.components.size)


def transform(fitted: FittedModel, given: Input, resources: Resources) -> Any:
    prepare = cache(Projection.of_model)  # once for all the batches
    return _whole_or_each(given, lambda X: _labelled(scoring(fitted, X, None, prepare), resources))


def inverse_transform(fitted: FittedModel, given: Input, resources: Resources) -> Any:
    prepare, schema = cache(Reconstruction.of_model), fitted.schema
    return _whole_or_each(
        given, lambda X: _labelled(reconstructing(fitted, X, prepare), resources, schema)
    )


def _whole_or_each(given: Input, result: Callable[[Input], Any]) -> Any:
    if not is_stream(given.data):
        return result(given)
    return Batches(_whole_or_each(Input(batch, given.reading), result) for batch in given.data)


def log_likelihood(fitted: FittedModel, given: Input, resources: Resources) -> Any:
    row_map = _likelihood(fitted, given)
    return _column(row_map.source, apply(row_map, resources), 0, row_map.names[0])


def mean_log_likelihood(fitted: FittedModel, given: Input, resources: Resources) -> float:
    return float(summarise(_likelihood(fitted, given), resources).mean[0])


def _likelihood(fitted: FittedModel, given: Input) -> RowMap:
    function = _distances(fitted).log_likelihood
    return _statistic(fitted, open_for(fitted, given), function, ["log_likelihood"])


@dataclass(frozen=True)
class Outliers:
    """`t2` and `q` have one value a row, and are lazy if the input is."""

    t2: Any
    q: Any
    t2_limit: float
    q_limit: float
    _again: tuple[FittedModel, Source, Resources] = field(repr=False)

    @property
    def outlier(self) -> Any:
        """Whether a row is past either limit."""
        return (self.t2 > self.t2_limit) | (self.q > self.q_limit)

    def contributions(self, statistic: str = "q") -> Any:
        """Rows × features: each feature's share of "t2" or "q". A row's shares add up to it."""
        if statistic not in ("t2", "q"):
            raise InputError(f'statistic must be "t2" or "q", not {statistic!r}.')
        fitted, source, resources = self._again
        function = partial(_distances(fitted).contributions, statistic)
        row_map = _statistic(fitted, source, function, fitted.feature_labels)
        return _labelled(row_map, resources, fitted.schema)


def outliers(fitted: FittedModel, given: Input, resources: Resources, alpha: float) -> Outliers:
    bounds, source = limits(fitted.model, alpha), open_for(fitted, given)
    both = apply(_statistic(fitted, source, _distances(fitted).t2_and_q, ["t2", "q"]), resources)
    t2, q = _column(source, both, 0, "t2"), _column(source, both, 1, "q")
    return Outliers(t2, q, *bounds, (fitted, source, resources))


class Batches:
    """One result for each batch, computed as it is asked for. It can be read once."""

    def __init__(self, results: Iterator[Any]) -> None:
        self._results = results

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._results)

    def compute(self) -> Array:
        """All that is left, as one array."""
        return np.concatenate([np.asarray(result) for result in self])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.compute(), dtype)


def _distances(fitted: FittedModel) -> Distances:
    return Distances(Centring.of_model(fitted.model, fitted.options.missing), fitted.model)


def _statistic(fitted: FittedModel, source: Source, function: Any, names: list[str]) -> RowMap:
    return RowMap("statistics", source, function, names, _FLOAT64, 2 * fitted.model.components.size)


def _labelled(row_map: RowMap, resources: Resources, schema: Schema | None = None) -> Any:
    values, label = apply(row_map, resources), row_map.source.label
    return label(values, row_map.names, schema) if label else values


def _column(source: Source, values: Any, position: int, name: str) -> Any:
    return source.label(values[:, position], [name], None) if source.label else values[:, position]
