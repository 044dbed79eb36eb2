"""AnnData: .h5ad files and Zarr stores, which share one layout. Needs no anndata package."""

from dataclasses import replace
from typing import Any

import numpy as np

from streampca.data.derived.gaps import AS_STORED
from streampca.data.options import ReadOptions
from streampca.data.schema import Schema
from streampca.data.source import Source
from streampca.errors import InputError, listed
from streampca.formats.arrays.absent import AbsentChunks
from streampca.formats.arrays.axes import Axes
from streampca.formats.arrays.groups.cf import text_of
from streampca.formats.arrays.groups.group import Group, is_array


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
    if path.startswith("obsm/"):
        return open_matrix(group, root[path], name, reading)
    index = _index_arrays(root["raw/var" if path == "raw/X" else "var"])
    source = open_matrix(group, root[path], name, reading, labels=index)
    return with_genes(source, _read_index(group, index))


def open_matrix(
    group: Group, node: Any, name: str, reading: ReadOptions, labels: tuple[Any, ...] = ()
) -> Source:
    """Open a dense or sparse matrix. `labels` are further arrays that the source depends on."""
    if is_array(node):
        stored = group.stored(node, name)
        return stored.source(
            Axes.of(stored.shape, ReadOptions(), name),
            reading,
            provenance=group.provenance(node, *labels),
            coding=group.coding(node, name),
        )
    if not is_sparse_group(node):
        raise InputError(f"{name}: is a table, not a matrix. Choose another with key (--key).")
    from streampca.formats.arrays.sparse.matrix import ARRAY_NAMES, StoredSparse

    reading.refuse(name, "a sparse matrix", "sample_dims")
    layout = text_of(node.attrs.get("encoding-type", node.attrs.get("h5sparse_format")))
    rows, width = map(int, node.attrs.get("shape", node.attrs.get("h5sparse_shape")))
    Axes.of((rows, width), ReadOptions(), name)
    provenance = group.provenance(node, *labels)
    data, indices, indptr = (group.stored(node[key], f"{name}, {key}") for key in ARRAY_NAMES)
    matrix = StoredSparse(
        name=name,
        shape=(rows, width),
        data=data,
        indices=indices,
        indptr=indptr,
        by_column=layout.startswith("csc"),
        absent=AbsentChunks.of(f"{name}, data", data.fill, AS_STORED, reading),
    )
    return matrix.source(reading, provenance)


def with_genes(source: Source, names: Any) -> Source:
    """Return the source with these feature names."""
    genes = tuple(map(text_of, names))
    if len(genes) != source.schema.width:
        raise InputError(
            f"{source.name}: has {source.schema.width:,} columns but {len(genes):,} gene names. "
            "Write the file again."
        )
    return replace(source, schema=Schema(width=len(genes), names=genes))


def matrix_of(cells: Any, reading: ReadOptions) -> tuple[Any, Any]:
    """Return the matrix of an AnnData object that is meant, and its gene names if it has any."""
    present = []
    if cells.X is not None:
        present.append("X")
    if cells.raw is not None:
        present.append("raw/X")
    for section in ("layers", "obsm"):
        present += [f"{section}/{name}" for name in getattr(cells, section) if name]
    section, _, name = _choose_matrix(present, reading, "the AnnData").partition("/")
    if section == "X":
        return cells.X, cells.var_names
    if section == "raw":
        return cells.raw.X, cells.raw.var_names
    return getattr(cells, section)[name], cells.var_names if section == "layers" else None


def _choose_matrix(present: list[str], reading: ReadOptions, subject: str) -> str:
    """Return "X", unless `key` names a layer, raw, or an entry of obsm."""
    reading.refuse(subject, "AnnData", "sample_dims")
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
