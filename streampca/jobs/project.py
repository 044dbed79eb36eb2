"""Rows to scores and back, with any row statistics beside the scores."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import groupby
from typing import Any

import numpy as np

from streampca.core.model.fields import Field
from streampca.core.model.projection import score_dtype
from streampca.core.row_statistics.statistic import DEFAULT_ALPHA
from streampca.core.tiles import Array, densify
from streampca.data.derived.rows import no_rows_left
from streampca.data.labels import RowLabels
from streampca.data.options import Input
from streampca.data.schema import Schema
from streampca.data.source import Source
from streampca.engine.resources import Resources
from streampca.errors import InputError
from streampca.formats.batches import each_batch
from streampca.formats.objects import can_start_again, library_of
from streampca.formats.opening import is_stream, listed_input, open_as_fitted
from streampca.formats.scores import open_scores
from streampca.jobs.map_rows import RowMap, apply, apply_if_small
from streampca.jobs.prepared import Prepared, prepared_for
from streampca.jobs.scores_origin import refuse_foreign_scores
from streampca.results.model import FittedModel

_USED_UP = "There are no batches left. The results can be read only once."


class Batches:
    """One result for each batch, computed as it is asked for.

    It can be read once, unless the batches can start again, as those of a query can.
    """

    def __init__(
        self, given: Input, result_of: Callable[[Input], Any], *, narrow_width: int | None = None
    ) -> None:
        """`narrow_width` is the width of the batches, if their results are much wider."""
        self._given, self._batches = given, _each_input(given)
        self._result_of, self._narrow_width = result_of, narrow_width

    def __iter__(self) -> Iterator[Any]:
        return self if self._is_read_once else map(self._result_of, _each_input(self._given))

    def __next__(self) -> Any:
        return self._result_of(next(self._batches))

    @property
    def _is_read_once(self) -> bool:
        return not can_start_again(self._given.data)

    def compute(self) -> Any:
        """Return the results of all the batches, or of those that are left, as one array.

        With `keep` they are one data frame.
        """
        if self._given.reading.given("keep"):
            return _joined_frames(list(self))
        batches = self._batches if self._is_read_once else _each_input(self._given)
        if self._narrow_width:  # then joining the batches copies less than joining their results
            batches = _with_matrices_joined(batches, self._narrow_width)
        results = [np.asarray(self._result_of(batch)) for batch in batches]
        if not results:
            raise InputError(_USED_UP)
        return results[0] if len(results) == 1 else np.concatenate(results)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.compute(), dtype)


def transform(fitted: FittedModel, given: Input, resources: Resources) -> Any:
    """Return the scores, labelled as the input is."""
    return _scores_of(prepared_for(fitted), resources, given)


def inverse_transform(fitted: FittedModel, given: Input, resources: Resources) -> Any:
    """Return the rows that have these scores, labelled as the fitted features were."""
    return _rows_of(fitted, prepared_for(fitted), resources, given)


def open_for(fitted: FittedModel, given: Input) -> Source:
    """Open new data as the fitted data was read, with the model's features."""
    return _open_for(prepared_for(fitted), given)


def plain_fields(names: Sequence[str]) -> tuple[Field, ...]:
    """Return a field of plain numbers for each name."""
    return tuple(Field(name=name) for name in names)


def scoring(
    fitted: FittedModel,
    given: Input,
    alpha: float | None = None,
    *,
    statistics: Sequence[str] = (),
    least_dtype: str | None = None,
) -> RowMap:
    """Return the map from rows to their scores, followed by the fields of some statistics.

    `statistics` are names in the registry. With `alpha`, "outliers" at that rate comes first.
    `least_dtype` is the narrowest type in which they may be computed.
    """
    prepared = prepared_for(fitted)
    scores = _scoring(prepared, given, least_dtype)
    if alpha is not None:
        return _with_statistics(scores, prepared, ["outliers", *statistics], alpha)
    return _with_statistics(scores, prepared, statistics, DEFAULT_ALPHA) if statistics else scores


def reconstructing(fitted: FittedModel, given: Input, *, least_dtype: str | None = None) -> RowMap:
    """Return the map from scores to the rows that they stand for."""
    return _reconstructing(fitted, prepared_for(fitted), given, least_dtype)


def labelled(row_map: RowMap, resources: Resources, schema: Schema | None = None) -> Any:
    """Return the results with the input's row labels. `schema` is given if they are features."""
    return row_map.source.labels.attach(apply(row_map, resources), row_map.names, schema)


def _scores_of(
    prepared: Prepared, resources: Resources, given: Input, *, is_batch: bool = False
) -> Any:
    if given.is_ready_for(prepared.schema, prepared.reading):
        project = prepared.projection(score_dtype(given.data.dtype))
        if (scores := apply_if_small(project, given.data, prepared.matrix_cells)) is not None:
            return scores
    if _is_scored_by_batch(given):
        return Batches(given, partial(_scores_of, prepared, resources, is_batch=True))
    keeps = given.reading.given("keep")
    if keeps and library_of(given.data) not in ("pandas", "dask"):  # those bring their own index
        given = replace(given, reading=replace(given.reading, labelled=True))
    row_map = _scoring(prepared, given)
    if given.reading.filters and row_map.source.rows == 0 and not is_batch:
        raise no_rows_left(row_map.source)
    if keeps and row_map.source.keep and not _attaches_itself(row_map.source.labels):
        from streampca.jobs.result_frames import result_frame

        return result_frame(row_map, given, resources)
    return labelled(row_map, resources)


