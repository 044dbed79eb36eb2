"""Rows to scores and back, with any row statistics beside the scores."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from streampca.core.model.fields import Field
from streampca.core.model.projection import Projection, Reconstruction, score_dtype
from streampca.core.row_statistics import registry
from streampca.core.row_statistics.statistic import DEFAULT_ALPHA
from streampca.core.tiles import Array
from streampca.data.options import Input
from streampca.data.schema import Schema
from streampca.data.source import Source
from streampca.engine.resources import Resources
from streampca.errors import InputError
from streampca.formats.batches import each_batch
from streampca.formats.opening import is_stream, open_as_fitted, open_scores
from streampca.fs.failures import extra
from streampca.jobs.map_rows import RowMap, apply
from streampca.results.model import FittedModel


class Batches:
    """One result for each batch, computed as it is asked for. It can be read once."""

    def __init__(self, results: Iterator[Any]) -> None:
        self._results = results

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._results)

    def compute(self) -> Array:
        """Return the results of all the batches that are left, as one array."""
        return np.concatenate([np.asarray(result) for result in self])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.compute(), dtype)


def transform(fitted: FittedModel, given: Input, resources: Resources) -> Any:
    """Return the scores, labelled as the input is."""
    prepare = cache(Projection.of_model)  # once for all the batches

    def scores_of(rows: Input) -> Any:
        return labelled(scoring(fitted, rows, prepare=prepare), resources)

    return _whole_or_each(given, scores_of)


def inverse_transform(fitted: FittedModel, given: Input, resources: Resources) -> Any:
    """Return the rows that have these scores, labelled as the fitted features were."""
    prepare = cache(Reconstruction.of_model)  # once for all the batches

    def rows_of(scores: Input) -> Any:
        return labelled(reconstructing(fitted, scores, prepare=prepare), resources, fitted.schema)

    return _whole_or_each(given, rows_of)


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
    # The copy keeps the model's own coordinates out of the caller's hands.
    return as_maps(components, schema, fitted.score_names).copy(deep=True)


def open_for(fitted: FittedModel, given: Input) -> Source:
    """Open new data as the fitted data was read, with the model's features."""
    return open_as_fitted(given, fitted.schema, fitted.reading)


def scoring(
    fitted: FittedModel,
    given: Input,
    alpha: float | None = None,
    *,
    statistics: Sequence[str] = (),
    prepare: Callable[..., Projection] = Projection.of_model,
) -> RowMap:
    """Return the map from rows to their scores, followed by the fields of some statistics.

    `statistics` are names in the registry. With `alpha`, "outliers" at that rate comes first.
    """
    source, model, options = open_for(fitted, given), fitted.model, fitted.options
    dtype = score_dtype(source.dtype)
    project = prepare(model, options.missing, options.whiten, dtype)
    scores = RowMap(
        label="scores",
        source=source,
        function=project,
        fields=plain_fields(tuple(fitted.score_names)),
        dtype=dtype,
        matrix_cells=model.components.size,
    )
    if alpha is not None:
        return _with_statistics(scores, fitted, ["outliers", *statistics], alpha)
    return _with_statistics(scores, fitted, statistics, DEFAULT_ALPHA) if statistics else scores


def reconstructing(
    fitted: FittedModel,
    given: Input,
    *,
    prepare: Callable[..., Reconstruction] = Reconstruction.of_model,
) -> RowMap:
    """Return the map from scores to the rows that they stand for."""
    source = open_scores(given, tuple(fitted.score_names))
    rebuild = prepare(fitted.model, fitted.options.whiten, score_dtype(source.dtype))
    return RowMap(
        label="reconstruction",
        source=source,
        function=rebuild,
        fields=plain_fields(tuple(fitted.feature_labels)),
        dtype=rebuild.dtype,
        matrix_cells=fitted.model.components.size,
    )


# A service scores small batches with one model over and over, and making fields would then take
# longer than the product.
@lru_cache(maxsize=4)
def plain_fields(names: tuple[str, ...]) -> tuple[Field, ...]:
    """Return a field of plain numbers for each name."""
    return tuple(Field(name=name) for name in names)


def labelled(row_map: RowMap, resources: Resources, schema: Schema | None = None) -> Any:
    """Return the results with the input's row labels. `schema` is given if they are features."""
    values, label = apply(row_map, resources), row_map.source.label
    return label(values, row_map.names, schema) if label else values


def _with_statistics(
    scores: RowMap, fitted: FittedModel, names: Iterable[str], alpha: float
) -> RowMap:
    """Return a map that puts the fields of these statistics after the scores."""
    fields, functions, cells = list(scores.fields), [scores.function], scores.matrix_cells
    for name in dict.fromkeys(names):
        statistic = registry.find(name)(fitted.model, fitted.options, alpha)
        taken = {field.name for field in fields} & {field.name for field in statistic.fields}
        if taken:
            raise InputError(f'The statistic "{name}" would give a second column "{min(taken)}".')
        fields += statistic.fields
        functions.append(statistic.compute)
        cells += statistic.matrix_cells
    function = partial(_side_by_side, functions, scores.dtype)
    return replace(scores, function=function, fields=fields, matrix_cells=cells)


def _side_by_side(
    functions: Sequence[Callable[[Any], Array]], dtype: np.dtype, values: Any
) -> Array:
    return np.hstack([function(values) for function in functions], dtype=dtype)


def _whole_or_each(given: Input, result_of: Callable[[Input], Any]) -> Any:
    """Return the result for the input, or for a stream of batches one result for each."""
    if not is_stream(given.data):
        return result_of(given)
    batches = (Input(data=batch, reading=given.reading) for batch in each_batch(given.data))
    return Batches(_whole_or_each(batch, result_of) for batch in batches)
