"""AnnData: .h5ad files and Zarr stores, which share one layout. Needs no anndata package."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from streampca.data.options import ReadOptions
from streampca.data.schema import Schema
from streampca.data.source import Source
from streampca.errors import InputError, listed
from streampca.formats.arrays.groups import Group, text_of
from streampca.formats.arrays.stored import Axes


def is_anndata(node: Any) -> bool:
    if hasattr(node, "shape") or not hasattr(node, "keys"):
        return False
    return text_of(node.attrs.get("encoding-type")) == "anndata" or all(
        k in node for k in ("obs", "var", "X")
    )


def is_sparse_group(node: Any) -> bool:
    return not hasattr(node, "shape") and "indptr" in node and "indices" in node


def open_stored(group: Group, reading: ReadOptions) -> Source:
    root = group.node
    present = ["X"] * ("X" in root) + ["raw/X"] * ("raw" in root and "X" in _members(root["raw"]))
    present += [
        f"{part}/{name}"
        for part in ("layers", "obsm")
        if part in root
        for name in _members(root[part])
    ]
    path = choose_matrix(present, reading, group.name)
    source = open_matrix(
        group, root[path], group.name if path == "X" else f"{group.name}, {path}", reading
    )
    if path.startswith("obsm/"):
        return source
    return with_genes(source, _index(root["raw/var" if path == "raw/X" else "var"]))


def choose_matrix(present: list[str], reading: ReadOptions, subject: str) -> str:
    """X unless `key` names a layer, raw, or an entry of obsm."""
    reading.refuse(subject, "AnnData", "sample_dims")
    key = (reading.key or "X").strip("/")
    for path in (key, f"layers/{key}", f"{key}/X", f"obsm/{key}"):
        if path in present:
            return path
    raise InputError(
        f'{subject}: has no matrix "{key}" (key, --key). It has: {listed(present, 30)}.'
    )


def open_matrix(group: Group, node: Any, name: str, reading: ReadOptions) -> Source:
    if hasattr(node, "shape"):
        stored = group.stored(node, name, Axes.of(node.shape, ReadOptions(), name))
        return stored.source(group.provenance(node))
    if not is_sparse_group(node):
        raise InputError(f"{name}: is a table, not a matrix. Choose another with key (--key).")
    from streampca.formats.arrays.sparse import StoredSparse

    kind = text_of(node.attrs.get("encoding-type", node.attrs.get("h5sparse_format")))
    rows, width = map(int, node.attrs.get("shape", node.attrs.get("h5sparse_shape")))
    Axes.of((rows, width), ReadOptions(), name)
    opener, capabilities = group.opener(node)
    matrix = StoredSparse(name, (rows, width), opener, by_column=kind.startswith("csc"))
    return matrix.source(
        capabilities, group.provenance(node["data"], node["indices"], node["indptr"])
    )


def with_genes(source: Source, names: Any) -> Source:
    genes = tuple(map(text_of, names))
    if len(genes) != source.schema.width:
        raise InputError(
            f"{source.name}: has {source.schema.width:,} columns but {len(genes):,} gene names. "
            "Write the file again."
        )
    return replace(source, schema=Schema(width=len(genes), names=genes))


def matrix_of(cells: Any, reading: ReadOptions) -> tuple[Any, Any]:
    """Of an AnnData object: the matrix that is meant, and its gene names if it has any."""
    present = ["X"] * (cells.X is not None) + ["raw/X"] * (cells.raw is not None)
    present += [
        f"{part}/{name}" for part in ("layers", "obsm") for name in getattr(cells, part) if name
    ]
    part, _, name = choose_matrix(present, reading, "the AnnData").partition("/")
    if part in ("X", "raw"):
        holder = cells if part == "X" else cells.raw
        return holder.X, holder.var_names
    return getattr(cells, part)[name], cells.var_names if part == "layers" else None


def _members(node: Any) -> Iterator[str]:
    return iter(()) if hasattr(node, "shape") else iter(node.keys())


def _index(table: Any) -> Any:
    if hasattr(table, "shape"):  # old files hold a table as one array of records
        return np.asarray(table[:])[table.dtype.names[0]]
    index = table[text_of(table.attrs["_index"])]
    return (index if hasattr(index, "shape") else index["values"])[:]
