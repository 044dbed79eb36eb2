"""Parquet files, read in batches: a row group is no safe unit of memory."""

import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streampca.data.buffers import borrowed
from streampca.data.options import TEXT_OPTIONS, ReadOptions
from streampca.data.provenance import Provenance
from streampca.data.schema import Schema
from streampca.data.source import (
    IN_FILES,
    Block,
    Part,
    PartSizing,
    Source,
    row_place,
)
from streampca.formats.listing import File
from streampca.formats.tables.columns import as_vector, feature_dtype
from streampca.formats.tables.hive import Keys
from streampca.formats.tables.selection import Header, Selection, select
from streampca.fs.failures import changed, explain_read_errors
from streampca.fs.locations import Location

# What the reader holds for a column: its dictionary, and a page as stored and as decompressed.
_COLUMN_BYTES = 3_300_000
_BATCH_BYTES = 4 << 20
_LONG_COLUMN = 32_768
_FOOTERS_AT_ONCE = 16


@dataclass(frozen=True)
class _Footer:
    schema: Any
    rows: tuple[int, ...]  # of each row group
    sizes: tuple[int, ...]
    index: tuple[str, ...]


def open_parquet(files: Sequence[File], reading: ReadOptions, expected: Schema | None) -> Source:
    reading.refuse(files[0].location, "a Parquet file", *TEXT_OPTIONS)
    footers, keys = _footers([file.location for file in files]), Keys.of_each(files)

    def header(at: int) -> Header:
        file, footer = files[at].location, footers[at]
        labels = {*footer.index, *keys[at].labels(footer.schema)}
        schema = keys[at].extend(footer.schema)
        return Header(str(file), schema, partial(_peek, file), labels, scan=partial(_scan, file))

    # A file with no rows, or with a column of nulls only, says little about the types.
    filled = [at for at, footer in enumerate(footers) if sum(footer.rows)] or [0]
    best = next((at for at in filled if pa.null() not in footers[at].schema.types), filled[0])
    selection, features, note = select(header(best), reading, expected)
    columns: dict[int, list[str]] = {}
    dtypes, kept, last = set(), [], None
    for at in filled:
        if last is None or footers[at].schema != footers[last].schema:
            found, last = selection.locate(own := header(at)), at
            fields = [own.schema.field(name) for name in found]
            dtypes.add(feature_dtype([field.type for field in fields[: len(selection.columns)]]))
            kept.append([field.type for field in fields[len(selection.numeric) :]])
        columns[at] = found
    selection = replace(selection, keep=_widest(selection.keep, kept, files[0].location))
    dtype = np.result_type(*dtypes)
    row_bytes = features.width * dtype.itemsize

    def parts(sizing: PartSizing) -> Iterator[Part]:
        for at, names in columns.items():
            footer, start = footers[at], 0
            for groups in _runs(footer.rows, max(sizing.part_bytes // row_bytes, 1)):
                rows = sum(footer.rows[group] for group in groups)
                stored = max(footer.sizes[group] for group in groups)
                each = min(
                    _COLUMN_BYTES, 3 * stored // min(len(footer.schema), 4 * len(names)) + 4096
                )
                batch_rows = min(
                    max(sizing.block_rows, min(_BATCH_BYTES, sizing.room // 4) // row_bytes), rows
                )
                roomy = len(names) * each <= 5 * sizing.room
                together = len(names) if roomy else max(3 * sizing.room // each, 1)
                reader = _Reader(
                    files[at].location, selection, keys[at], names, batch_rows, together
                )
                memory = together * each + 4 * batch_rows * max(row_bytes, stored // rows)
                read = partial(reader, groups, start, rows)
                yield Part(
                    read=read,
                    nbytes=rows * row_bytes,
                    memory=memory,
                    rows=rows,
                    folder=files[at].folder,
                )
                start += rows

    rows = sum(sum(footer.rows) for footer in footers)
    return Source(
        name=str(files[0].location),
        schema=features,
        dtype=dtype,
        rows=rows,
        nbytes=rows * row_bytes,
        capabilities=IN_FILES,
        parts=parts,
        provenance=Provenance.of_files(file.dependency for file in files),
        notes=(note,),
        keep=selection.keep,
    )


@dataclass(frozen=True)
class _Reader:
    file: Location
    selection: Selection
    keys: Keys
    names: list[str]
    batch_rows: int
    together: int  # how many columns' readers fit in memory

    def __call__(self, groups: list[int], start: int, rows: int) -> Iterator[Block]:
        with _opened(self.file) as parquet:
            lengths = {group: parquet.metadata.row_group(group).num_rows for group in groups}
            if sum(lengths.values()) != rows:
                raise changed(self.file)
            keys = self.keys.values.keys() & set(self.names)
            absent = keys - set(parquet.schema_arrow.names) if keys else keys
            names = [name for name in dict.fromkeys(self.names) if name not in absent]
            if self._goes_by_column(parquet, list(lengths.values())):
                yield from self._by_column(parquet, lengths, start)
                return
            read = partial(parquet.iter_batches, self.batch_rows, use_threads=False)
            if len(names) > self.together:
                each = (_through_disk(partial(read, [g]), names, self.together) for g in groups)
                batches = chain.from_iterable(each)
            elif rows <= self.batch_rows:  # a small file's time goes into setting up its reader
                batches = parquet.read_row_groups(groups, names, use_threads=False).to_batches()
            else:
                batches = read(groups, names)
            for batch in batches:
                columns = self.keys.columns(batch, self.names)
                yield self.selection.block(columns, row_place(str(self.file), start))
                start += len(batch)

    def _goes_by_column(self, parquet: Any, rows: list[int]) -> bool:
        """One column at a time decodes twice as fast, and takes no more memory at this length."""
        if not _LONG_COLUMN <= min(rows) <= max(rows) <= _COLUMN_BYTES // 8:
            return False
        kinds = dict(zip((schema := parquet.schema_arrow).names, schema.types, strict=True))
        floats = all(kinds.get(name) in (pa.float32(), pa.float64()) for name in self.names)
        return floats and len(self.selection.columns) == len(self.names) == self.together

    def _by_column(self, parquet: Any, lengths: dict[int, int], start: int) -> Iterator[Block]:
        schema = parquet.schema_arrow
        dtype = feature_dtype([schema.field(name).type for name in self.names])
        with borrowed() as buffer:
            for group, rows in lengths.items():
                values = buffer.take((rows, len(self.names)), dtype, by_column=True)
                for at, name in enumerate(self.names):
                    column = parquet.read_row_group(group, [name], use_threads=False)
                    np.concatenate(list(map(as_vector, column.to_batches())), out=values[:, at])
                yield Block(values=values, place=row_place(str(self.file), start))
                start += rows


def _through_disk(read: Any, names: list[str], together: int) -> Iterator[Any]:
    """Too many columns to decode side by side: decode some at a time into scratch files."""
    with ExitStack() as stack:
        streams = []
        for first in range(0, len(names), together):
            scratch = stack.enter_context(tempfile.TemporaryFile())
            with ExitStack() as writing:
                writer = None
                for batch in read(names[first : first + together]):
                    writer = writer or writing.enter_context(
                        pa.ipc.new_stream(scratch, batch.schema)
                    )
                    writer.write(batch)
            if not scratch.tell():
                return
            scratch.seek(0)
            streams.append(pa.ipc.open_stream(scratch))
        for pieces in zip(*streams, strict=True):
            arrays = [column for piece in pieces for column in piece.columns]
            yield pa.record_batch(arrays, [name for piece in pieces for name in piece.schema.names])


@contextmanager
def _opened(file: Location) -> Iterator[Any]:
    with (
        explain_read_errors(file),
        pa.OSFile(file.path) if file.local else file.open(cache=False) as stream,
    ):
        yield pq.ParquetFile(
            stream,
            pre_buffer=False,
            buffer_size=1 << (16 if file.local else 20),
            page_checksum_verification=True,
        )


def _footers(files: list[Location]) -> list[_Footer]:
    if files[0].local:
        return list(map(_footer, files))
    with ThreadPoolExecutor(_FOOTERS_AT_ONCE) as requests:
        return list(requests.map(_footer, files))


def _footer(file: Location) -> _Footer:
    with _opened(file) as parquet:
        schema, metadata = parquet.schema_arrow, parquet.metadata
        groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
        index = (schema.pandas_metadata or {}).get("index_columns", ())
        return _Footer(
            schema,
            tuple(group.num_rows for group in groups),
            tuple(group.total_byte_size for group in groups),
            tuple(name for name in index if isinstance(name, str)),
        )


def _peek(file: Location, names: list[str], rows: int) -> Any:
    with _opened(file) as parquet:
        first = next(parquet.iter_batches(rows, columns=names, use_threads=False), None)
        return parquet.schema_arrow.empty_table() if first is None else first


def _scan(file: Location, names: list[str]) -> Iterator[Any]:
    with _opened(file) as parquet:
        yield from parquet.iter_batches(columns=names, use_threads=False)


def _runs(rows: Sequence[int], wanted: int) -> Iterator[list[int]]:
    run: list[int] = []
    total = 0
    for group, count in enumerate(rows):
        if count:
            run.append(group)
            total += count
        if run and (total >= wanted or group == len(rows) - 1):
            yield run
            run, total = [], 0


def _widest(keep: Any, kinds: list[list[Any]], subject: Location) -> Any:
    """Kept columns in types that hold every file's values."""
    if keep is None:
        return None
    own = [
        pa.schema(
            (name, kind.value_type if pa.types.is_dictionary(kind) else kind)
            for name, kind in zip(keep.names, row, strict=True)
            if not pa.types.is_string_view(kind)
        )
        for row in kinds
    ]
    with explain_read_errors(f"{subject} and its siblings, in the columns to keep"):
        widest = pa.unify_schemas([keep, *own], promote_options="permissive")
    # pandas stores ids as floats in a file where one is missing. They are still whole numbers.
    whole = {f.name for schema in own for f in schema if pa.types.is_integer(f.type)}
    return pa.schema(
        (f.name, pa.int64()) if f.name in whole and pa.types.is_floating(f.type) else f
        for f in widest
    )
