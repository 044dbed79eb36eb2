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

# Results as columns × rows, each with the table of its kept columns or None.
Batches = Iterable[tuple[Array, Any]]


class ParquetSink(TableSink):
    """Writes each piece as a Parquet file, or as plain arrays that the client makes one file of.

    Values stay in one array until a whole row group is there, so any width is fast.
    """

    suffix = ".parquet"

    def __init__(self, layout: Layout, parts: Iterable[Part]) -> None:
        super().__init__(layout, parts)
        writer_bytes = len(layout.fields) * (_COLUMN_BYTES + _FOOTER_BYTES)
        # A small share of the memory, since rows are held twice while they are joined.
        self._held_bytes = min(CHUNK_BYTES, max(layout.memory_limit // 16, writer_bytes // 8))
        held = self._held_bytes
        if layout.rows is not None and not self.kept:
            held = min(held, layout.rows * layout.row_bytes)
        memory = 2 * held + writer_bytes
        if self.partitioned:
            self.piece_memory = memory
            self.part_bytes = max(CHUNK_BYTES, _FEWEST_GROUP_ROWS * layout.row_bytes)
        else:
            self.finish_memory = memory

    def write_piece(self, out: IO[bytes], part: Part, results: Results) -> int:
        batches = ((values.T.copy(), keep if self.kept else None) for values, keep in results)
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

    def _read_pieces(self, pieces: Sequence[Piece]) -> Batches:
        for piece, file in each_opened(pieces):
            while file.tell() < piece.size:
                columns = np.lib.format.read_array(file)
                keep = _as_table(np.lib.format.read_array(file)) if self.kept else None
                yield columns, keep

    def _write_file(self, out: IO[bytes], batches: Batches, *, kept: list[Any], rows: int) -> None:
        """Write a whole Parquet file of about `rows` rows, with the kept columns first."""
        fields, number = self.layout.fields, pa.from_numpy_dtype(self.layout.dtype)
        results = ((field.name, pa.bool_() if field.is_flag else number) for field in fields)
        schema = pa.schema([*kept, *results])
        names = [column.name for column in kept]
        stream = _WatchedStream(out)
        is_narrow = len(fields) <= _WIDE
        writer = pq.ParquetWriter(
            stream,
            schema,
            # Scores never repeat and do not compress, so only the kept columns are tried.
            use_dictionary=names,
            compression=dict.fromkeys(names, "snappy") or "none",
            write_statistics=is_narrow or names,
            store_schema=is_narrow or bool(kept),
            write_page_checksum=True,
        )
        with writer:
            for group in self._row_groups(batches, rows):
                stream.on_progress = group.release_pages
                with closing(group):
                    writer.write_table(self._table(group, names, schema), group.rows)

    def _row_groups(self, batches: Batches, rows: int) -> Iterator[RowGroup]:
        """Gather the batches into groups that are few enough for their footer to fit in memory."""
        layout = self.layout
        most_groups = max(layout.memory_limit // 4 // (len(layout.fields) * _FOOTER_BYTES), 1)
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

    def _table(self, group: RowGroup, kept_names: list[str], schema: Any) -> Any:
        kept = pa.concat_tables(group.kept).select(kept_names).columns if kept_names else []
        results = [
            pa.array(column == 1, mask=np.isnan(column)) if field.is_flag else pa.array(column)
            for field, column in zip(self.layout.fields, group.columns(), strict=True)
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


def _as_bytes(table: Any) -> Array:
    buffer = pa.BufferOutputStream()
    with pa.ipc.new_stream(buffer, table.schema) as writer:
        writer.write(table)
    return np.frombuffer(buffer.getvalue(), np.uint8)


def _as_table(data: Array) -> Any:
    return pa.ipc.open_stream(pa.py_buffer(data)).read_all()
