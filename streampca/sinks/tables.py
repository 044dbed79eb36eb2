"""Results as Parquet or CSV: one file, or a folder with the input's partitions."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from streampca.core.tiles import Array
from streampca.data.source import Part
from streampca.errors import OutputError
from streampca.formats.tables.columns import is_text
from streampca.formats.tables.numbers import NUMBER
from streampca.fs.outputs import FOLDER_MARKER, SIGNATURE
from streampca.sinks.arrays import CHUNK_BYTES, Layout, Results


@dataclass(frozen=True)
class TableSink:
    layout: Layout
    keep: Any
    format: str  # "parquet" or "csv"
    partitioned: bool
    flags: bool  # whether the last column is true or false
    verbatim: bool

    def __post_init__(self) -> None:
        for column in self.keep or ():
            if column.name in self.layout.names:
                raise OutputError(f'"{column.name}" cannot be kept: a result has that name too.')
            if self.format == "csv" and pa.types.is_nested(column.type):
                raise OutputError(
                    f'"{column.name}" holds {column.type}, so write .parquet, not CSV.'
                )

    def write(self, part: Part, results: Results) -> int:
        file, schema = self.layout.piece(part.number), self._schema()
        if self.partitioned:
            file = self.layout.result / part.folder / f"part-{part.number:06}.{self.format}"
            if self.format == "parquet":  # readers take a key from the path, and refuse it twice
                schema = pa.schema(f for f in schema if f"/{f.name}=" not in f"/{part.folder}")
        tables = (self._table(values, keep).select(schema.names) for values, keep in results)
        with file.create(self.partitioned or self.layout.resumable) as out:
            if self.format == "csv":
                escaped = self._write_names(out) if self.partitioned else 0
                return escaped + sum(self._write_csv(out, table) for table in tables)
            if self.partitioned:
                self._write_parquet(out, schema, tables)
            else:
                with pa.ipc.new_stream(out, schema) as writer:
                    for table in tables:
                        writer.write(table)
        return 0

    def holds(self, count: int) -> bool:
        if not self.partitioned:
            return self.layout.holds_pieces(count)
        there = {path.rpartition("/")[2] for path in self.layout.files()}
        return all(f"part-{number:06}.{self.format}" in there for number in range(count))

    def finish(self, rows: Array) -> int:
        layout, escaped = self.layout, 0
        with (layout.result / FOLDER_MARKER if self.partitioned else layout.result).create() as out:
            if self.partitioned:
                out.write(json.dumps(SIGNATURE).encode())
            elif self.format == "csv":
                escaped = self._write_names(out)
                layout.join(len(rows), out)
            else:
                self._write_parquet(out, self._schema(), self._pieces(len(rows)))
        return escaped

    def _schema(self) -> Any:
        kinds = [pa.from_numpy_dtype(self.layout.dtype)] * len(self.layout.names)
        kinds[-1] = pa.bool_() if self.flags else kinds[-1]
        return pa.schema([*(self.keep or ()), *zip(self.layout.names, kinds, strict=True)])

    def _table(self, values: Array, keep: Any) -> Any:
        columns = [pa.array(column) for column in np.ascontiguousarray(values.T)]
        if self.flags:
            columns[-1] = pa.array(values[:, -1] == 1, mask=np.isnan(values[:, -1]))
        return pa.table([*(keep.columns if self.keep else ()), *columns], schema=self._schema())

    def _pieces(self, count: int) -> Iterator[Any]:
        for number in range(count):
            with self.layout.piece(number).open() as piece:
                yield from (pa.table(batch) for batch in pa.ipc.open_stream(piece))

    def _write_parquet(self, out: IO[bytes], schema: Any, tables: Iterator[Any]) -> None:
        # Scores never repeat and do not compress, so only the kept columns are tried.
        kept = [name for name in schema.names if name not in self.layout.names]
        compression = {name: "snappy" if name in kept else "none" for name in schema.names}
        with pq.ParquetWriter(
            out, schema, use_dictionary=kept, compression=compression, write_page_checksum=True
        ) as writer:
            waiting, size = [], 0
            for table in tables:
                waiting.append(table)
                size += table.nbytes
                if size >= CHUNK_BYTES:
                    writer.write_table(pa.concat_tables(waiting))
                    waiting, size = [], 0
            if waiting:
                writer.write_table(pa.concat_tables(waiting))

    def _write_names(self, out: IO[bytes]) -> int:
        names, escaped = self._escape(pa.array(self._schema().names))
        quoted = (
            '"' + name.replace('"', '""') + '"' if set(name) & set(',";\t\r\n') else name
            for name in names.to_pylist()
        )
        out.write((",".join(quoted) + "\n").encode())
        return escaped

    def _write_csv(self, out: IO[bytes], table: Any) -> int:
        columns, counts = zip(*map(self._escape, table.columns), strict=True)
        sink = pa.BufferOutputStream()
        csv.write_csv(
            pa.table(list(columns), table.schema.names),
            sink,
            csv.WriteOptions(include_header=False),
        )
        out.write(sink.getvalue())
        return int(sum(counts))

    def _escape(self, column: Any) -> tuple[Any, int]:
        """A spreadsheet runs text that starts like a formula, but shows it after an apostrophe."""
        binary = pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type)
        if self.verbatim or not (is_text(column.type) or binary):
            return column, 0
        risky = pc.and_not(
            pc.match_substring_regex(column, r"^([\t\r]|\s*[=+@-])"),
            pc.match_substring_regex(column, f"^({NUMBER})$"),
        )
        if not (count := pc.sum(risky).as_py()):
            return column, 0
        return pc.if_else(risky, pc.binary_replace_slice(column, 0, 0, "'"), column), count
