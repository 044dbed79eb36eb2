"""Where the pieces of a large footer lie, so that a reader can parse only those it needs.

Arrow parses a footer whole, into about nine times its size. The footer of a file with many row
groups or columns would take more memory than its data. The field ids are from parquet.thrift.
"""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from streampca.core.tiles import Array
from streampca.errors import InputError
from streampca.formats.tables.header import check_column_count
from streampca.formats.tables.parquet import thrift
from streampca.formats.tables.parquet.thrift import I32, I64, STOP, Cursor

# Writers aim at row groups of a hundred megabytes, so this allows ten terabytes in one file.
MOST_ROW_GROUPS = 100_000
# A chunk is one column of one row group. Mapping this many takes about a minute.
MOST_CHUNKS = 5_000_000

_SCHEMA, _FILE_ROWS, _ROW_GROUPS, _KEY_VALUES, _CREATED_BY, _ORDERS = range(2, 8)  # of FileMetaData
_PHYSICAL_TYPE, _NAME, _CHILDREN = 1, 4, 5  # of SchemaElement
_CHUNKS, _BYTES, _ROWS = 1, 2, 3  # of RowGroup
_INT96 = 3
_ORDER_OF_ITS_TYPE = b"\x1c\x00\x00"  # a ColumnOrder
_ONE_ROW_GROUP = b"\x19\x1c"  # the next field is a list, of one struct


@dataclass(frozen=True, kw_only=True, eq=False)
class FooterMap:
    """Offsets within a footer. Each array has one more entry for the end of the last piece."""

    offset: int  # of the footer in its file
    positions: dict[str, int]  # of the top-level columns
    schema_starts: Array  # of each column's elements
    elements_before: Array  # how many schema elements, and how many leaves, precede each column
    leaves_before: Array
    chunk_starts: Array  # by row group and leaf
    rows: tuple[int, ...]  # of each row group
    sizes: tuple[int, ...]
    created_by: bytes  # Arrow works around the faults of some writers
    has_orders: bool  # whether the columns say how they sort, without which statistics are void

    def of_groups(self, groups: Sequence[int]) -> "FooterMap":
        """Return the map of some of the row groups."""
        return replace(
            self,
            chunk_starts=self.chunk_starts[list(groups)],
            rows=tuple(self.rows[group] for group in groups),
            sizes=tuple(self.sizes[group] for group in groups),
        )

    def ranges(self) -> list[tuple[int, int]]:
        """Return the bytes of the file that `excerpt` needs: the schema, then the row groups."""
        ends = [(0, self.schema_starts[-1]), (self.chunk_starts[0, 0], self.chunk_starts[-1, -1])]
        return [(self.offset + int(start), self.offset + int(stop)) for start, stop in ends]

    def excerpt(self, columns: Sequence[int], schema: bytes, groups: bytes) -> bytes:
        """Build the footer of a file that has only some of the columns, from the `ranges`."""
        elements = sum(
            self.elements_before[column + 1] - self.elements_before[column] for column in columns
        )
        leaves = [
            (self.leaves_before[column], self.leaves_before[column + 1]) for column in columns
        ]
        leaf_count = int(sum(stop - start for start, stop in leaves))
        pieces = [
            thrift.integer_field(1, I32, 2),  # the version
            thrift.list_field(1, int(elements) + 1),
            thrift.binary_field(_NAME, b"schema") + thrift.integer_field(1, I32, len(columns)),
            STOP,
            *(
                schema[self.schema_starts[column] : self.schema_starts[column + 1]]
                for column in columns
            ),
            thrift.integer_field(1, I64, sum(self.rows)),
            thrift.list_field(1, len(self.rows)),
        ]
        for starts, rows, size in zip(self.chunk_starts, self.rows, self.sizes, strict=True):
            within = starts - self.chunk_starts[0, 0]
            pieces.append(thrift.list_field(1, leaf_count))
            pieces += [groups[within[start] : within[stop]] for start, stop in leaves]
            pieces += [thrift.integer_field(1, I64, size), thrift.integer_field(1, I64, rows), STOP]
        pieces.append(thrift.binary_field(_CREATED_BY - _ROW_GROUPS, self.created_by))
        if self.has_orders:
            pieces += [thrift.list_field(1, leaf_count), _ORDER_OF_ITS_TYPE * leaf_count]
        return b"".join([*pieces, STOP])


