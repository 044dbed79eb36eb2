"""Batches in which a column is all null, as in chunks of a query: others show what it holds."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from streampca.formats.objects import is_lazy, is_table_object
from streampca.formats.tables.columns import cell_kind, is_untyped, is_vector
from streampca.formats.tables.frames.in_memory import as_table
from streampca.formats.tables.frames.streams import copied
from streampca.formats.tables.vectors import usual_shape
from streampca.fs.failures import explain_read_errors

# So much of a stream is held at most. A column with no value by then is taken for numbers.
_LOOKAHEAD_BYTES = 16 << 20


def typed_list(batches: Sequence[Any]) -> Sequence[Any]:
    """Return the batches, with each column of nulls in the kind that it has in another."""
    if not all(map(_is_in_memory, batches)):
        return batches
    return _retyped(list(map(_converted, batches)), complete=True)


def typed_stream(first: Any, rest: Iterator[Any]) -> Iterator[Any]:
    """Return all the batches, after reading on until each column of the first has shown a value."""
    if not _is_in_memory(first):
        return chain([first], rest)
    table = _converted(first)
    untyped = _untyped(table)
    if not untyped:
        return chain([table], rest)
    held = [copied(table)]  # a producer may reuse its memory
    nbytes = table.nbytes
    for batch in rest:
        if not _is_in_memory(batch):
            return chain(_retyped(held, complete=False), [batch], rest)
        held.append(copied(_converted(batch)))
        untyped &= _untyped(held[-1])
        nbytes += held[-1].nbytes
        if not untyped or nbytes > _LOOKAHEAD_BYTES:
            return chain(_retyped(held, complete=False), rest)
    return iter(_retyped(held, complete=True))


def _is_in_memory(batch: Any) -> bool:
    return is_table_object(batch) and not is_lazy(batch) and hasattr(batch, "columns")


def _converted(batch: Any) -> Any:
    """Return a batch as an Arrow table that still says which columns were its index."""
    with explain_read_errors("A batch"):
        table, index = as_table(batch)
    if not index:
        return table
    return table.replace_schema_metadata({"pandas": json.dumps({"index_columns": index})})


def _untyped(table: Any) -> set[str]:
    return {field.name for field in table.schema if is_untyped(field.type)}


def _full_kind(column: Any) -> Any:
    """Return a column's kind, with the length of its vectors, which nulls could not show."""
    shape = usual_shape(column.combine_chunks()) if is_vector(column.type) else None
    if not shape:
        return column.type
    kind = cell_kind(column.type)
    for length in reversed(shape):
        kind = pa.list_(kind, length)
    return kind


def _retyped(tables: list[Any], *, complete: bool) -> list[Any]:
    """Give columns of nulls a kind. If no more batches follow, one with no value is empty text."""
    untyped = set().union(*map(_untyped, tables))
    if not untyped:
        return tables
    kinds = dict.fromkeys(untyped, pa.string()) if complete else {}
    for table in reversed(tables):
        for name in untyped.intersection(table.column_names) - _untyped(table):
            kinds[name] = _full_kind(table[name])
    retyped = []
    for table in tables:
        for position, field in enumerate(table.schema):
            if is_untyped(field.type) and field.name in kinds:
                table = table.set_column(
                    position, field.name, pa.nulls(len(table), kinds[field.name])
                )
        retyped.append(table)
    return retyped
