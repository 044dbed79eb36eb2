"""What a Parquet file says of itself: its columns, its row groups, and where those lie."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streampca.core.tiles import Array
from streampca.data.where import Condition, kinds_to_compare
from streampca.formats.tables.columns import declared_labels, stored_index
from streampca.formats.tables.index import RangeIndex, declared_index
from streampca.formats.tables.parquet.footer_map import FooterMap, FooterMapper, Pattern
from streampca.formats.tables.parquet.held import Tail
from streampca.formats.tables.parquet.statistics import ruled_out
from streampca.fs.locations import Location

MAGIC = b"PAR1"
TRAILER_BYTES = 8  # the footer's length, and the magic
# The readers of this many columns take some tens of megabytes, however few their rows.
MOST_COLUMNS_AT_ONCE = 2000
# A file of this size is read in one piece, which from a store takes less than a second request.
SMALL_FILE_BYTES = 1 << 20
# Arrow parses a footer twenty times faster than it can be mapped, so one that is no burden on
# memory is left to Arrow.
_LARGEST_UNMAPPED_FOOTER = 2 << 20
_PARSED_GROWTH = 10
_CHUNKS_IN_EXCERPT = 5000  # about five megabytes when parsed


@dataclass(frozen=True, kw_only=True, eq=False)
class Columns:
    """The columns of a file. Neighbouring files that agree on them share one of these."""

    names: list[str]
    kinds: list[Any]
    labels: set[str]
    index: list[str]
    int96: set[str]  # with timestamps of the old kind, which reach further than nanoseconds can
    leaves: dict[str, list[int]]  # see `leaves_by_column`; empty if the footer is mapped

    def positions(self, names: Iterable[str]) -> list[int]:
        """Return the positions of those of the names that are stored."""
        stored = {name: position for position, name in enumerate(self.names)}
        return [stored[name] for name in names if name in stored]


@dataclass(frozen=True, kw_only=True, eq=False)
class Footer:
    """One file's columns and row groups."""

    file: Location
    file_size: int
    nbytes: int
    columns: Columns
    rows: tuple[int, ...]  # of each row group
    sizes: tuple[int, ...]  # of each row group, without compression
    map: FooterMap | None = None
    # Of a remote file that is not small: the start and the stop, by row group and column.
    chunks: Array | None = None
    tail: Tail | None = None  # of a remote file, its footer or all of it
    range_index: RangeIndex | None = None
    ruled_out: frozenset[int] = frozenset()  # the row groups in which no row meets `where`
    pattern: Pattern | None = None  # of a small file, if it is known to fit one

    @property
    def rows_to_read(self) -> int:
        """The rows of the row groups that are not ruled out."""
        return sum(self.rows) - sum(self.rows[number] for number in self.ruled_out)

    @property
    def most_groups(self) -> int:
        """The most row groups that one reader should take."""
        if self.map is None:
            return len(self.rows)
        return max(_CHUNKS_IN_EXCERPT // int(self.map.chunk_starts.shape[1]), 1)

    @property
    def memory(self) -> int:
        """About what a reader of some row groups holds of the footer."""
        if self.map is None:
            return _PARSED_GROWTH * self.nbytes
        return self.nbytes // len(self.rows) + _PARSED_GROWTH * _LARGEST_UNMAPPED_FOOTER // 2


class FooterParser:
    """Describes the footers of one input in turn, and saves work where they are alike."""

    def __init__(self, conditions: Sequence[Condition] = ()) -> None:
        self.conditions = conditions
        self._last: tuple[Any, Any, Columns] | None = None  # its metadata and its Arrow schema
        self._model: tuple[Footer, bytes] | None = None  # the first small file of one row group
        self._pattern: Pattern | None = None

    def describe(self, file: Location, file_size: int, data: bytes) -> Footer:
        """Describe a file, given the bytes of its footer."""
        is_small = file_size <= SMALL_FILE_BYTES
        if is_small and (footer := self._like_the_model(file, file_size, data)):
            return footer
        locate = not (file.local or is_small)
        if len(data) > _LARGEST_UNMAPPED_FOOTER:
            footer = _mapped(file, file_size, data, locate=locate)
            return replace(footer, ruled_out=_mapped_ruled_out(footer, data, self.conditions))
        reader = parsed(data)
        metadata, arrow_schema = reader.metadata, reader.schema_arrow
        columns = self._columns(reader, arrow_schema)
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        footer = Footer(
            file=file,
            file_size=file_size,
            nbytes=len(data),
            columns=columns,
            rows=tuple(group.num_rows for group in groups),
            sizes=tuple(group.total_byte_size for group in groups),
            chunks=_chunk_ranges(reader, columns.names) if locate else None,
            range_index=RangeIndex.of(declared_index(arrow_schema), metadata.num_rows),
        )
        if self.conditions:  # each file's statistics are needed, so none is taken for a model
            kinds = dict(zip(columns.names, columns.kinds, strict=True))
            return replace(footer, ruled_out=frozenset(ruled_out(metadata, self.conditions, kinds)))
        if is_small and self._model is None and len(groups) == 1 and footer.rows[0]:
            self._model = footer, data
        return footer

    def _columns(self, reader: Any, arrow_schema: Any) -> Columns:
        """Return a file's columns: the same object as for the file before, if they are equal."""
        if self._last:
            metadata, last_schema, columns = self._last
            same_kinds = (
                last_schema.equals(arrow_schema) and metadata.schema == reader.metadata.schema
            )
            if same_kinds and declared_labels(arrow_schema) == columns.labels:
                return columns
        self._last = reader.metadata, arrow_schema, _columns_of(reader, arrow_schema)
        return self._last[2]

    def _like_the_model(self, file: Location, file_size: int, data: bytes) -> Footer | None:
        """Describe a file without parsing its footer, which would add a quarter to its time."""
        if self._model is None:
            return None
        model, model_data = self._model
        self._pattern = self._pattern or Pattern.of(model_data)
        rows = self._pattern.rows_if_alike(data)
        if not rows or (model.range_index and rows != model.rows[0]):
            return None
        return Footer(
            file=file,
            file_size=file_size,
            nbytes=len(data),
            columns=model.columns,
            rows=(rows,),
            sizes=(max(model.sizes[0] * rows // model.rows[0], file_size),),
            range_index=model.range_index,
            pattern=self._pattern,
        )


def arrow_reader(source: Any, **options: Any) -> Any:
    """Return the reader behind a ParquetFile, which has less to set up and takes positions."""
    reader = pq.ParquetReader()
    reader.open(
        source,
        pre_buffer=False,
        page_checksum_verification=True,
        arrow_extensions_enabled=True,
        **options,
    )
    return reader


def parsed(footer: bytes) -> Any:
    """Return a ParquetReader that has this footer and no data."""
    trailer = len(footer).to_bytes(TRAILER_BYTES - len(MAGIC), "little") + MAGIC
    return arrow_reader(pa.BufferReader(MAGIC + footer + trailer))


def leaves_by_column(reader: Any) -> dict[str, list[int]]:
    """Return the positions of the stored columns that make up each top-level one."""
    leaves: dict[str, list[int]] = {}
    for position, path in enumerate(reader.column_paths):
        leaves.setdefault(path[0], []).append(position)
    return leaves


def _columns_of(reader: Any, arrow_schema: Any) -> Columns:
    metadata = reader.metadata
    kinds, leaves = kinds_to_compare(arrow_schema), leaves_by_column(reader)
    pairs = zip(arrow_schema.names, kinds, strict=True)
    may_be_times = (name for name, kind in pairs if pa.types.is_timestamp(kind) or kind.num_fields)
    return Columns(
        names=arrow_schema.names,
        kinds=kinds,
        labels=declared_labels(arrow_schema),
        index=stored_index(arrow_schema),
        int96={
            name
            for name in may_be_times
            for leaf in leaves.get(name, ())
            if metadata.schema.column(leaf).physical_type == "INT96"
        },
        leaves=leaves,
    )


def _mapped(file: Location, size: int, footer: bytes, *, locate: bool) -> Footer:
    mapper = FooterMapper(footer, size - TRAILER_BYTES - len(footer), file)
    kinds: list[Any] = []
    of_pandas = pa.schema([], {"pandas": mapper.key_values.pop(b"pandas", b"")})
    labels, index = declared_labels(of_pandas), declared_index(of_pandas)
    levels = stored_index(of_pandas)
    del of_pandas  # which is large
    for arrow_schema in _arrow_schemas(mapper, footer):
        kinds += kinds_to_compare(arrow_schema)
        labels |= declared_labels(arrow_schema.remove_metadata())
    return Footer(
        file=file,
        file_size=size,
        nbytes=len(footer),
        columns=Columns(
            names=mapper.names,
            kinds=kinds,
            labels=labels,
            index=levels,
            int96=mapper.int96,
            leaves={},
        ),
        rows=mapper.map.rows,
        sizes=mapper.map.sizes,
        map=mapper.map,
        chunks=_mapped_chunk_ranges(mapper, footer) if locate else None,
        range_index=RangeIndex.of(index, sum(mapper.map.rows)),
    )


def _mapped_ruled_out(
    footer: Footer, data: bytes, conditions: Sequence[Condition]
) -> frozenset[int]:
    """Return the row groups that statistics rule out, parsing one excerpt at a time."""
    assert footer.map
    positions = sorted(set(footer.columns.positions(each.name for each in conditions)))
    kinds = {
        footer.columns.names[position]: footer.columns.kinds[position] for position in positions
    }
    found: set[int] = set()
    for groups in _runs_of(len(footer.rows), _CHUNKS_IN_EXCERPT // len(kinds) + 1) if kinds else ():
        some = footer.map.of_groups(groups)
        described = data[some.chunk_starts[0, 0] : some.chunk_starts[-1, -1]]
        metadata = parsed(some.excerpt(positions, data, described)).metadata
        found.update(groups[number] for number in ruled_out(metadata, conditions, kinds))
    return frozenset(found)


def _arrow_schemas(mapper: FooterMapper, footer: bytes) -> Iterator[Any]:
    """Yield schemas that together describe the columns in order."""
    if stored := mapper.key_values.pop(b"ARROW:schema", None):
        arrow_schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored)))
        if arrow_schema.names == mapper.names:
            yield arrow_schema
            return
    no_groups = mapper.map.of_groups([])
    for columns in _runs_of(len(mapper.names), MOST_COLUMNS_AT_ONCE):
        yield parsed(no_groups.excerpt(columns, footer, b"")).schema_arrow


def _chunk_ranges(reader: Any, names: list[str]) -> Array:
    """Return the start and the stop of each column in each row group."""
    metadata, leaves = reader.metadata, leaves_by_column(reader)
    ranges = np.zeros((metadata.num_row_groups, len(names), 2), np.int64)
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        for position, name in enumerate(names):
            ends = [end for leaf in leaves.get(name, ()) for end in _ends(group.column(leaf))]
            ranges[number, position] = min(ends, default=0), max(ends, default=0)
    return ranges


def _mapped_chunk_ranges(mapper: FooterMapper, footer: bytes) -> Array:
    """Return the same as `_chunk_ranges`, parsing one excerpt at a time."""
    names, count = mapper.names, len(mapper.map.rows)
    ranges = np.zeros((count, len(names), 2), np.int64)
    for groups in _runs_of(count, max(_CHUNKS_IN_EXCERPT // len(names), 1)):
        some = mapper.map.of_groups(groups)
        described = footer[some.chunk_starts[0, 0] : some.chunk_starts[-1, -1]]
        for columns in _runs_of(len(names), MOST_COLUMNS_AT_ONCE):
            excerpt = parsed(some.excerpt(columns, footer, described))
            found = _chunk_ranges(excerpt, names[columns.start : columns.stop])
            ranges[groups.start : groups.stop, columns.start : columns.stop] = found
    return ranges


def _ends(chunk: Any) -> tuple[int, int]:
    """Return a chunk's start and stop. Some writers give a missing dictionary the offset 0."""
    start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
    return start, start + chunk.total_compressed_size


def _runs_of(count: int, length: int) -> Iterator[range]:
    return (range(first, min(first + length, count)) for first in range(0, count, length))
