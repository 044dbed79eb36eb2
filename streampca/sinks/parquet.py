"""Results as Parquet."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from math import ceil
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streampca.core.tiles import Array
from streampca.data.source import Part
from streampca.fs.hive import folder_keys
from streampca.sinks.pieces import COPY_BYTES, Piece, each_opened
from streampca.sinks.protocol import CHUNK_BYTES, Layout, Results
from streampca.sinks.row_group import RowGroup
from streampca.sinks.tables import TableSink

# Measured: what pyarrow holds for each column, and for each column of each row group until the
# file is closed. So a wide file must have few row groups.
_COLUMN_BYTES, _FOOTER_BYTES = 2000, 1100
# With fewer rows, a group's entries in the footer would outweigh its values.
_FEWEST_GROUP_ROWS = 1024
# Past this width, statistics and the Arrow schema cost more to write than any reader gains.
_WIDE = 2048
# What pyarrow works out for each number in a list, to say where lists begin and what is null.
_LEVEL_BYTES = 4

# Results as columns × rows, each with the table of its kept columns or None.
Batches = Iterable[tuple[Array, Any]]


class ParquetSink(TableSink):
    """Writes each piece as a Parquet file, or as plain arrays that the client makes one file of.

    Values stay in one array until a whole row group is there, so any width is fast. A vector is
    one Arrow column from the start, and goes along as the last of the kept ones.
    """

    suffix = ".parquet"
    holds_vectors = True

    def __init__(self, layout: Layout, parts: Iterable[Part]) -> None:
        super().__init__(layout, parts)
        self._main_dtype = layout.main_dtype or layout.dtype
        self._vector = []
        self._fields = layout.fields  # those that are columns of their own
        if layout.vector:
            width = len(layout.main_fields)
            kind = pa.list_(pa.from_numpy_dtype(self._main_dtype), width)
            self._vector, self._fields = [pa.field(layout.vector, kind)], layout.fields[width:]
        # A lone label differs from row to row, so a dictionary of it would only cost time.
        self._unique = list(layout.labels.own) if len(layout.labels.own) == 1 else []
        self._column_count = len(self._vector) + len(self._fields)
        writer_bytes = self._column_count * (_COLUMN_BYTES + _FOOTER_BYTES)
        # A small share of the memory, since rows are held twice while they are joined.
        self._held_bytes = min(CHUNK_BYTES, max(layout.memory_limit // 16, writer_bytes // 8))
        held = self._held_bytes
        if layout.rows is not None and not self.kept:
            held = min(held, layout.rows * layout.row_bytes)
        memory = 2 * held + writer_bytes
        if self._vector:
            memory += _LEVEL_BYTES * held // self._main_dtype.itemsize
        if self.partitioned:
            self.piece_memory = memory
            self.part_bytes = max(CHUNK_BYTES, _FEWEST_GROUP_ROWS * layout.row_bytes)
        else:
            self.finish_memory = memory

    def write_piece(self, out: IO[bytes], part: Part, results: Results) -> int:
        batches = (self._batch(values, keep) for values, keep in results)
        if self.partitioned:
            # Readers take a key from the path, and refuse a file that has it too.
            keys = folder_keys(part.folder)
            kept = [column for column in self.kept if column.name not in keys]
            self._write_file(out, batches, kept=kept, rows=part.rows or 0)
            return 0
        for columns, keep in batches:
            np.lib.format.write_array(out, columns)
            if keep is not None:
                np.lib.format.write_array(out, _as_bytes(keep))
        return 0

    def join_pieces(self, pieces: Sequence[Piece], out: IO[bytes]) -> int:
        rows = sum(piece.rows for piece in pieces)
        self._write_file(out, self._read_pieces(pieces), kept=self.kept, rows=rows)
        return 0

    def _batch(self, values: Array, keep: Any) -> tuple[Array, Any]:
        """Return a block of results as columns × rows, and as the table that goes beside them."""
        table = keep if self.kept else None
        if self._vector:
            (field,) = self._vector
            numbers, values = np.hsplit(values, [field.type.list_size])
            cells = _as_arrow(numbers.astype(self._main_dtype, order="C", copy=False).ravel())
            vectors = pa.FixedSizeListArray.from_arrays(cells, type=field.type)
            kept = keep.columns if self.kept else []
            table = pa.Table.from_arrays([*kept, vectors], schema=pa.schema([*self.kept, field]))
        return values.T.copy(), table

    def _read_pieces(self, pieces: Sequence[Piece]) -> Batches:
        for piece, file in each_opened(pieces):
            while file.tell() < piece.size:
                columns = np.lib.format.read_array(file)
                has_table = self.kept or self._vector
                yield columns, _as_table(np.lib.format.read_array(file)) if has_table else None

    def _write_file(self, out: IO[bytes], batches: Batches, *, kept: list[Any], rows: int) -> None:
        """Write a whole Parquet file of about `rows` rows, with the kept columns first."""
        dtypes = self._stored_dtypes()
        results = (
            (field.name, pa.bool_() if field.is_flag else pa.from_numpy_dtype(dtype))
            for field, dtype in zip(self._fields, dtypes, strict=True)
        )
        metadata = dict(self.layout.model_ids)
        schema = pa.schema([*kept, *self._vector, *results], metadata)
        names = [column.name for column in kept]
        stream = _WatchedStream(out)
        is_narrow = self._column_count <= _WIDE
        writer = pq.ParquetWriter(
            stream,
            schema,
            # Scores never repeat and do not compress, so only the kept columns are tried.
            use_dictionary=[name for name in names if name not in self._unique],
            compression=dict.fromkeys(names, "snappy") or "none",
            write_statistics=[*names, *(field.name for field in self._fields if is_narrow)],
            store_schema=is_narrow or bool(kept),
            write_page_checksum=True,
        )
        with writer:
            writer.add_key_value_metadata(metadata)  # also where the schema is not stored
            for group in self._row_groups(batches, rows):
                stream.on_progress = group.release_pages
                with closing(group):
                    writer.write_table(self._table(group, schema, dtypes), group.rows)

    def _row_groups(self, batches: Batches, rows: int) -> Iterator[RowGroup]:
        """Gather the batches into groups that are few enough for their footer to fit in memory."""
        layout = self.layout
        most_groups = max(layout.memory_limit // 4 // (self._column_count * _FOOTER_BYTES), 1)
        capacity = max(
            self._held_bytes // layout.row_bytes, _FEWEST_GROUP_ROWS, ceil(rows / most_groups)
        )
        group = None
        for columns, keep in batches:
            start = 0
            while start < columns.shape[1]:
                group = group or RowGroup(
                    capacity=capacity, most_bytes=self._held_bytes, folder=layout.scratch_folder
                )
                taken = slice(start, start + group.room)
                group.add(columns[:, taken], None if keep is None else keep[taken])
                start = taken.stop
                if not group.room:
                    yield group
                    group = None
        if group:
            yield group

    def _stored_dtypes(self) -> list[np.dtype]:
        """Return the type of each field that is a column of its own."""
        statistics = [self.layout.dtype] * self.layout.statistic_count
        return [self._main_dtype] * (len(self._fields) - len(statistics)) + statistics

    def _table(self, group: RowGroup, schema: Any, dtypes: list[np.dtype]) -> Any:
        names = schema.names[: len(schema) - len(self._fields)]
        kept = pa.concat_tables(group.kept).select(names).columns if names else []
        results = [
            pa.array(column == 1, mask=np.isnan(column))
            if field.is_flag
            else _as_arrow(column.astype(dtype, copy=False))
            for field, column, dtype in zip(self._fields, group.columns(), dtypes, strict=True)
        ]
        return pa.Table.from_arrays([*kept, *results], schema=schema)


class _WatchedStream(io.RawIOBase):
    """Passes on what is written, and calls `on_progress` after every megabyte or so."""

    def __init__(self, out: IO[bytes]) -> None:
        self.on_progress: Callable[[], None] = lambda: None
        self._out, self._unreported = out, 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._unreported += len(data)
        if self._unreported >= COPY_BYTES:
            self._unreported = 0
            self.on_progress()
        return self._out.write(data)


def _as_arrow(numbers: Array) -> Any:
    """Return contiguous numbers as an Arrow array. `pa.array` would import pandas for it."""
    kind = pa.from_numpy_dtype(numbers.dtype)
    return pa.Array.from_buffers(kind, len(numbers), [None, pa.py_buffer(numbers)])


def _as_bytes(table: Any) -> Array:
    buffer = pa.BufferOutputStream()
    with pa.ipc.new_stream(buffer, table.schema) as writer:
        writer.write(table)
    return np.frombuffer(buffer.getvalue(), np.uint8)


def _as_table(data: Array) -> Any:
    return pa.ipc.open_stream(pa.py_buffer(data)).read_all()
