"""Dask DataFrames. Each partition is a part, and results come back as a lazy frame."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from streampca.data.schema import Schema
from streampca.data.source import COMPUTED_BY_DASK, Part, PartSizing, Place, Source
from streampca.errors import InputError
from streampca.formats.format import Request
from streampca.formats.registry import kind_by_name
from streampca.formats.tables.columns import is_untyped
from streampca.formats.tables.frames import origins
from streampca.formats.tables.frames.batched import GUESSED_BYTES, Frame
from streampca.formats.tables.frames.conversion import from_pandas, may_use_index
from streampca.formats.tables.frames.in_memory import peek_table, scan_table
from streampca.formats.tables.frames.pandas_results import beside, columns_named
from streampca.formats.tables.header import Header, Inspect
from streampca.formats.tables.index import TableLabels, counts_rows, is_unnamed_level, unnamed_level
from streampca.fs.failures import explain_read_errors

_NAME = "the Dask DataFrame"


def open_dask_frame(lazy: Any, request: Request) -> Source:
    """Open a Dask DataFrame. Partitions are computed now only where its dtypes leave a doubt."""
    files = list(origins.dask_files(lazy))
    provenance = origins.watching(files)
    rows = _Rows(lazy, with_unnamed_index=may_use_index(request.reading))
    header = rows.header(origins.key_names(file.path for file in files))
    if request.reading.labelled and header.index == [unnamed_level(0)]:
        header = replace(header, has_default_index=counts_rows(rows.first[unnamed_level(0)]))
    frame = Frame.of(header, request)
    needed = _select(lazy, frame.names).optimize()
    partitions = needed.to_delayed(optimize_graph=False)

    def parts(sizing: PartSizing) -> Iterator[Part]:
        batches = partial(_batches, frame, frame.batch_rows(sizing))
        for number, partition in enumerate(partitions):
            yield Part(
                read=frame.reader(batches, origin=_origin(number)),
                nbytes=GUESSED_BYTES,
                memory=GUESSED_BYTES,
                rows=None,
                needs=(partition.key,),
            )

    source = frame.source(
        parts,
        capabilities=COMPUTED_BY_DASK,
        provenance=provenance,
        nbytes=len(partitions) * GUESSED_BYTES,
    )
    # What a model only remembers to keep is not added, as the scores may go on in a pipeline.
    kept = frame.selection.kept if request.reading.given("keep") else ()
    labels = _FrameLabels(
        frame.selection.own, partial(_as_lazy_frame, needed, partitions, frame, kept)
    )
    graph = partitions[0].dask
    if any(kind_by_name(file.name) == "text" for file in files):
        graph = _explaining_guessed_types(graph)
    return replace(source, graph=graph, labels=labels)


@dataclass(frozen=True)
class _FrameLabels(TableLabels):
    """The index and the kept columns of a Dask frame."""

    as_frame: Callable[[Any, Sequence[str], Schema | None], Any]

    def attach(self, values: Any, names: Sequence[str], schema: Schema | None) -> Any:
        return self.as_frame(values, names, schema)


def _explaining_guessed_types(graph: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return the graph with each task wrapped in `_run_explained`."""
    from dask.task_spec import Task, TaskRef

    wrapped = dict(graph)
    for key, task in wrapped.items():
        if isinstance(task, Task):
            needed = list(task.dependencies)
            wrapped[key] = Task(key, partial(_run_explained, task, needed), *map(TaskRef, needed))
    return wrapped


def _run_explained(task: Any, keys: list[Any], *values: Any) -> Any:
    """Run a task, and refuse text whose later rows do not fit the types that Dask guessed."""
    try:
        return task(dict(zip(keys, values, strict=True)))
    except ValueError as error:
        if not str(error).startswith("Mismatched dtypes"):
            raise
        raise InputError(
            f"{_NAME}: later rows of its text do not fit the types of the first. Pass the path "
            f"itself, which reads whole numbers as floats and names a bad line. Dask says: {error}"
        ) from error


