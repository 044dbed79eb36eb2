"""AnnData: .h5ad files and Zarr stores, which share one layout. Needs no anndata package."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streampca.data.derived.gaps import AS_STORED
from streampca.data.labels import NO_LABELS
from streampca.data.options import ReadOptions
from streampca.data.provenance import Provenance
from streampca.data.schema import Schema
from streampca.data.source import Source
from streampca.errors import InputError, listed
from streampca.formats.arrays.absent import AbsentChunks
from streampca.formats.arrays.axes import Axes
from streampca.formats.arrays.groups.annotations import (
    OBS_NAMES,
    VAR_NAMES,
    frame_labels,
    stored_labels,
)
from streampca.formats.arrays.groups.cf import text_of
from streampca.formats.arrays.groups.group import Group, is_array
from streampca.formats.arrays.groups.logged import refuse_logged, takes_x_for_counts
from streampca.fs.digests import digest
from streampca.results.annotations import SCORES


def is_anndata(node: Any) -> bool:
    """Tell whether a group holds an AnnData. Old files do not say so, but have its members."""
    if is_array(node):
        return False
    declared = text_of(node.attrs.get("encoding-type")) == "anndata"
    return declared or all(member in node for member in ("obs", "var", "X"))


def is_sparse_group(node: Any) -> bool:
    """Tell whether a group holds a CSR or CSC matrix."""
    return not is_array(node) and "indptr" in node and "indices" in node


def open_stored(group: Group, reading: ReadOptions) -> Source:
    """Open the matrix of a stored AnnData that is meant, with its genes as feature names."""
    root = group.node
    path = _choose_matrix(_stored_matrices(root), reading, group.name)
    name = group.name if path == "X" else f"{group.name}, {path}"
    tables = (root["obs"],) if uses_row_labels(reading) else ()
    if path.startswith("obsm/"):
        return _with_obs(open_matrix(group, root[path], name, reading, tables), group, reading)
    if takes_x_for_counts(reading) and "uns" in root:
        refuse_logged(root[path], root["uns"], name)
    var = "raw/var" if path == "raw/X" else "var"
    index = _index_arrays(root[var])
    if reading.columns or reading.exclude:  # which may name any of its fields
        tables += (root[var],)
    source = open_matrix(group, root[path], name, reading, labels=(*index, *tables))
    source = with_genes(source, _read_index(group, index))
    genes = stored_labels(group, var, own=VAR_NAMES, length=source.schema.width)
    return _with_obs(replace(source, feature_labels=genes), group, reading)


def _with_obs(source: Source, group: Group, reading: ReadOptions) -> Source:
    if not uses_row_labels(reading):  # in a store, even the names of its fields cost a request
        return source
    return replace(
        source, labels=stored_labels(group, "obs", own=OBS_NAMES, length=source.rows or 0)
    )


def uses_row_labels(reading: ReadOptions) -> bool:
    """Tell whether any option may need `obs`."""
    return bool(reading.where or reading.keep or reading.labelled or reading.weights is not None)


def open_matrix(
    group: Group, node: Any, name: str, reading: ReadOptions, labels: tuple[Any, ...] = ()
) -> Source:
    """Open a dense or sparse matrix. `labels` are further arrays that the source depends on."""
    if is_array(node):
        stored = group.stored(node, name)
        source = stored.source(
            Axes.of(stored.shape, ReadOptions(), name),
            reading,
            provenance=group.provenance(node, *labels),
            coding=group.coding(node, name),
        )
        return replace(source, slow_to_decode=_is_gzipped(node))
    if not is_sparse_group(node):
        raise InputError(f"{name}: is a table, not a matrix. Choose another with key (--key).")
    layout = text_of(node.attrs.get("encoding-type", node.attrs.get("h5sparse_format")))
    rows, width = map(int, node.attrs.get("shape", node.attrs.get("h5sparse_shape")))
    by_column = layout.startswith("csc")
    return open_sparse(
        group, node, name, reading, shape=(rows, width), by_column=by_column, labels=labels
    )


def open_sparse(
    group: Group,
    node: Any,
    name: str,
    reading: ReadOptions,
    *,
    shape: tuple[int, int],
    by_column: bool = False,
    labels: tuple[Any, ...] = (),
) -> Source:
    """Open a group that holds the data, indices and indptr of a CSR or a CSC matrix."""
    from streampca.formats.arrays.sparse.matrix import ARRAY_NAMES, StoredSparse

    reading.refuse(name, "a sparse matrix", "sample_dims")
    Axes.of(shape, ReadOptions(), name)
    provenance = group.provenance(node, *labels)
    data, indices, indptr = (group.stored(node[key], f"{name}, {key}") for key in ARRAY_NAMES)
    matrix = StoredSparse(
        name=name,
        shape=shape,
        data=data,
        indices=indices,
        indptr=indptr,
        by_column=by_column,
        absent=AbsentChunks.of(f"{name}, data", data.fill, AS_STORED, reading),
    )
    return replace(matrix.source(reading, provenance), slow_to_decode=_is_gzipped(node["data"]))


def _is_gzipped(array: Any) -> bool:
    """Tell whether HDF5 must inflate an array. Zarr's usual codecs are faster than a disk."""
    return getattr(array, "compression", None) == "gzip"


