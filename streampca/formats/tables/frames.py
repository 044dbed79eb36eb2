"""Tables that are Python objects: pandas, Polars, Arrow and Dask."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from streampca.data.options import ReadOptions
from streampca.data.provenance import Provenance
from streampca.data.schema import Schema
from streampca.data.source import (
    COMPUTED_BY_DASK,
    IN_FILES,
    IN_MEMORY,
    IN_THIS_PROCESS,
    Block,
    Capabilities,
    Part,
    PartSizing,
    Source,
    row_place,
)
from streampca.errors import InputTypeError
from streampca.formats.tables.selection import Header, Selection, select
from streampca.fs.digests import content_digest, digest
from streampca.fs.failures import explain_read_errors
from streampca.fs.locations import Location

_BATCH_BYTES = 4 << 20
_SCAN_ROWS = 65_536
_UNKNOWN_BYTES = 32 << 20


def open_frame(
    library: str, data: Any, reading: ReadOptions, expected: Schema | None, name: str
) -> Source:
    if library == "dask":
        return _open_dask(data, reading, expected)
    if library == "polars" and hasattr(data, "collect_batches"):
        return _open_lazy_polars(data, reading, expected)
    if library == "pyarrow" and hasattr(data, "get_fragments"):
        return _open_dataset(data, reading, expected)
    if not hasattr(data, "columns"):
        raise InputTypeError(f"Cannot read a {type(data).__name__}. Pass a table of columns.")
    with explain_read_errors(name):
        table, labels = _from_pandas(data) if library == "pandas" else (pa.table(data), [])
    labels += (table.schema.pandas_metadata or {}).get("index_columns", [])
    header = Header(
        name,
        table.schema,
        lambda names, rows: table.select(names)[:rows],
        _names(labels),
        scan=lambda names: table.select(names).to_batches(_SCAN_ROWS),
    )
    selection, features, note = select(header, reading, expected)
    table = table.select(selection.locate(header))

    def parts(sizing: PartSizing) -> Iterator[Part]:
        batch_rows = _batch_rows(selection, sizing)
        step = batch_rows * max(sizing.part_bytes // (batch_rows * _row_bytes(selection)), 1)
        for start in range(0, len(table), step):
            rows = table.slice(start, step)
            batches = partial(rows.to_batches, batch_rows)
            read = partial(_blocks, batches, selection, None, name, start)
            yield Part(
                read=read,
                nbytes=len(rows) * _row_bytes(selection),
                memory=_memory(selection, sizing),
                rows=len(rows),
            )

    source = _source(name, selection, features, note, len(table), IN_MEMORY, parts)
    return replace(source, provenance=Provenance.of_memory(partial(_content, table)))


def _source(
    name: str,
    selection: Selection,
    features: Schema,
    note: str,
    rows: int | None,
    capabilities: Capabilities,
    parts: Callable[[PartSizing], Iterator[Part]],
    count: int = 1,
) -> Source:
    nbytes = count * _UNKNOWN_BYTES if rows is None else rows * _row_bytes(selection)
    return Source(
        name=name,
        schema=features,
        dtype=selection.dtype,
        rows=rows,
        nbytes=nbytes,
        capabilities=capabilities,
        parts=parts,
        provenance=Provenance.unknown(),
        notes=(note,),
        keep=selection.keep,
    )


def _row_bytes(selection: Selection) -> int:
    return selection.width * selection.dtype.itemsize


def _batch_rows(selection: Selection, sizing: PartSizing) -> int:
    return min(max(sizing.block_rows, _BATCH_BYTES // _row_bytes(selection)), 1 << 20)


def _memory(selection: Selection, sizing: PartSizing) -> int:
    return 3 * _batch_rows(selection, sizing) * _row_bytes(selection)


def _names(labels: Iterable[Any]) -> set[str]:
    return {label for label in labels if isinstance(label, str)}


def _content(table: Any) -> str:
    batches = (np.frombuffer(batch.serialize(), np.uint8) for batch in table.to_batches(65536))
    return digest(list(map(content_digest, batches)))


def _blocks(
    batches: Callable[[], Iterable[Any]],
    selection: Selection,
    names: Sequence[str] | None,
    origin: str,
    start: int,
) -> Iterator[Block]:
    for batch in batches():
        if len(batch):
            columns = batch if names is None else batch.select(names)
            yield selection.block(columns, row_place(origin, start))
            start += len(batch)


def _from_pandas(frame: Any) -> tuple[Any, list[Any]]:
    """Column by column, so that one of mixed types is judged as text and stops nothing."""
    columns = [(str(name), column) for name, column in frame.items()]
    taken = {name for name, _ in columns}
    labels = [name for name in frame.index.names if isinstance(name, str) and name not in taken]
    columns += [(name, frame.index.get_level_values(name)) for name in labels]
    arrays = []
    for _, column in columns:
        try:
            arrays.append(pa.array(column, from_pandas=True))
        except (pa.ArrowException, TypeError):
            try:
                arrays.append(pa.array(np.asarray(column, np.float64), from_pandas=True))
            except (TypeError, ValueError):
                arrays.append(pa.array(column.astype("string")))
    return pa.table(arrays, names=[name for name, _ in columns]), labels


def _open_lazy_polars(frame: Any, reading: ReadOptions, expected: Schema | None) -> Source:
    name = "the LazyFrame"

    def peek(names: list[str], rows: int) -> Any:
        return frame.select(_literals(names)).head(rows).collect().to_arrow()

    def scan(names: list[str], rows: int = _SCAN_ROWS) -> Iterator[Any]:
        for batch in frame.select(_literals(names)).collect_batches(chunk_size=rows):
            yield from batch.to_arrow().to_batches()

    with explain_read_errors(name):
        header = Header(name, frame.clear().collect().to_arrow().schema, peek, scan=scan)
    selection, features, note = select(header, reading, expected)
    names = selection.locate(header)

    def parts(sizing: PartSizing) -> Iterator[Part]:
        batches = partial(scan, names, _batch_rows(selection, sizing))
        read = partial(_blocks, batches, selection, names, name, 0)
        yield Part(read=read, nbytes=_UNKNOWN_BYTES, memory=_memory(selection, sizing), rows=None)

    return _source(name, selection, features, note, None, IN_THIS_PROCESS, parts)


def _literals(names: list[str]) -> list[Any]:
    import polars

    return [polars.selectors.by_name(name) for name in dict.fromkeys(names)]


def _open_dataset(dataset: Any, reading: ReadOptions, expected: Schema | None) -> Source:
    from pyarrow.dataset import get_partition_keys

    name = "the Arrow dataset"
    try:
        fragments = list(dataset.get_fragments())
        keys = {
            key for piece in fragments for key in get_partition_keys(piece.partition_expression)
        }
    except ValueError:  # a filtered dataset does not give its fragments away
        partitioning = getattr(dataset, "partitioning", None)
        fragments, keys = [], set(partitioning.schema.names if partitioning else ())
        keys = set() if keys == set(dataset.schema.names) else keys
    index = (dataset.schema.pandas_metadata or {}).get("index_columns", [])
    header = Header(
        name,
        dataset.schema,
        lambda c, n: dataset.head(n, columns=c),
        keys | _names(index),
        scan=partial(_scan, dataset.to_batches, name, rows=_SCAN_ROWS),
    )
    selection, features, note = select(header, reading, expected)
    names = selection.locate(header)
    on_disk = fragments and all(getattr(piece, "filesystem", None) for piece in fragments)
    scans = (
        [(f.path, partial(f.to_batches, dataset.schema)) for f in fragments]
        if on_disk
        else [(name, dataset.to_batches)]
    )

    def parts(sizing: PartSizing) -> Iterator[Part]:
        for origin, scan in scans:
            batches = partial(
                _scan, scan, origin, list(dict.fromkeys(names)), _batch_rows(selection, sizing)
            )
            read = partial(_blocks, batches, selection, names, origin, 0)
            yield Part(
                read=read,
                nbytes=_UNKNOWN_BYTES,
                memory=_UNKNOWN_BYTES + _memory(selection, sizing),
                rows=None,
            )

    capabilities = IN_FILES if on_disk else IN_THIS_PROCESS
    source = _source(name, selection, features, note, None, capabilities, parts, len(scans))
    local = getattr(getattr(dataset, "filesystem", None), "type_name", "") == "local"
    files = tuple(map(Location.of, dataset.files)) if local else ()
    return replace(source, provenance=Provenance(complete=False, unwatched=files))


def _scan(scan: Any, origin: str, names: list[str], rows: int) -> Iterator[Any]:
    with explain_read_errors(origin):
        yield from scan(
            columns=names,
            batch_size=rows,
            batch_readahead=1,
            fragment_readahead=1,
            use_threads=False,
        )


def _open_dask(frame: Any, reading: ReadOptions, expected: Schema | None) -> Source:
    from dask.dataframe.utils import make_meta

    name, empty = "the Dask DataFrame", make_meta(frame)
    table, labels = _from_pandas(empty)

    @cache
    def first() -> Any:
        return _from_pandas(frame.partitions[0].compute())[0]

    def peek(names: list[str], rows: int) -> Any:
        return first().select(names)[:rows]

    # Only rows can show what a column of objects or text holds, and they cost a partition.
    vague = pa.null() in table.schema.types or any(map(pa.types.is_nested, table.schema.types))
    schema = peek(table.schema.names, 64).schema if vague else table.schema
    header = Header(name, schema, peek, _names(labels), scan=lambda names: [first().select(names)])
    selection, features, note = select(header, reading, expected)
    names = selection.locate(header)
    needed = frame[[column for column in frame.columns if str(column) in set(names)]].optimize()
    partitions = needed.to_delayed(optimize_graph=False)

    def parts(sizing: PartSizing) -> Iterator[Part]:
        for at, partition in enumerate(partitions):
            origin, rows = f"{name}, partition {at}", _batch_rows(selection, sizing)
            read = partial(_partition_blocks, selection, names, origin, rows)
            yield Part(
                read=read,
                nbytes=_UNKNOWN_BYTES,
                memory=_UNKNOWN_BYTES,
                rows=None,
                needs=(partition.key,),
            )

    def label(values: Any, columns: Sequence[str], _: Schema | None) -> Any:
        import dask.dataframe

        chunks = values.to_delayed(optimize_graph=False).ravel()
        pieces = [
            dask.delayed(_indexed)(*pair, list(columns))
            for pair in zip(chunks, partitions, strict=True)
        ]
        meta = _indexed(np.empty((0, *values.shape[1:]), values.dtype), empty, columns)
        divisions = needed.divisions if needed.known_divisions else None
        return dask.dataframe.from_delayed(pieces, meta, divisions, verify_meta=False)

    first.cache_clear()
    source = _source(
        name, selection, features, note, None, COMPUTED_BY_DASK, parts, len(partitions)
    )
    return replace(source, graph=partitions[0].dask, label=label)


def _partition_blocks(
    selection: Selection, names: list[str], origin: str, rows: int, partition: Any
) -> Iterator[Block]:
    return _blocks(
        partial(_from_pandas(partition)[0].to_batches, rows), selection, names, origin, 0
    )


def _indexed(values: Any, partition: Any, columns: Sequence[str]) -> Any:
    import pandas

    if values.ndim == 1:
        return pandas.Series(values, partition.index, name=columns[0])
    return pandas.DataFrame(values, partition.index, list(columns))