@dataclass(frozen=True)
class _Rows:
    """Looks into a Dask frame. It computes the first partition once, and others if it must."""

    lazy: Any
    with_unnamed_index: bool

    def header(self, key_names: set[str]) -> Header:
        """Describe the columns. Dask makes a category of each partition key."""
        from dask.dataframe.utils import make_meta

        empty, index = from_pandas(make_meta(self.lazy), with_unnamed_index=self.with_unnamed_index)
        keys = [
            field.name
            for field in empty.schema
            if field.name in key_names and pa.types.is_dictionary(field.type)
        ]
        header = Header.of_arrow(
            empty.schema, name=_NAME, labels=keys, index=index, peek=self._peek, scan=self._scan
        )
        # Only rows can show what a column of objects or of unknown categories holds.
        vague = set(header.having(_is_vague)).difference(header.labels)
        kinds = [
            (header.first_answer(name, _known_kind) if name in vague else None) or kind
            for name, kind in zip(header.names, header.kinds, strict=True)
        ]
        # So it is with an index, of which the first partition is taken to be typical.
        first_kinds = {
            name: self.first[name].type
            for name in index
            if self.with_unnamed_index and _is_vague(header.kind_of[name])
        }
        kinds = [
            first_kinds.get(name, kind) for name, kind in zip(header.names, kinds, strict=True)
        ]
        unlisted = {name: first_kinds.get(name, kind) for name, kind in header.unlisted.items()}
        return replace(header, kinds=kinds, unlisted=unlisted)

    @cached_property
    def first(self) -> Any:
        """The first partition, as an Arrow table."""
        with explain_read_errors(_origin(0)):
            return from_pandas(self.lazy.partitions[0].compute())[0]

    def _peek(self, names: list[str], rows: int) -> dict[str, Any]:
        return peek_table(self.first, names, rows)

    def _scan(self, name: str, inspect: Inspect, rows: int) -> Iterator[Any]:
        import dask

        yield from scan_table(self.first, _origin(0), name, inspect, rows)
        later = _select(self.lazy, [name]).to_delayed()[1:]
        inspect_partition = dask.delayed(partial(_inspect_partition, name, inspect, rows))
        tasks = [inspect_partition(each, number) for number, each in enumerate(later, 1)]
        with explain_read_errors(_NAME):
            results = dask.compute(*tasks)
        for answers in results:
            yield from answers


def _is_vague(kind: Any) -> bool:
    return is_untyped(kind) or bool(pa.types.is_dictionary(kind) or pa.types.is_nested(kind))


def _known_kind(column: Any, place: Place) -> Any:
    return None if is_untyped(column.type) else column.type


def _origin(number: int) -> str:
    return f"{_NAME}, partition {number}"


def _select(lazy: Any, names: Sequence[str]) -> Any:
    wanted = set(names)
    return lazy[[column for column in lazy.columns if str(column) in wanted]]


def _inspect_partition(
    name: str, inspect: Inspect, rows: int, partition: Any, number: int
) -> list[Any]:
    return list(scan_table(from_pandas(partition)[0], _origin(number), name, inspect, rows))


def _as_table(frame: Frame, partition: Any) -> Any:
    return from_pandas(partition, with_unnamed_index=any(map(is_unnamed_level, frame.names)))[0]


def _batches(frame: Frame, rows: int, partition: Any) -> Any:
    return _as_table(frame, partition).to_batches(rows)


def _as_lazy_frame(
    lazy: Any,
    partitions: list[Any],
    frame: Frame,
    kept: Sequence[str],
    values: Any,
    columns: Sequence[str],
    features: Schema | None,
) -> Any:
    """Give a Dask array of results the index, the divisions and the kept columns of the input."""
    import dask.dataframe
    from dask.dataframe.utils import make_meta

    indexed = partial(_indexed, frame, list(columns), kept)
    chunks = values.to_delayed(optimize_graph=False).ravel()
    pieces = [dask.delayed(indexed)(*pair) for pair in zip(chunks, partitions, strict=True)]
    meta = indexed(np.empty((0, *values.shape[1:]), values.dtype), make_meta(lazy))
    divisions = lazy.divisions if lazy.known_divisions else None
    return dask.dataframe.from_delayed(pieces, meta, divisions, verify_meta=False)


def _indexed(
    frame: Frame, columns: list[str], kept: Sequence[str], values: Any, partition: Any
) -> Any:
    """Put results beside the rows of a partition that meet `where`."""
    rows = columns_named(partition, kept)
    if frame.selection.filters:
        rows = rows[frame.passing(_as_table(frame, partition), _NAME)]
    return beside(rows, values, columns)
