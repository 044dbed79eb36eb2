"""The datasets of Hugging Face, with the rows and columns that they show, in their order."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from streampca.data.source import IN_THIS_PROCESS, Part, PartSizing, Source
from streampca.errors import InputTypeError, listed
from streampca.formats.format import Request
from streampca.formats.tables.frames import origins
from streampca.formats.tables.frames.batched import Frame
from streampca.formats.tables.frames.in_memory import peek_table
from streampca.formats.tables.frames.mappings import from_mapping
from streampca.formats.tables.header import Header, Inspect, inspect_batches
from streampca.fs.failures import explain_read_errors
from streampca.fs.locations import Location

_NAME = "the Dataset"
_STREAMED_ROWS = 1024  # at a time, from an IterableDataset, which may make Python objects of them


def open_hugging_face(data: Any, request: Request) -> Source:
    """Open a Dataset, or one column of it."""
    if isinstance(data, dict):
        raise InputTypeError(
            f"{request.name}: holds the splits {listed(list(data))}. Pass one of them, such as "
            f'data["{next(iter(data), "train")}"], or join them with concatenate_datasets.'
        )
    is_column = hasattr(data, "column_name")
    dataset = data.source if is_column else data
    with explain_read_errors(_NAME):
        shown = dataset.format
        if shown["type"] != "custom":  # else a transform of the user's makes the columns
            columns = None if shown["output_all_columns"] else shown["columns"]
            dataset = dataset.with_format("arrow", columns=columns)
        first = _rows(dataset, 0, 1)
    header = Header.of_arrow(
        first.select([data.column_name]).schema if is_column else first.schema,
        name=_NAME,
        peek=lambda names, rows: peek_table(_rows(dataset, 0, rows), names, rows),
        scan=partial(_scan, dataset),
    )
    frame = Frame.of(header, request)
    row_bytes = frame.selection.row_bytes

    def parts(sizing: PartSizing) -> Iterator[Part]:
        batch_rows = frame.batch_rows(sizing)
        step = batch_rows * max(sizing.part_bytes // (batch_rows * row_bytes), 1)
        for start in range(0, len(dataset), step):
            span = range(start, min(start + step, len(dataset)))
            batches = partial(_batches, dataset, frame.names, span, batch_rows)
            yield Part(
                read=frame.reader(batches, origin=_NAME, first_row=start),
                nbytes=len(span) * row_bytes,
                memory=frame.memory(sizing),
                rows=len(span),
            )

    return frame.source(
        parts,
        capabilities=IN_THIS_PROCESS,
        provenance=origins.watching(Location.of(file["filename"]) for file in dataset.cache_files),
        nbytes=len(dataset) * row_bytes,
        rows=len(dataset),
    )


def streamed_batches(dataset: Any) -> Iterator[Any]:
    """Yield the rows of an IterableDataset as Arrow tables."""
    yield from dataset.with_format("arrow").iter(_STREAMED_ROWS)


def _rows(dataset: Any, start: int, stop: int) -> Any:
    """Return some rows as an Arrow table."""
    rows = dataset[start:stop]
    return rows if hasattr(rows, "schema") else from_mapping(rows, _NAME)


def _batches(dataset: Any, names: list[str], span: range, batch_rows: int) -> Iterator[Any]:
    for start in span[::batch_rows]:
        with explain_read_errors(_NAME):
            table = _rows(dataset, start, min(start + batch_rows, span.stop)).select(names)
        yield from table.combine_chunks().to_batches()  # after a shuffle, each row is a chunk


def _scan(dataset: Any, name: str, inspect: Inspect, rows: int) -> Iterator[Any]:
    return inspect_batches(_batches(dataset, [name], range(len(dataset)), rows), inspect, _NAME)