def with_genes(source: Source, names: Any) -> Source:
    """Return the source with these feature names."""
    genes = tuple(map(text_of, names))
    if len(genes) != source.schema.width:
        raise InputError(
            f"{source.name}: has {source.schema.width:,} columns but {len(genes):,} gene names. "
            "Write the file again."
        )
    return replace(source, schema=Schema(width=len(genes), names=genes))


def with_annotations(source: Source, obs: Any, var: Any, reading: ReadOptions) -> Source:
    """Return the matrix of an AnnData object with its tables. `var` is None for one of `obsm`."""
    source = replace(source, labels=frame_labels(obs, own=OBS_NAMES))
    genes, fields = NO_LABELS, []
    if var is not None:
        genes = frame_labels(var, own=VAR_NAMES)
        source = replace(with_genes(source, var.index), feature_labels=genes)
        selectors = (*(reading.columns or ()), *(reading.exclude or ()))
        fields = [name for name in genes.fields if name in selectors]
    if not (fields or uses_row_labels(reading)):
        return source
    # The tables are in memory even if the matrix is in a file, and can change without it.
    read_flags = partial(genes.recipe, fields, 0, source.schema.width)
    tables = Provenance.of_memory(lambda: digest(read_flags()().to_pydict() if fields else None))
    return replace(source, provenance=Provenance.joined([source.provenance, tables]))


def matrix_of(cells: Any, reading: ReadOptions) -> tuple[Any, Any]:
    """Return the matrix of an AnnData object that is meant, and its `var` if it has one."""
    present = []
    if cells.X is not None:
        present.append("X")
    if cells.raw is not None:
        present.append("raw/X")
    for section in ("layers", "obsm"):
        present += [f"{section}/{name}" for name in getattr(cells, section) if name]
    section, _, name = _choose_matrix(present, reading, "the AnnData").partition("/")
    if section == "X":
        return cells.X, cells.var
    if section == "raw":
        return cells.raw.X, cells.raw.var
    return getattr(cells, section)[name], cells.var if section == "layers" else None


def _choose_matrix(present: list[str], reading: ReadOptions, subject: str) -> str:
    """Return "X", unless `key` names a layer, raw or an entry of obsm, or there are only scores."""
    reading.refuse(subject, "AnnData", "sample_dims")
    if present == [f"obsm/{SCORES}"] and reading.key is None:
        return present[0]
    key = (reading.key or "X").strip("/")
    for path in (key, f"layers/{key}", f"{key}/X", f"obsm/{key}"):
        if path in present:
            return path
    raise InputError(
        f'{subject}: has no matrix "{key}" (key, --key). It has: {listed(present, 30)}.'
    )


def _stored_matrices(root: Any) -> list[str]:
    present = ["X"] if "X" in root else []
    for section in ("raw", "layers", "obsm"):
        if section in root and not is_array(root[section]):
            present += [f"{section}/{name}" for name in root[section].keys()]  # noqa: SIM118
    return [path for path in present if path == "raw/X" or not path.startswith("raw/")]


def _index_arrays(table: Any) -> tuple[Any, ...]:
    """Return the array of a table's row names, or the categories and codes that stand for it."""
    if is_array(table):
        return (table,)
    index = table[text_of(table.attrs["_index"])]
    if is_array(index):
        return (index,)
    return (index["categories"], index["codes"]) if "codes" in index else (index["values"],)


def _read_index(group: Group, arrays: tuple[Any, ...]) -> Any:
    names, *codes = (
        group.label_values(array if is_array(array) else array["values"]) for array in arrays
    )
    if names.dtype.names:  # old files hold a table as one array of records
        return names[names.dtype.names[0]]
    # The code of a missing name is -1.
    return np.append(names.astype(object), "nan")[codes[0]] if codes else names
