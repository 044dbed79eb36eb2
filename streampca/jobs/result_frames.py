"""Results as a data frame with the kept columns: in memory for data in memory, and else lazy."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from streampca.core.stats.tree import Mergeable
from streampca.core.tiles import Array
from streampca.data.options import Input
from streampca.data.source import Part
from streampca.engine.lazy import lazy_rows
from streampca.engine.plan import Plan
from streampca.engine.resources import Resources
from streampca.errors import MissingExtraError
from streampca.formats.objects import library_of
from streampca.formats.tables.columns import is_text
from streampca.formats.tables.frames.pandas_results import beside, refuse_clash
from streampca.formats.tables.frames.streams import copied
from streampca.jobs.map_rows import LAZY_CHUNK_BYTES, Results, RowMap, lazy_tasks


def result_frame(row_map: RowMap, given: Input, resources: Resources) -> Any:
    """Return the kept columns and the results, as a Dask frame or one of the input's library.

    A single label of the rows becomes the index of a pandas or Dask frame, unless `keep` names it.
    """
    source, names = row_map.source, row_map.names
    refuse_clash(source.keep.names, names)
    none = _Rows(pieces=((np.empty((0, len(names)), row_map.dtype), source.keep.empty_table()),))
    collect = partial(_collect, row_map.results(), none)
    step = row_map.step(collect, _Rows, LAZY_CHUNK_BYTES)
    own = list(source.labels.own)
    index = own[0] if len(own) == 1 and own[0] not in (given.reading.keep or ()) else None
    if source.capabilities.in_memory or not source.capabilities.rereadable:
        with row_map.start(resources) as run:
            rows = none + run.reduce(step)
        if library_of(given.data) == "pyarrow":
            return rows.as_arrow(names)
        if library_of(given.data) == "polars":
            return type(given.data)(rows.as_arrow(names))
        return rows.as_pandas(names, index)

    meta = none.as_pandas(names, index)
    import dask.dataframe

    def partition(parts: Sequence[Part], out: None) -> Any:
        return collect(parts).as_pandas(names, index)

    # Only the graph of the array is used, which refuses files that have changed.
    tasks = lazy_tasks(Plan.of(source, step, resources.memory))
    chunks = lazy_rows(source, tasks, partition, len(names), row_map.dtype)
    partitions = list(chunks.to_delayed(optimize_graph=False).ravel())
    return dask.dataframe.from_delayed(partitions, meta, verify_meta=False)


@dataclass(frozen=True, kw_only=True)
class _Rows(Mergeable):
    """Results in the order of their rows, each with an Arrow table of its kept columns."""

    pieces: tuple[tuple[Array, Any], ...] = ()

    def __add__(self, other: "_Rows") -> "_Rows":
        return _Rows(pieces=self.pieces + other.pieces)

    def as_arrow(self, names: Sequence[str]) -> Any:
        """Return an Arrow table."""
        values, kept = self._joined()
        return pa.table([*kept.columns, *values.T], names=[*kept.column_names, *names])

    def as_pandas(self, names: Sequence[str], index: str | None) -> Any:
        """Return a pandas frame, with one of the kept columns as its index if that is given."""
        try:
            import pandas
        except ModuleNotFoundError as error:
            raise MissingExtraError(
                "With keep, the result is a DataFrame: pip install pandas."
            ) from error
        values, kept = self._joined()
        frame = pandas.DataFrame({name: _as_series(kept[name]) for name in kept.column_names})
        return beside(frame if index is None else frame.set_index(index), values, names)

    def _joined(self) -> tuple[Array, Any]:
        values, tables = zip(*self.pieces, strict=True)
        kept = pa.concat_tables(tables, promote_options="permissive")
        return np.concatenate(values), kept


def _collect(results: Results, none: _Rows, parts: Sequence[Part]) -> _Rows:
    return none + _Rows(pieces=tuple((values, copied(kept)) for values, kept in results(parts)))


def _as_series(column: Any) -> Any:
    """Convert a column, but not to floats, which round long ids, nor to objects.

    Dask would turn dates, decimals and lists into text if they were objects.
    """
    import pandas

    kind = column.type
    if is_text(kind):
        return column.to_pandas(types_mapper={kind: pandas.StringDtype("pyarrow")}.get)
    is_whole = pa.types.is_integer(kind) or pa.types.is_boolean(kind)
    is_plain = pa.types.is_floating(kind) or pa.types.is_timestamp(kind)
    if is_plain or (is_whole and not column.null_count):
        return column.to_pandas()
    return column.to_pandas(types_mapper=pandas.ArrowDtype)
