"""The elements of AnnData's documented on-disk format, written into an open HDF5 file.

anndata's own writer takes each table whole, and would hold pandas below version 3.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from streampca.errors import OutputError

_VERSIONS = {
    "anndata": "0.1.0",
    "array": "0.2.0",
    "categorical": "0.2.0",
    "dataframe": "0.2.0",
    "dict": "0.1.0",
    "nullable-boolean": "0.1.0",
    "nullable-integer": "0.1.0",
    "nullable-string-array": "0.1.0",
    "numeric-scalar": "0.2.0",
    "string": "0.2.0",
    "string-array": "0.2.0",
}
_NULLABLE = {
    "b": "nullable-boolean",
    "i": "nullable-integer",
    "u": "nullable-integer",
    "O": "nullable-string-array",
}
_MAPPINGS = ("layers", "obsm", "obsp", "uns", "varm", "varp")
_UNNAMED_INDEX = "_index"
_TEXT = pa.large_string()
# Row numbers are made into text so many at a time.
_NUMBERS_AT_ONCE = 1 << 16


def start_anndata(root: Any) -> None:
    """Mark an empty file as an AnnData, and give it the mappings that each has."""
    _mark(root, "anndata")
    for name in _MAPPINGS:
        write(root, name, {})


def new_array(parent: Any, name: str, shape: tuple[int, ...], dtype: np.dtype) -> Any:
    """Return an array that is still to be filled. That of objects holds text."""
    import h5py

    if dtype.kind == "O":
        return _mark(parent.create_dataset(name, shape, h5py.string_dtype()), "string-array")
    return _mark(parent.create_dataset(name, shape, dtype), "array")


def write(parent: Any, name: str, value: Any) -> None:
    """Write an array, a number, some text, or a mapping of such."""
    if isinstance(value, Mapping):
        group = _mark(parent.create_group(name), "dict")
        for key, item in value.items():
            write(group, key, item)
    elif isinstance(value, np.ndarray):
        new_array(parent, name, value.shape, value.dtype)[...] = value
    else:
        kind = "string" if isinstance(value, str) else "numeric-scalar"
        _mark(parent.create_dataset(name, data=value), kind)


def check_name(name: str) -> None:
    """Refuse the name of a field that HDF5 would take for another place."""
    if name == _UNNAMED_INDEX or not {"", "."}.isdisjoint(name.split("/")):
        raise OutputError(f'An .h5ad file cannot hold a field named "{name}". Rename it.')


def stored_type(column: Any) -> Any:
    """Return the type in which an Arrow field is stored. Dates and the like become text."""
    kind, types = column.type, pa.types
    if types.is_nested(kind):
        raise OutputError(
            f'An .h5ad file cannot hold the column "{column.name}", of type {kind}. Leave it out '
            "of keep (--keep), or write .parquet."
        )
    is_number = types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)
    return kind if is_number or types.is_dictionary(kind) else _TEXT


class Frame:
    """A table of a known length, whose columns are written a few rows at a time."""

    def __init__(self, parent: Any, name: str, *, rows: int, index: str | None) -> None:
        """`index` is the column that names the rows. Without one they are numbered."""
        self._group = _mark(parent.create_group(name), "dataframe")
        self._rows, self._index = rows, index
        self._columns: dict[str, _Column] = {}

    def append(self, table: Any) -> None:
        """Add further rows to the columns that this Arrow table has."""
        for field, column in zip(table.schema, table.columns, strict=True):
            values = column.combine_chunks()
            if field.name == self._index:
                values = values.cast(_TEXT).fill_null("")
            else:
                values = values.cast(stored_type(field))
            if field.name not in self._columns:
                self._columns[field.name] = _Column(self._group, field.name, self._rows, values)
            self._columns[field.name].append(values)

    def close(self, *, index_name: str | None) -> None:
        """Finish the table. Its index gets this name, unless a column has it or HDF5 cannot."""
        import h5py

        if self._index is None:
            self._index = _UNNAMED_INDEX
            for start in range(0, max(self._rows, 1), _NUMBERS_AT_ONCE):
                numbers = np.arange(start, min(start + _NUMBERS_AT_ONCE, self._rows))
                self.append(pa.table({self._index: numbers}))
        others = [name for name in self._columns if name != self._index]
        if not index_name or index_name in (*others, ".") or "/" in index_name:
            index_name = _UNNAMED_INDEX
        self._group.move(self._index, index_name)
        self._group.attrs["_index"] = index_name
        self._group.attrs["column-order"] = np.array(others, h5py.string_dtype())


class _Column:
    """One column of a Frame. It becomes nullable when the first missing value comes."""

    def __init__(self, frame: Any, name: str, rows: int, first: Any) -> None:
        """`first` is the first of its Arrow arrays. The others have the same categories."""
        self._frame, self._name, self._written = frame, name, 0
        self._mask: Any = None
        if pa.types.is_dictionary(first.type):
            group = _mark(frame.create_group(name), "categorical")
            group.attrs["ordered"] = first.type.ordered
            categories = first.dictionary.cast(stored_type(pa.field(name, first.type.value_type)))
            write(group, "categories", _as_numpy(categories))
            self._values = new_array(group, "codes", (rows,), np.dtype(np.int32))
        else:
            self._values = new_array(frame, name, (rows,), _as_numpy(first[:0]).dtype)

    def append(self, values: Any) -> None:
        """Write the next rows."""
        rows = slice(self._written, self._written + len(values))
        self._written = rows.stop
        if pa.types.is_dictionary(values.type):
            values = values.indices.cast(pa.int32()).fill_null(-1)
        elif values.null_count and not pa.types.is_floating(values.type):
            if self._mask is None:
                self._make_nullable()
            self._mask[rows] = _as_numpy(values.is_null())
            blank = pa.scalar("") if values.type == _TEXT else pa.scalar(0)
            values = values.fill_null(blank.cast(values.type))
        self._values[rows] = _as_numpy(values)

    def _make_nullable(self) -> None:
        """Move the values into a group, beside a mask in which nothing is marked yet."""
        del self._frame[self._name]  # the open array outlives its name
        group = _mark(self._frame.create_group(self._name), _NULLABLE[self._values.dtype.kind])
        group["values"] = self._values
        self._mask = new_array(group, "mask", self._values.shape, np.dtype(bool))


def _as_numpy(values: Any) -> Any:
    return values.to_numpy(zero_copy_only=False)


def _mark(node: Any, kind: str) -> Any:
    node.attrs["encoding-type"], node.attrs["encoding-version"] = kind, _VERSIONS[kind]
    return node