class FooterMapper:
    """Walks through a footer once. Beside the map, it finds what only the opener needs."""

    def __init__(self, footer: bytes, offset: int, subject: object) -> None:
        self.names: list[str] = []
        self.int96: set[str] = set()
        self.key_values: dict[bytes, bytes] = {}
        self._cursor, self._subject = Cursor(footer), subject
        self._schema_starts, self._chunk_starts = array("q"), array("q")
        self._elements, self._leaves = array("q", [0]), array("q", [0])
        self._rows: list[int] = []
        self._sizes: list[int] = []
        created_by, has_orders = b"", False
        for field_id in self._cursor.fields():
            if field_id == _SCHEMA:
                self._read_schema()
            elif field_id == _ROW_GROUPS:
                self._read_row_groups()
            elif field_id == _KEY_VALUES:
                self._read_key_values()
            elif field_id == _CREATED_BY:
                created_by = self._cursor.binary()
            elif field_id == _ORDERS:
                has_orders = True
        self.map = FooterMap(
            offset=offset,
            positions={name: position for position, name in enumerate(self.names)},
            schema_starts=np.array(self._schema_starts),
            elements_before=np.array(self._elements),
            leaves_before=np.array(self._leaves),
            chunk_starts=np.array(self._chunk_starts).reshape(-1, self._leaves[-1] + 1),
            rows=tuple(self._rows),
            sizes=tuple(self._sizes),
            created_by=created_by,
            has_orders=has_orders,
        )

    def _read_schema(self) -> None:
        """Read the tree of columns, which is stored depth first."""
        self._cursor.list_length()
        _, columns, _ = self._read_element()
        check_column_count(self._subject, columns)
        for _ in range(columns):
            self._schema_starts.append(self._cursor.position)
            name, unread, physical_type = self._read_element()
            self.names.append(name)
            if physical_type == _INT96:
                self.int96.add(name)
            elements, leaves = 1, int(physical_type is not None)
            while unread > 0:
                _, children, physical_type = self._read_element()
                if physical_type == _INT96:
                    self.int96.add(name)
                unread += children - 1
                elements += 1
                leaves += physical_type is not None
            self._elements.append(self._elements[-1] + elements)
            self._leaves.append(self._leaves[-1] + leaves)
        self._schema_starts.append(self._cursor.position)

    def _read_element(self) -> tuple[str, int, int | None]:
        """Return its name, how many children it has, and for a leaf its physical type."""
        name, children, physical_type = "", 0, None
        for field_id in self._cursor.fields():
            if field_id == _PHYSICAL_TYPE:
                physical_type = self._cursor.integer()
            elif field_id == _NAME:
                name = self._cursor.binary().decode()
            elif field_id == _CHILDREN:
                children = self._cursor.integer()
        return name, children, None if children else physical_type

    def _read_row_groups(self) -> None:
        cursor = self._cursor
        count = cursor.list_length()
        check_row_groups(self._subject, count, self._leaves[-1])
        for _ in range(count):
            for field_id in cursor.fields():
                if field_id == _CHUNKS:
                    if cursor.list_length() != self._leaves[-1]:
                        raise ValueError("a row group does not have the columns of the schema")
                    for _ in range(self._leaves[-1]):
                        self._chunk_starts.append(cursor.position)
                        cursor.skip_struct()
                    self._chunk_starts.append(cursor.position)
                elif field_id == _BYTES:
                    self._sizes.append(cursor.integer())
                elif field_id == _ROWS:
                    self._rows.append(cursor.integer())

    def _read_key_values(self) -> None:
        for _ in range(self._cursor.list_length()):
            key, *value = (self._cursor.binary() for _ in self._cursor.fields())
            self.key_values[key] = b"".join(value)


@dataclass(frozen=True, kw_only=True)
class Pattern:
    """What the footers of files with the same columns, from the same writer, have in common."""

    start: bytes  # the schema, and all else before the number of rows
    end: bytes  # what follows the row groups, such as Arrow's and pandas' schemas
    created_by: bytes

    @classmethod
    def of(cls, footer: bytes) -> "Pattern":
        """Cut the number of rows and the row groups out of a footer."""
        cursor, start, stop, created_by = Cursor(footer), len(footer), 0, b""
        for field_id in cursor.fields():
            if field_id == _FILE_ROWS:
                start = cursor.position
            elif field_id == _ROW_GROUPS:
                for _ in range(cursor.list_length()):
                    cursor.skip_struct()
                stop = cursor.position
            elif field_id == _CREATED_BY:
                created_by = cursor.binary()
        return cls(start=footer[:start], end=footer[stop:], created_by=created_by)

    def rows_if_alike(self, footer: bytes) -> int | None:
        """Return the rows of a file that fits the pattern and has one row group."""
        if not (footer.startswith(self.start) and footer.endswith(self.end)):
            return None
        if len(footer) <= len(self.start) + len(self.end):
            return None
        cursor = Cursor(footer)
        cursor.position = len(self.start)
        rows = cursor.integer()
        return rows if rows > 0 and footer.startswith(_ONE_ROW_GROUP, cursor.position) else None


def check_row_groups(subject: object, groups: int, leaves: int) -> None:
    """Refuse a file that is cut into more pieces than the limits."""
    if groups > MOST_ROW_GROUPS or groups * leaves > MOST_CHUNKS:
        raise InputError(
            f"{subject}: has {groups:,} row groups of {leaves:,} columns. streampca reads at most "
            f"{MOST_ROW_GROUPS:,} row groups in a file, and {MOST_CHUNKS:,} row groups × columns. "
            "Write it with larger row groups, or as several files."
        )
