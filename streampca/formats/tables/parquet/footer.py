"""What a Parquet file says of itself, and opening some of its row groups."""

import base64
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streampca.errors import InputError
from streampca.formats.tables.columns import declared_labels
from streampca.formats.tables.parquet.footer_map import FooterMap, FooterMapper
from streampca.fs.failures import changed, explain_read_errors
from streampca.fs.locations import Location

# The readers of this many columns take some tens of megabytes, however few their rows.
MOST_COLUMNS_AT_ONCE = 2000
_MAGIC = b"PAR1"
_TRAILER_BYTES = 8  # the footer's length, and the magic
_USUAL_FOOTER_BYTES = 1 << 16  # what Arrow, too, asks for first
# Arrow parses a footer twenty times faster than it can be mapped, so one that is no burden on
# memory is left to Arrow.
_LARGEST_UNMAPPED_FOOTER = 2 << 20
# A footer of the most chunks that are allowed is shorter than this.
_LARGEST_FOOTER = 1 << 30
_PARSED_GROWTH = 10
_CHUNKS_IN_EXCERPT = 5000  # about five megabytes when parsed


@dataclass(frozen=True, kw_only=True, eq=False)
class Footer:
    """One file's columns and row groups."""

    file: Location
    file_size: int
    nbytes: int
    names: list[str]
    kinds: list[Any]
    labels: set[str]
    int96: set[str]  # timestamps of the old kind, which reach further than nanoseconds can
    rows: tuple[int, ...]  # of each row group
    sizes: tuple[int, ...]  # of each row group, without compression
    map: FooterMap | None = None

    def runs(self, wanted_rows: int, int96_unit: str | None = None) -> Iterator["RowGroups"]:
        """Cut the file into runs of row groups that have about so many rows."""
        most_groups = len(self.rows)
        if self.map:
            most_groups = max(_CHUNKS_IN_EXCERPT // self.map.chunk_starts.shape[1], 1)
        filled = [group for group, rows in enumerate(self.rows) if rows]
        run: list[int] = []
        start = stop = 0
        for group in filled:
            run.append(group)
            stop += self.rows[group]
            if stop - start >= wanted_rows or len(run) == most_groups or group == filled[-1]:
                yield RowGroups(
                    file=self.file,
                    file_size=self.file_size,
                    numbers=list(range(len(run))) if self.map else run,
                    rows=[self.rows[number] for number in run],
                    largest=max(self.sizes[number] for number in run),
                    first_row=start,
                    map=self.map.of_groups(run) if self.map else None,
                    footer_memory=self._memory(),
                    int96_unit=int96_unit,
                )
                run, start = [], stop

    def _memory(self) -> int:
        """Estimate what a reader of some row groups holds of the footer."""
        if self.map is None:
            return _PARSED_GROWTH * self.nbytes
        return self.nbytes // len(self.rows) + _PARSED_GROWTH * _LARGEST_UNMAPPED_FOOTER // 2


@dataclass(frozen=True, kw_only=True)
class RowGroups:
    """Some row groups of one file: which bytes a part reads, and not yet how they are decoded."""

    file: Location
    file_size: int
    numbers: list[int]  # as the readers of OpenFile count them
    rows: list[int]
    largest: int  # in bytes, without compression
    first_row: int
    map: FooterMap | None
    footer_memory: int
    int96_unit: str | None

    @contextmanager
    def opened(self) -> Iterator["OpenFile"]:
        """Open the file, and refuse it if it no longer has these row groups."""
        with _stream(self.file) as stream:
            yield OpenFile(self, stream)


class OpenFile:
    """Makes Arrow readers for the columns of some row groups."""

    def __init__(self, groups: RowGroups, stream: Any) -> None:
        self._groups, self._stream = groups, stream
        if stream.seek(0, os.SEEK_END) != groups.file_size:
            raise changed(groups.file)
        if groups.map:
            self._pieces = [_read(stream, start, stop) for start, stop in groups.map.ranges()]
            return
        self._whole = self._reader(None)
        metadata = self._whole.metadata
        numbers = [number for number in groups.numbers if number < metadata.num_row_groups]
        if [metadata.row_group(number).num_rows for number in numbers] != groups.rows:
            raise changed(groups.file)

    def reader(self, names: Sequence[str], as_dictionary: Sequence[str] = ()) -> Any:
        """Return a ParquetFile that has at least these columns."""
        footer_map = self._groups.map
        if footer_map:
            columns = sorted({footer_map.positions[name] for name in names})
            excerpt = _parsed(footer_map.excerpt(columns, *self._pieces))
            return self._reader(excerpt.metadata, as_dictionary)
        return self._reader(self._whole.metadata, as_dictionary) if as_dictionary else self._whole

    def _reader(self, metadata: Any, as_dictionary: Sequence[str] = ()) -> Any:
        return pq.ParquetFile(
            self._stream,
            metadata=metadata,
            read_dictionary=list(as_dictionary) or None,
            coerce_int96_timestamp_unit=self._groups.int96_unit,
            pre_buffer=False,
            buffer_size=1 << (16 if self._groups.file.local else 20),
            page_checksum_verification=True,
        )


def read_footer(file: Location) -> Footer:
    """Read a file's footer, in one request if it is of the usual size."""
    with _stream(file) as stream:
        size = stream.seek(0, os.SEEK_END)
        tail = _read(stream, max(size - _USUAL_FOOTER_BYTES, 0), size)
        length = int.from_bytes(tail[-_TRAILER_BYTES : -len(_MAGIC)], "little")
        stop = size - _TRAILER_BYTES
        if tail.endswith(b"PARE"):
            raise InputError(f"{file}: is encrypted. Pass its Arrow dataset from Python instead.")
        if not tail.endswith(_MAGIC) or length > stop:
            raise ValueError("it does not end as a Parquet file does")
        if length > _LARGEST_FOOTER:
            raise InputError(
                f"{file}: has a footer of {length:,} bytes, and streampca reads at most "
                f"{_LARGEST_FOOTER:,}. Write it with larger row groups, or as several files."
            )
        if length + _TRAILER_BYTES <= len(tail):
            footer = tail[-_TRAILER_BYTES - length : -_TRAILER_BYTES]
        else:
            footer = _read(stream, stop - length, stop)
        describe = _parsed_whole if length <= _LARGEST_UNMAPPED_FOOTER else _mapped
        return describe(file, size, footer)


def _parsed_whole(file: Location, size: int, footer: bytes) -> Footer:
    parquet = _parsed(footer)
    arrow_schema, metadata = parquet.schema_arrow, parquet.metadata
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    kinds = arrow_schema.types
    has_times = any(map(pa.types.is_timestamp, kinds))
    leaves = map(parquet.schema.column, range(metadata.num_columns)) if has_times else ()
    return Footer(
        file=file,
        file_size=size,
        nbytes=len(footer),
        names=arrow_schema.names,
        kinds=kinds,
        labels=declared_labels(arrow_schema),
        int96={leaf.path for leaf in leaves if leaf.physical_type == "INT96"},
        rows=tuple(group.num_rows for group in groups),
        sizes=tuple(group.total_byte_size for group in groups),
    )


def _mapped(file: Location, size: int, footer: bytes) -> Footer:
    mapper = FooterMapper(footer, size - _TRAILER_BYTES - len(footer), file)
    kinds: list[Any] = []
    labels = declared_labels(pa.schema([], {"pandas": mapper.key_values.pop(b"pandas", b"")}))
    for arrow_schema in _arrow_schemas(mapper, footer):
        kinds += arrow_schema.types
        labels |= declared_labels(arrow_schema.remove_metadata())
    return Footer(
        file=file,
        file_size=size,
        nbytes=len(footer),
        names=mapper.names,
        kinds=kinds,
        labels=labels,
        int96=mapper.int96,
        rows=mapper.map.rows,
        sizes=mapper.map.sizes,
        map=mapper.map,
    )


def _arrow_schemas(mapper: FooterMapper, footer: bytes) -> Iterator[Any]:
    """Yield schemas that together describe the columns in order."""
    if stored := mapper.key_values.pop(b"ARROW:schema", None):
        arrow_schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored)))
        if arrow_schema.names == mapper.names:
            yield arrow_schema
            return
    no_groups, positions = mapper.map.of_groups([]), range(len(mapper.names))
    for first in positions[::MOST_COLUMNS_AT_ONCE]:
        columns = positions[first : first + MOST_COLUMNS_AT_ONCE]
        yield _parsed(no_groups.excerpt(columns, footer, b"")).schema_arrow


def _parsed(footer: bytes) -> Any:
    """Return a ParquetFile that has this footer and no data."""
    trailer = len(footer).to_bytes(_TRAILER_BYTES - len(_MAGIC), "little") + _MAGIC
    return pq.ParquetFile(pa.BufferReader(_MAGIC + footer + trailer))


@contextmanager
def _stream(file: Location) -> Iterator[Any]:
    with (
        explain_read_errors(file),
        pa.OSFile(file.path) if file.local else file.open(cache=False) as stream,
    ):
        yield stream


def _read(stream: Any, start: int, stop: int) -> bytes:
    stream.seek(start)
    return bytes(stream.read(stop - start))
