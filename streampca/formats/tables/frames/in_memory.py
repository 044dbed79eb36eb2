"""Frames that are in memory: pandas, Polars and Arrow."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from streampca.data.provenance import Provenance
from streampca.data.source import IN_MEMORY, Part, PartSizing, Source, log
from streampca.errors import InputTypeError
from streampca.formats.format import Request
from streampca.formats.tables.columns import is_vector, stored_index
from streampca.formats.tables.frames.batched import Frame
from streampca.formats.tables.frames.conversion import from_pandas, from_polars, may_use_index
from streampca.formats.tables.frames.pandas_results import PandasLabels, columns_named
from streampca.formats.tables.header import Header, Inspect, inspect_batches
from streampca.formats.tables.index import (
    RangeIndex,
    counts_rows,
    declared_index,
    is_unnamed_level,
    unnamed_level,
)
from streampca.fs.digests import content_digest, digest
from streampca.fs.failures import explain_read_errors

_DIGEST_ROWS = 65_536
_KEY_SAMPLE_ROWS = 4096
_UNNAMED_VECTOR = "x"


def open_in_memory(data: Any, request: Request) -> Source:
    """Open a frame, an Arrow table or batch, or an Arrow array of vectors."""
    reading, name = request.reading, request.name
    with explain_read_errors(name):
        table, index = as_table(data, with_unnamed_index=may_use_index(reading))
    keys = list(_partition_keys(table))
    header = Header.of_arrow(
        table.schema,
        name=name,
        labels=keys,
        index=index,
        has_default_index=_is_default(table, index, is_batch=request.is_batch),
        peek=partial(peek_table, table),
        scan=partial(scan_table, table, name),
        more_to_come=request.is_batch,
    )
    frame = Frame.of(header, request)
    settled = {*frame.names, *header.pick(reading.exclude, required=False)} if keys else set()
    if request.expected is None and reading.columns is None and (unsure := set(keys) - settled):
        log.warning(
            '%s: column "%s" looks like a partition key, and is no feature. '
            "Name it in columns to use it, or in exclude to confirm this.",
            name,
            min(unsure),
        )
    table, row_bytes = table.select(frame.names), frame.selection.row_bytes
    passing = frame.passing(table, name)

    def parts(sizing: PartSizing) -> Iterator[Part]:
        batch_rows = frame.batch_rows(sizing)
        step = batch_rows * max(sizing.part_bytes // (batch_rows * row_bytes), 1)
        for start in range(0, len(table), step):
            rows = table.slice(start, step)
            yield Part(
                read=frame.reader(
                    partial(rows.to_batches, batch_rows), origin=name, first_row=start
                ),
                nbytes=len(rows) * row_bytes,
                memory=frame.memory(sizing),
                rows=len(rows) if passing is None else int(passing[start : start + step].sum()),
            )

    source = frame.source(
        parts,
        capabilities=IN_MEMORY,
        provenance=Provenance.of_memory(partial(_content, table)),
        nbytes=len(table) * row_bytes,
        rows=len(table) if passing is None else int(passing.sum()),
    )
    # What a model only remembers to keep is not added, as the scores may go on in a pipeline.
    if not (reading.given("keep") and hasattr(type(data), "iloc")):
        return source
    kept = columns_named(data, frame.selection.kept)
    labels = PandasLabels(frame.selection.own, kept if passing is None else kept[passing])
    return replace(source, labels=labels)


def peek_table(table: Any, names: list[str], rows: int) -> dict[str, Any]:
    """Return the first rows of some columns of an Arrow table."""
    return {name: table[name][:rows].combine_chunks() for name in names}


def scan_table(table: Any, origin: str, name: str, inspect: Inspect, rows: int) -> Iterator[Any]:
    """Go down one column of an Arrow table."""
    return inspect_batches(table.select([name]).to_batches(rows), inspect, origin)


def serialized(rows: Any) -> Any:
    """Return a table or a batch as bytes that hold all of it, its dictionaries too."""
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, rows.schema) as writer:
        writer.write(rows)
    return stream.getvalue()


def as_table(data: Any, *, with_unnamed_index: bool = True) -> tuple[Any, list[str]]:
    """Return the data as an Arrow table, and the columns that were its index."""
    kind = type(data)
    is_column = isinstance(data, pa.Array | pa.ChunkedArray)
    if is_column:
        data = pa.table({_UNNAMED_VECTOR: data})
    if not hasattr(data, "columns"):
        raise InputTypeError(f"Cannot read a {kind.__name__}. Pass a table of columns.")
    if hasattr(kind, "iloc"):
        return from_pandas(data, with_unnamed_index=with_unnamed_index)
    table = from_polars(data) if hasattr(data, "with_columns") else pa.table(data)
    if is_column and not is_vector(table.schema.types[0]):
        raise InputTypeError(
            f"Cannot read a {kind.__name__} of {table.schema.types[0]}. "
            "Pass a table of columns, or one column that holds a vector in each row."
        )
    counted = RangeIndex.of(declared_index(table.schema), len(table))
    if counted and with_unnamed_index and counted.name not in table.column_names:
        return table.append_column(counted.name, counted.column(0, len(table))), [counted.name]
    return table, stored_index(table.schema)


def _is_default(table: Any, index: list[str], *, is_batch: bool) -> bool:
    """Tell whether an index only counts the rows. That of a batch may go on from the last."""
    if index != [unnamed_level(0)]:
        return False
    column = table[unnamed_level(0)]
    return bool(pa.types.is_integer(column.type)) if is_batch else counts_rows(column)


def _partition_keys(table: Any) -> Iterator[str]:
    """Yield the columns that Arrow or pandas made of folder names when they read the table.

    Nothing marks them but their form: they come last, as dictionaries of int32 or text, and
    keep one value for many rows. They are never ordered.
    """
    for position in reversed(range(table.num_columns)):
        field = table.field(position)
        if is_unnamed_level(field.name):
            continue
        if not pa.types.is_dictionary(field.type) or field.type.ordered:
            return
        if field.type.value_type == pa.int32():
            values = table.column(position)[:_KEY_SAMPLE_ROWS].to_pylist()
            if 2 * len(list(groupby(values))) <= max(len(values), 2):
                yield field.name


def _content(table: Any) -> str:
    """Digest the values of a table."""
    pieces = map(serialized, table.to_batches(_DIGEST_ROWS))
    return digest([content_digest(np.frombuffer(piece, np.uint8)) for piece in pieces])
