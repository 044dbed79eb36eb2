"""Objects that give Arrow batches through the C stream interface, such as a DuckDB relation."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from streampca.errors import InputError
from streampca.formats.tables.frames.in_memory import serialized
from streampca.fs.failures import explain_read_errors

# Asked of a producer that can be told. DuckDB's own choice is 400 MB of embeddings.
_ASKED_ROWS = 2048
# Smaller batches are joined, since each is opened as a table of its own.
_JOINED_BYTES = 4 << 20


def arrow_batches(data: Any) -> Iterator[Any]:
    """Start a stream, and yield its rows as tables of a few megabytes or more."""
    name, any_rows = f"the {type(data).__name__}", False
    with explain_read_errors(name), _reader_of(data) as reader:
        waiting, waiting_bytes = [], 0
        for batch in filter(len, reader):
            any_rows = True
            waiting.append(batch)
            waiting_bytes += batch.nbytes
            if waiting_bytes >= _JOINED_BYTES:
                yield _joined(waiting)
                waiting_bytes = 0
    if waiting:
        yield _joined(waiting)
    if not any_rows:
        raise InputError(f"{name}: gave no rows. If it can be read only once, is it used up?")


def copied(table: Any) -> Any:
    """Return a table that shares no memory with this one, whose producer may reuse that."""
    return pa.ipc.open_stream(serialized(table)).read_all()


def _reader_of(data: Any) -> Any:
    if hasattr(type(data), "to_arrow_reader"):
        return data.to_arrow_reader(_ASKED_ROWS)
    if hasattr(type(data), "to_reader"):  # a scanner of Arrow or Lance
        return data.to_reader()
    return pa.RecordBatchReader.from_stream(data)


def _joined(waiting: list[Any]) -> Any:
    """Take all batches out of a list, and return them as one table."""
    table = pa.Table.from_batches(waiting).combine_chunks()
    waiting.clear()
    return table
