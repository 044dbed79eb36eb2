"""AnnData's `obs` and `var` as labels. A field is read only when it is asked for."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.label_columns import LabelColumns
from streampca.errors import InputError
from streampca.formats.arrays.groups.cf import text_of
from streampca.formats.arrays.groups.group import Group, is_array
from streampca.fs.failures import explain_read_errors

# What the index of each table is called among its fields.
OBS_NAMES, VAR_NAMES = "obs_names", "var_names"
# Where anndata, now and before 0.7, stores an index that has no name.
_NO_INDEX_NAMES = ("_index", "index")


def stored_labels(group: Group, path: str, *, own: str, length: int) -> LabelColumns:
    """Return the stored table at `path`, in any of the layouts that anndata has written."""
    table = group.node[path]
    if is_array(table):  # before anndata 0.7: one array of records, whose first field is the index
        index, *columns = table.dtype.names
    else:
        index = text_of(table.attrs["_index"])
        columns = [text_of(name) for name in table.attrs.get("column-order", ())]
    stored_names = _by_label(own, index, columns)

    def read(root: Any, label: str) -> Any:
        column = _stored_field(group, root, path, stored_names[label])
        return _as_text(column) if stored_names[label] == index else column

    index_name = None if index in _NO_INDEX_NAMES else index
    return labels_in(group, read, list(stored_names), length=length, index_name=index_name)


def labels_in(
    group: Group,
    read: Callable[[Any, str], Any],
    fields: Sequence[str],
    *,
    length: int,
    index_name: str | None = None,
) -> LabelColumns:
    """Return labels that `read` takes from the group's node. The first field is the own one."""
    node_opener = group.node_opener()

    def read_checked(label: str) -> Any:
        with node_opener() as root, explain_read_errors(f"{group.name}, {label}"):
            column = read(root, label)
        if len(column) != length:
            raise InputError(
                f'{group.name}: its "{label}" has {len(column):,} values, but the matrix has '
                f"{length:,}. Write the file again."
            )
        return column

    return LabelColumns(read_checked, fields=fields, own=fields[:1], index_name=index_name)


def frame_labels(frame: Any, *, own: str) -> LabelColumns:
    """Return the `obs` or the `var` of an AnnData object."""
    frame_names = _by_label(own, None, list(frame.columns))
    fields, name = list(frame_names), frame.index.name
    index_name = None if name in (None, *_NO_INDEX_NAMES) else str(name)
    read = partial(_frame_field, frame, frame_names)
    return LabelColumns(read, fields=fields, own=fields[:1], index_name=index_name)


def as_arrow(values: Array, mask: Array | None = None) -> Any:
    """Return stored numbers or text as an Arrow array. `mask` marks the missing ones."""
    import pyarrow as pa

    if values.dtype.kind in "OSUT":
        texts = values.tolist()
        if set(map(type, texts)) != {str}:  # a call for each barcode takes as long as reading it
            texts = list(map(text_of, texts))
        return pa.array(texts, pa.large_string(), mask=mask)
    return pa.array(values.astype(values.dtype.newbyteorder("="), copy=False), mask=mask)


def _by_label(own: str, index: Any, columns: Sequence[Any]) -> dict[str, Any]:
    """Return the table's name for each label, the index first. A column keeps its name."""
    names = {str(column): column for column in columns}
    while own in names:
        own = f"_{own}"
    return {own: index} | names


def _stored_field(group: Group, root: Any, path: str, name: str) -> Any:
    """Read one column of a stored table, with its categories wherever that layout keeps them."""
    table = root[path]
    if is_array(table):
        column, categories = as_arrow(group.label_values(table)[name]), f"uns/{name}_categories"
        if categories not in root:
            return column
        return _categorical(column, _stored_column(group, root[categories]), ordered=False)
    column = _stored_column(group, table[name])
    if "categories" not in table[name].attrs:
        return column
    categories = table[f"__categories/{name}"]  # where anndata 0.7 kept them
    ordered = bool(categories.attrs.get("ordered", False))
    return _categorical(column, _stored_column(group, categories), ordered=ordered)


def _stored_column(group: Group, node: Any) -> Any:
    """Read an array, or the group of a categorical or a nullable column."""
    if is_array(node):
        return as_arrow(group.label_values(node))
    if "codes" in node:
        codes, categories = (_stored_column(group, node[key]) for key in ("codes", "categories"))
        return _categorical(codes, categories, ordered=bool(node.attrs.get("ordered", False)))
    return as_arrow(group.label_values(node["values"]), group.label_values(node["mask"]))


def _categorical(codes: Any, categories: Any, *, ordered: bool) -> Any:
    """Join codes, of which a missing one is -1, to their categories."""
    import pyarrow as pa

    # Wide enough for the categories of several files together.
    codes = np.asarray(codes).astype(np.int32)
    return pa.DictionaryArray.from_arrays(codes, categories, mask=codes < 0, ordered=ordered)


def _as_text(index: Any) -> Any:
    import pyarrow as pa

    return index.cast(pa.large_string())


def _frame_field(frame: Any, frame_names: dict[str, Any], label: str) -> Any:
    """Return one column, or the index, of a table in memory as an Arrow array."""
    name = frame_names[label]
    if name is None:
        return as_arrow(np.asarray(frame.index, object))
    if hasattr(frame, "to_memory"):  # that of a lazy AnnData
        frame = frame[[name]].to_memory()
    column = frame[name]
    if column.dtype.name != "category":
        return _pandas_values(column)
    categories = _pandas_values(column.cat.categories)
    return _categorical(column.cat.codes, categories, ordered=bool(column.cat.ordered))


def _pandas_values(column: Any) -> Any:
    """Convert a Series or an Index. Intervals, lists and objects of several kinds become text."""
    import pyarrow as pa

    with suppress(pa.ArrowException):
        values = pa.table({"values": column}).column(0).combine_chunks()
        if not (isinstance(values.type, pa.ExtensionType) or pa.types.is_nested(values.type)):
            return _as_text(values) if pa.types.is_string(values.type) else values
    return as_arrow(np.asarray(column, object), np.asarray(column.isna()))