def _is_scored_by_batch(given: Input) -> bool:
    """Tell whether each batch gets a result of its own. A mask runs over all of them."""
    return is_stream(given.data) and not given.reading.mask


def _attaches_itself(labels: RowLabels) -> bool:
    """Tell whether the input's own library can hold results together with their labels."""
    return type(labels).attach is not RowLabels.attach


def _rows_of(fitted: FittedModel, prepared: Prepared, resources: Resources, given: Input) -> Any:
    count = len(prepared.score_names)
    if given.is_bare_matrix(count):
        rebuild = prepared.reconstruction(score_dtype(given.data.dtype))
        if (rows := apply_if_small(rebuild, given.data, prepared.matrix_cells)) is not None:
            return rows
    if _is_scored_by_batch(given):
        narrow_width = count if 2 * count <= prepared.schema.width else None
        return Batches(
            given, partial(_rows_of, fitted, prepared, resources), narrow_width=narrow_width
        )
    return labelled(_reconstructing(fitted, prepared, given), resources, prepared.rebuilt_schema)


def _open_for(prepared: Prepared, given: Input) -> Source:
    fills_gaps = prepared.missing in ("mean", "model")
    return open_as_fitted(given, prepared.schema, prepared.reading, lacking_are_gaps=fills_gaps)


def _result_dtype(source: Source, least: str | None) -> np.dtype:
    dtype = score_dtype(source.dtype)
    return dtype if least is None else np.result_type(dtype, least)


def _scoring(prepared: Prepared, given: Input, least_dtype: str | None = None) -> RowMap:
    source = _open_for(prepared, given)
    dtype = _result_dtype(source, least_dtype)
    return RowMap(
        label="scores",
        source=source,
        function=prepared.projection(dtype),
        fields=prepared.score_fields,
        dtype=dtype,
        matrix_cells=prepared.matrix_cells,
    )


def _reconstructing(
    fitted: FittedModel, prepared: Prepared, given: Input, least_dtype: str | None = None
) -> RowMap:
    given = listed_input(given)
    source = open_scores(given, prepared.score_names)
    refuse_foreign_scores(fitted, given)
    dtype = _result_dtype(source, least_dtype)
    rebuild: Callable[..., Array] = prepared.reconstruction(dtype)
    if lacking := len(prepared.score_names) - source.schema.width:
        rebuild = partial(_with_zero_scores, rebuild, lacking)
    return RowMap(
        label="reconstruction",
        source=source,
        function=rebuild,
        takes_out=True,
        fields=prepared.feature_fields,
        dtype=dtype,
        matrix_cells=prepared.matrix_cells,
    )


def _with_zero_scores(
    rebuild: Callable[..., Array], count: int, scores: Any, out: Array | None = None
) -> Array:
    """Rebuild rows from their first scores. The `count` components after those add nothing."""
    return rebuild(np.pad(densify(scores), ((0, 0), (0, count))), out=out)


def _with_statistics(
    scores: RowMap, prepared: Prepared, names: Iterable[str], alpha: float
) -> RowMap:
    """Return a map that puts the fields of these statistics after the scores."""
    fields, functions, cells = list(scores.fields), [scores.function], scores.matrix_cells
    for name in dict.fromkeys(names):
        statistic = prepared.statistic(name, alpha)
        taken = {field.name for field in fields} & {field.name for field in statistic.fields}
        if taken:
            raise InputError(f'The statistic "{name}" would give a second column "{min(taken)}".')
        fields += statistic.fields
        functions.append(statistic.compute)
        cells += statistic.matrix_cells
    function = partial(_side_by_side, functions, scores.dtype)
    return replace(
        scores,
        function=function,
        fields=fields,
        statistic_count=len(fields) - len(scores.fields),
        matrix_cells=cells,
    )


def _side_by_side(
    functions: Sequence[Callable[[Any], Array]], dtype: np.dtype, values: Any
) -> Array:
    return np.hstack([function(values) for function in functions], dtype=dtype)


def _each_input(given: Input) -> Iterator[Input]:
    """Yield each batch with the options of the whole. Nothing is read before the first."""
    for batch in each_batch(given.data):
        yield Input(batch, given.reading)


def _joined_frames(frames: list[Any]) -> Any:
    """Return results that have kept columns as one frame of the same library."""
    if not frames:
        raise InputError(_USED_UP)
    frames = [each.compute() if library_of(each) == "dask" else each for each in frames]
    library = import_module(library_of(frames[0]) or "numpy")
    if library.__name__ == "pyarrow":
        return library.concat_tables(frames, promote_options="permissive")
    return library.concat(frames)


def _with_matrices_joined(batches: Iterator[Input], width: int) -> Iterator[Input]:
    """Yield the same rows, with each run of bare matrices of one dtype as one batch."""

    def kind(batch: Input) -> str | None:
        return str(batch.data.dtype.str) if batch.is_bare_matrix(width) else None

    for dtype, run in groupby(batches, kind):
        if dtype is None:
            yield from run
        else:  # each is copied at once, since a producer may reuse its memory
            yield Input(np.concatenate([batch.data.copy() for batch in run]))
